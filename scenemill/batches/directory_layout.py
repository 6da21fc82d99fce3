"""Code common to the export formats that write one file per image and mask."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from scenemill.batches.manifest import Manifest
from scenemill.batches.samples import Sample, SampleRecord
from scenemill.batches.shards import ShardedBatch
from scenemill.core.images import ImageFormat, decode_image, encode_generated_image, encode_png, get_image_format
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.masks import MaskEncoding
from scenemill.core.source_classes import CITYSCAPES
from scenemill.datasets import Dataset
from scenemill.datasets.files import pair_files
from scenemill.datasets.mask_encodings import has_cityscapes_ids
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import track_progress


@dataclass(frozen=True)
class DirectoryLayout:
    """Where a format stores images and train-id masks. `{}` in a directory is replaced by the batch id."""

    image_directory: str
    mask_directory: str
    image_suffix: str = ".png"
    mask_suffix: str = ".png"
    uses_index_names: bool = False
    """Whether files are named by the sample's index, for readers that parse the name as a number."""
    accepts_jpeg: bool = False
    """Whether the stored JPEG files of a batch are copied as they are, instead of converted to `image_suffix`."""

    def get_stem(self, record: SampleRecord) -> str:
        return f"{record.index:06d}" if self.uses_index_names else record.name

    def get_image_suffix(self, manifest: Manifest) -> str:
        return ".jpg" if self.accepts_jpeg and manifest.image_format == "jpeg" else self.image_suffix

    def get_directories(self, root: Path, manifest: Manifest) -> tuple[Path, Path]:
        return root / self.image_directory.format(manifest.id), root / self.mask_directory.format(manifest.id)

    def write_samples[T](
        self,
        batch: ShardedBatch,
        root: Path,
        export_annotations: Callable[[Sample, np.ndarray], T],
        transform_sample: Callable[[Sample], Sample] = lambda sample: sample,
    ) -> Iterator[tuple[SampleRecord, T]]:
        """Write the images and masks, and yield each record with the result of `export_annotations`.

        `export_annotations` runs in threads on each sample and its mask of class indices. It writes or returns the
        format-specific annotations.
        """
        image_directory, mask_directory = self.get_directories(root, batch.manifest)
        image_directory.mkdir(parents=True)
        mask_directory.mkdir(parents=True)
        _, train_ids = make_id_tables(batch.labels)
        has_identity_train_ids = train_ids[: len(batch.labels)].tolist() == list(range(len(batch.labels)))
        image_suffix = self.get_image_suffix(batch.manifest)
        image_format: ImageFormat = "jpeg" if image_suffix.endswith(".jpg") else "png"

        def write_sample(sample: Sample) -> tuple[SampleRecord, T]:
            sample = transform_sample(sample)
            name = self.get_stem(sample.record)
            mask_HW = decode_image(sample.labels)
            image_bytes = sample.image
            if get_image_format(image_bytes) != image_format:
                image_bytes = encode_generated_image(decode_image(image_bytes), image_format)
            mask_bytes = sample.labels if has_identity_train_ids else encode_png(cv2.LUT(mask_HW, train_ids))
            (image_directory / f"{name}{image_suffix}").write_bytes(image_bytes)
            (mask_directory / f"{name}{self.mask_suffix}").write_bytes(mask_bytes)
            return sample.record, export_annotations(sample, mask_HW)

        with (root / "samples.jsonl").open("w", encoding="utf-8") as records_file:
            results = map_with_prefetch(write_sample, batch.iter_samples(), prefetch_count=16)
            for record, annotations in track_progress(results, "Exporting", len(batch)):
                records_file.write(record.model_dump_json(exclude_none=True) + "\n")
                yield record, annotations

    def open_dataset(self, root: Path, manifest: Manifest) -> Dataset:
        labels = manifest.labels
        _, train_ids = make_id_tables(labels)
        values = {IGNORE: IGNORE} | {int(train_ids[class_index]): class_index for class_index in range(len(labels))}
        encoding = replace(MaskEncoding.from_label_set(labels), name=f"the train ids of {labels.name}", values=values)
        image_directory, mask_directory = self.get_directories(root, manifest)
        pairs = pair_files(
            image_directory, mask_directory, self.image_suffix.rpartition(".")[0], self.mask_suffix.rpartition(".")[0]
        )
        return Dataset(f"batch {manifest.id}", pairs, labels, encoding, manifest.licence, root, "train")


def make_id_tables(labels: LabelSet) -> tuple[np.ndarray, np.ndarray]:
    """Return (256,) lookup tables from class index to label id and to train id.

    Cityscapes classes get their Cityscapes ids, which is what Cityscapes trainers expect.
    """
    label_ids, train_ids = np.full((2, 256), IGNORE, np.uint8)
    label_ids[: len(labels)] = np.array([label_class.export_id for label_class in labels.classes])
    train_ids[: len(labels)] = range(len(labels))
    if has_cityscapes_ids(labels):
        cityscapes_ids = [source_class.label_id for source_class in CITYSCAPES.values()]  # In train id order.
        train_ids[: len(labels)] = [cityscapes_ids.index(int(label_id)) for label_id in label_ids[: len(labels)]]
        label_ids[IGNORE] = 0
    return label_ids, train_ids


def get_thing_names(labels: LabelSet) -> list[str]:
    """Return the detection classes, in the order of their category ids."""
    return [label_class.name for label_class in labels.classes if label_class.is_thing]
