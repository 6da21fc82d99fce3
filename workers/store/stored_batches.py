"""Reading a stored batch sample by sample, so that a task fetches and decodes only the samples that it uses."""

import io
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

import scenemill
from scenemill.batches.exports import BatchFiles
from scenemill.batches.manifest import IMAGE_HASHES_FILE, MANIFEST_FILE, Manifest
from scenemill.batches.samples import SampleRecord
from scenemill.batches.shards import Shard, ShardedBatch, read_records
from scenemill.core.perceptual_hash import read_image_hashes
from scenemill.core.size import Size
from scenemill.datasets import DatasetStatistics, scan_dataset
from workers.store.batches import get_batch_directory
from workers.store.files import FileStorage
from workers.store.sample_index import load_member_spans, load_or_build_arrays


class _StoredShard(Shard):
    def __init__(self, files: FileStorage, batch_id: str, shard_index: int, sample_count: int) -> None:
        super().__init__(Path(get_batch_directory(batch_id)), shard_index, sample_count)
        self._files = files
        self._load_spans = partial(load_member_spans, files, batch_id, shard_index)

    def read_records(self) -> list[SampleRecord]:
        return read_records(io.BytesIO(self._files.read_bytes(self.records_path.as_posix())))

    def read_files(self, index_in_shard: int) -> list[bytes]:
        """The members of a sample are adjacent, so one request reads them all."""
        spans = self._load_spans()[index_in_shard].tolist()
        start = spans[0][0]
        data = self._files.read_bytes(self.tar_path.as_posix(), start, sum(spans[-1]))
        return [data[offset - start : offset - start + length] for offset, length in spans]


class _StoredBatch(ShardedBatch):
    def __init__(self, files: FileStorage, manifest: Manifest) -> None:
        super().__init__(Path(get_batch_directory(manifest.id)), manifest)
        self._files = files
        self.shards = [
            _StoredShard(files, manifest.id, shard_index, len(indices))
            for shard_index, indices in enumerate(manifest.shards)
        ]

    def load_statistics(self) -> DatasetStatistics:
        def scan_samples() -> dict[str, np.ndarray]:
            statistics = scan_dataset(self)
            return {
                "pixels": statistics.pixels_NC,
                "sizes": np.array(statistics.sizes),
                "image_hashes": np.array(statistics.image_hashes, bytes),
                "spectra": np.array(statistics.spectra),
                "content_hashes": np.array(statistics.content_hashes, "V32"),
            }

        # Another release may compute other hashes.
        name = f"statistics-{scenemill.__version__}.npz"
        arrays = load_or_build_arrays(self._files, self.manifest.id, name, scan_samples)
        return DatasetStatistics(
            images=self,
            pixels_NC=arrays["pixels"],
            sizes=[Size(*size) for size in arrays["sizes"].tolist()],
            image_hashes=arrays["image_hashes"].astype(str).tolist(),
            spectra=list(arrays["spectra"]),
            generated_indices=list(range(len(self))),
            content_hashes=arrays["content_hashes"].tolist(),
        )


def open_stored_batch(files: FileStorage, batch_id: str) -> BatchFiles:
    directory = get_batch_directory(batch_id)
    files.require_directory(directory)
    with files.create_temp_directory() as temp_directory:
        for name in (MANIFEST_FILE, IMAGE_HASHES_FILE):
            files.download(f"{directory}/{name}", temp_directory / name)
        manifest = Manifest.from_json(temp_directory / MANIFEST_FILE)
        return BatchFiles(
            manifest, _StoredBatch(files, manifest), read_image_hashes(temp_directory / IMAGE_HASHES_FILE)
        )


def scan_batch(batch: BatchFiles) -> DatasetStatistics:
    """A stored batch is immutable, so it is scanned once, and its statistics are stored beside it."""
    return batch.images.load_statistics() if isinstance(batch.images, _StoredBatch) else scan_dataset(batch.images)


def store_statistics(batches: Iterable[BatchFiles]) -> None:
    """Scan the stored ones of `batches` now, so that concurrent tasks do not each scan them later."""
    for batch in batches:
        if isinstance(batch.images, _StoredBatch):
            batch.images.load_statistics()
