"""The native storage format of a batch: tar files of samples, each with a JSON Lines file of sample records."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from scenemill.batches.manifest import Manifest
from scenemill.batches.samples import Sample, SampleRecord
from scenemill.core.images import decode_image, get_image_format
from scenemill.datasets import LabelledImages
from scenemill.errors import InputError

_MEMBER_KINDS = ("image", "labels", "instances")


def get_shard_file_names(shard_index: int) -> tuple[str, str]:
    """Return the names of the tar file and the records file. A shard is complete once the records file exists."""
    return f"shard-{shard_index:05d}.tar", f"shard-{shard_index:05d}.jsonl"


def write_shard(directory: Path, shard_index: int, samples: Iterable[Sample]) -> None:
    tar_name, records_name = get_shard_file_names(shard_index)
    with (
        tarfile.open(directory / tar_name, "w", format=tarfile.USTAR_FORMAT) as tar,
        (directory / records_name).open("wb") as records_file,
    ):
        for sample in samples:
            for kind, data in zip(_MEMBER_KINDS, (sample.image, sample.labels, sample.instances), strict=True):
                extension = "png" if get_image_format(data) == "png" else "jpg"
                member = tarfile.TarInfo(f"{sample.record.name}.{kind}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
            records_file.write(sample.record.model_dump_json(exclude_none=True).encode() + b"\n")


def read_records(records_file: IO[bytes]) -> list[SampleRecord]:
    return [SampleRecord.model_validate_json(line) for line in records_file]


def read_member_spans(tar_file: IO[bytes]) -> np.ndarray:
    """Return (N, 3, 2): the byte offset and length of each sample's three members."""
    with tarfile.open(fileobj=tar_file, mode="r:") as tar:
        return np.array([(member.offset_data, member.size) for member in tar]).reshape(-1, len(_MEMBER_KINDS), 2)


class Shard:
    def __init__(self, directory: Path, shard_index: int, sample_count: int) -> None:
        self.tar_path, self.records_path = (directory / name for name in get_shard_file_names(shard_index))
        self._sample_count = sample_count

    @cached_property
    def member_spans_N32(self) -> np.ndarray:
        try:
            with self.tar_path.open("rb") as tar_file:
                return read_member_spans(tar_file).reshape(self._sample_count, len(_MEMBER_KINDS), 2)
        except (OSError, ValueError, tarfile.TarError) as error:
            raise InputError(f"{self.tar_path}: is missing or truncated ({error}); copy the batch again") from None

    def read_records(self) -> list[SampleRecord]:
        try:
            with self.records_path.open("rb") as records_file:
                return read_records(records_file)
        except (OSError, ValueError):
            raise InputError(f"{self.records_path}: is missing or corrupt; copy the batch again") from None

    def read_files(self, index_in_shard: int) -> list[bytes]:
        spans_32 = self.member_spans_N32[index_in_shard]
        contents = []
        with self.tar_path.open("rb") as tar_file:
            for offset, length in spans_32:
                tar_file.seek(offset)
                contents.append(tar_file.read(length))
        return contents


class ShardedBatch(LabelledImages):
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory = directory
        self.manifest = manifest
        self.title = f"batch {manifest.id}"
        self.labels = manifest.labels
        self.shards = [
            Shard(directory, shard_index, len(indices)) for shard_index, indices in enumerate(manifest.shards)
        ]

    def __len__(self) -> int:
        return self.manifest.count

    def get_name(self, index: int) -> str:
        shard_index, index_in_shard = divmod(index, self.manifest.shard_samples)
        return self.shards[shard_index].read_records()[index_in_shard].name

    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        shard_index, index_in_shard = divmod(index, self.manifest.shard_samples)
        shard = self.shards[shard_index]
        image_bytes, mask_png, _ = shard.read_files(index_in_shard)
        origin = f"{shard.tar_path}, sample {index}"
        return decode_image(image_bytes, origin), decode_image(mask_png, origin)

    def is_generated(self, index: int) -> bool:
        return True

    def iter_records(self) -> Iterator[SampleRecord]:
        for shard in self.shards:
            yield from shard.read_records()

    def iter_samples(self) -> Iterator[Sample]:
        for shard in self.shards:
            for index_in_shard, record in enumerate(shard.read_records()):
                yield Sample(record, *shard.read_files(index_in_shard))
