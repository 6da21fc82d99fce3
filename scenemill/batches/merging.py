"""Merging batches into one training directory in the Cityscapes layout."""

import shutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from scenemill.batches.cityscapes import DIRECTORY_LAYOUT
from scenemill.batches.conversion import make_lossy_conversion_table
from scenemill.batches.export_metadata import MMSEG_CONFIG_FILE
from scenemill.batches.exports import export_batch
from scenemill.batches.manifest import MANIFEST_FILE, Manifest
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.datasets.declarations import LABELS_FILE
from scenemill.errors import InputError
from scenemill.runtime.outputs import acquire_file_lock
from scenemill.runtime.progress import logger

METADATA_DIRECTORY = "scenemill"
_STAGING_DIRECTORY = ".scenemill-pull"


class BatchSource(Protocol):
    def get_batch(self, batch_id: str) -> dict[str, Any]: ...

    def download_batch_files(self, batch: dict[str, Any], directory: Path) -> None: ...

    def get_latest_report(self, batch: dict[str, Any]) -> dict[str, Any] | None: ...


def pull_batches(
    source: BatchSource, batch_ids: Sequence[str], into: str | PathLike[str], labels: LabelSet | None = None
) -> dict[str, Any]:
    """Download and export every batch in a staging directory, then move them into `into`. Existing files remain.

    The masks are converted to `labels`, which defaults to the label set of the dataset that `into` already holds.
    """
    root = Path(into).expanduser().absolute()
    if root.exists() and not root.is_dir():
        raise InputError(f"{root}: is not a directory; choose another path")
    staging_root = root / _STAGING_DIRECTORY
    with acquire_file_lock(staging_root / "lock", f"{root}: another pull is writing here; wait for it to finish"):
        existing_paths = sorted(root.glob(f"{METADATA_DIRECTORY}/*/{MANIFEST_FILE}"))
        existing_manifests = [Manifest.from_json(path) for path in existing_paths]
        batches = [source.get_batch(batch_id) for batch_id in dict.fromkeys(batch_ids)]
        manifests = [Manifest.parse(batch["manifest"], "the server's manifest") for batch in batches]
        labels = labels or _find_dataset_labels(root, existing_manifests)
        _require_same_label_set(root, labels, existing_manifests if labels else [*existing_manifests, *manifests])
        new_batches = [
            (batch, manifest)
            for batch, manifest in zip(batches, manifests, strict=True)
            if not DIRECTORY_LAYOUT.get_directories(root, manifest)[0].exists()
        ]
        for batch, manifest in new_batches:
            download_directory = staging_root / manifest.id / "stored"
            export_directory = staging_root / manifest.id / "unpacked"
            source.download_batch_files(batch, download_directory)
            shutil.rmtree(export_directory, ignore_errors=True)
            export_directory.mkdir()
            export_batch(download_directory, "cityscapes", export_directory, source.get_latest_report(batch), labels)
            (export_directory / MMSEG_CONFIG_FILE).unlink()  # Its paths would be invalid after the move.
        for _, manifest in new_batches:
            _move_export(staging_root / manifest.id / "unpacked", root, manifest)
        for directory in staging_root.glob("*/"):
            shutil.rmtree(directory)
    added_ids = [manifest.id for _, manifest in new_batches]
    existing_ids = [manifest.id for manifest in manifests if manifest.id not in added_ids]
    result: dict[str, Any] = {"into": str(root), "added": added_ids, "already": existing_ids}
    if labels and (names := _list_unconvertible_classes([manifest for _, manifest in new_batches], labels)):
        message = "%s subdivides or lacks %s, so these are unlabelled, except for objects whose finer class is known"
        logger.warning(message, labels.name, ", ".join(names))
        result["unlabelled"] = names
    return result


def _find_dataset_labels(root: Path, pulled_manifests: list[Manifest]) -> LabelSet | None:
    """Return None if `root` declares no label set and holds only pulled batches."""
    if (root / LABELS_FILE).is_file():
        return LabelSet.from_yaml(root / LABELS_FILE)
    pulled_ids = {manifest.id for manifest in pulled_manifests}
    cities = (city for name in ("leftImg8bit", "gtFine", "gtCoarse") for city in root.glob(f"{name}/*/*/"))
    return CITYSCAPES19 if any(city.name not in pulled_ids for city in cities) else None


def _list_unconvertible_classes(manifests: list[Manifest], labels: LabelSet) -> list[str]:
    names = (
        name
        for manifest in manifests
        for name, index in zip(
            manifest.labels.names, make_lossy_conversion_table(manifest.labels, labels), strict=False
        )
        if index == IGNORE
    )
    return list(dict.fromkeys(names))


def _move_export(export_directory: Path, root: Path, manifest: Manifest) -> None:
    """Trainers list the image directory, so it is moved last, in one step."""
    source_images, source_masks = DIRECTORY_LAYOUT.get_directories(export_directory, manifest)
    target_images, target_masks = DIRECTORY_LAYOUT.get_directories(root, manifest)
    source_metadata = export_directory / METADATA_DIRECTORY
    source_metadata.mkdir()
    for file in [path for path in export_directory.iterdir() if path.is_file()]:
        file.rename(source_metadata / file.name)
    for source, target in (
        (source_metadata, root / METADATA_DIRECTORY / manifest.id),
        (source_masks, target_masks),
        (source_images, target_images),
    ):
        shutil.rmtree(target, ignore_errors=True)  # Exists if a previous pull was interrupted in this loop.
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def _require_same_label_set(root: Path, labels: LabelSet | None, manifests: list[Manifest]) -> None:
    for manifest in manifests:
        if labels and manifest.labels.classes != labels.classes:
            raise InputError(
                f"{root}: is labelled in {labels.name}, but batch {manifest.id} was pulled in {manifest.labels.name}; "
                "delete the directories with that name and pull it again, or give the dataset's label set with --labels"
            )
    for manifest in manifests[1:]:
        if manifest.labels.classes != manifests[0].labels.classes:
            raise InputError(
                f"{root}: batch {manifest.id} is labelled in {manifest.labels.name} and batch {manifests[0].id} in "
                f"{manifests[0].labels.name}, so their masks are incompatible; pull them into separate directories, "
                "or give --labels"
            )
