"""Exporting a batch in a given format, and opening an exported batch."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scenemill.batches import bdd100k, cityscapes, detection, kitti
from scenemill.batches.conversion import convert_batch
from scenemill.batches.directory_layout import DirectoryLayout, make_id_tables
from scenemill.batches.export_metadata import write_metadata_files
from scenemill.batches.manifest import IMAGE_HASHES_FILE, MANIFEST_FILE, Manifest
from scenemill.batches.shards import Shard, ShardedBatch
from scenemill.config.generation import ExportFormat
from scenemill.core.contact_sheet import write_contact_sheet
from scenemill.core.labels import LabelSet
from scenemill.core.perceptual_hash import read_image_hashes
from scenemill.datasets import LabelledImages
from scenemill.errors import InputError
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.runtime.progress import track_progress

CONTACT_SHEET_FILE = "contact-sheet.jpg"
CONTACT_SHEET_SAMPLE_COUNT = 12


def _export_shards(batch: ShardedBatch, output_directory: Path) -> None:
    def copy_shard(shard: Shard) -> None:
        for path in (shard.tar_path, shard.records_path):
            shutil.copyfile(path, output_directory / path.name)

    for _ in track_progress(map_with_prefetch(copy_shard, batch.shards, THREAD_COUNT), "Exporting", len(batch.shards)):
        pass


@dataclass(frozen=True)
class _ExportFormatSpec:
    export_samples: Callable[[ShardedBatch, Path], None]
    layout: DirectoryLayout | None


EXPORT_FORMATS: dict[ExportFormat, _ExportFormatSpec] = {
    "cityscapes": _ExportFormatSpec(cityscapes.export_cityscapes, cityscapes.DIRECTORY_LAYOUT),
    "bdd100k": _ExportFormatSpec(bdd100k.export_bdd100k, bdd100k.DIRECTORY_LAYOUT),
    "coco": _ExportFormatSpec(detection.export_coco, detection.DIRECTORY_LAYOUT),
    "yolo": _ExportFormatSpec(detection.export_yolo, detection.DIRECTORY_LAYOUT),
    "kitti": _ExportFormatSpec(kitti.export_kitti, kitti.DIRECTORY_LAYOUT),
    "shards": _ExportFormatSpec(_export_shards, None),
}


def export_batch(
    batch_directory: Path,
    export_format: ExportFormat,
    output_directory: Path,
    report: dict[str, Any] | None = None,
    labels: LabelSet | None = None,
) -> Manifest:
    """`report` is the batch's score report, for the data card. `labels` defaults to the batch's label set."""
    batch = ShardedBatch(batch_directory, Manifest.from_json(batch_directory / MANIFEST_FILE))
    format_spec = EXPORT_FORMATS[export_format]
    with TemporaryDirectory(dir=output_directory) as conversion_directory:
        batch = convert_batch(batch, labels or batch.labels, Path(conversion_directory))
        format_spec.export_samples(batch, output_directory)
        samples = [batch.read_sample(index) for index in range(min(CONTACT_SHEET_SAMPLE_COUNT, len(batch)))]
    train_ids = None
    if format_spec.layout:
        train_ids = dict(zip(batch.labels.names, make_id_tables(batch.labels)[1].tolist(), strict=False))
    manifest = batch.manifest.model_copy(update={"format": export_format, "train_ids": train_ids})
    write_contact_sheet(output_directory / CONTACT_SHEET_FILE, samples, batch.labels)
    shutil.copyfile(batch_directory / IMAGE_HASHES_FILE, output_directory / IMAGE_HASHES_FILE)
    write_export_metadata(output_directory, manifest, report)
    manifest.write_file(output_directory)
    return manifest


def write_export_metadata(directory: Path, manifest: Manifest, report: dict[str, Any] | None) -> None:
    write_metadata_files(directory, manifest, EXPORT_FORMATS[manifest.format].layout, report)


@dataclass(frozen=True)
class BatchFiles:
    manifest: Manifest
    images: LabelledImages
    training_image_hashes: list[str]


def open_batch(directory: Path) -> BatchFiles:
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(
            f"{directory}: has no {MANIFEST_FILE}, so it is not a finished batch; "
            "pass the output directory of `generate`"
        )
    manifest = Manifest.from_json(directory / MANIFEST_FILE)
    layout = EXPORT_FORMATS[manifest.format].layout
    images = layout.open_dataset(directory, manifest) if layout else ShardedBatch(directory, manifest)
    if len(images) != manifest.count:
        raise InputError(
            f"{directory}: contains {len(images)} samples but its manifest lists {manifest.count}; copy the batch again"
        )
    return BatchFiles(manifest, images, read_image_hashes(directory / IMAGE_HASHES_FILE))
