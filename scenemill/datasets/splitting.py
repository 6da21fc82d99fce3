"""Splitting a dataset into `train` and `val` by drive, because the frames of one drive are highly correlated."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from scenemill.core.images import encode_small_png
from scenemill.core.labels import IGNORE
from scenemill.core.perceptual_hash import NEAR_DUPLICATE_DISTANCE, find_close_pairs
from scenemill.core.seeds import make_rng
from scenemill.datasets.dataset import Dataset
from scenemill.datasets.declarations import LABELS_FILE
from scenemill.datasets.formats import LICENCE_FILE
from scenemill.datasets.image_conditions import CONDITIONS_FILE
from scenemill.datasets.statistics import scan_dataset
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import track_progress

_CANDIDATE_COUNT = 200


def split_dataset(dataset: Dataset, val_fraction: float, seed: int, output_directory: Path) -> dict[str, Any]:
    """Write a dataset in the `folder` format. Drives with a near-duplicate image in common go to the same split."""
    statistics = scan_dataset(dataset)
    statistics.require_real_images("a dataset that is split")
    drives = dataset.list_drives()
    groups = DisjointSet(drives)
    hashes = statistics.image_hashes
    for index, duplicate_indices in find_close_pairs(hashes, hashes, NEAR_DUPLICATE_DISTANCE):
        for other_drive in {drives[duplicate_index] for duplicate_index in duplicate_indices}:
            groups.merge(drives[index], other_drive)
    group_sizes = Counter(groups[drive] for drive in drives)
    if len(group_sizes) < 2:
        raise InputError(
            f"{dataset.title}: names such as {dataset.get_name(0)!r} show only one drive, {drives[0]!r}; "
            "put each drive in a separate directory, or add another drive"
        )
    val_groups = _choose_val_groups(group_sizes, val_fraction, make_rng("split", seed))
    splits = ["val" if groups[drive] in val_groups else "train" for drive in drives]
    _write_splits(dataset, splits, output_directory)

    def summarize_split(split: str) -> dict[str, Any]:
        indices = [index for index, image_split in enumerate(splits) if image_split == split]
        pixels_C = statistics.pixels_NC[indices].sum(axis=0)
        return {
            "photos": len(indices),
            "drives": sorted({drives[index] for index in indices}),
            "absent": [name for name, count in zip(dataset.labels.names, pixels_C, strict=True) if not count],
        }

    return {split: summarize_split(split) for split in ("train", "val")}


def _write_splits(dataset: Dataset, splits: list[str], output_directory: Path) -> None:
    labels = dataset.labels
    ignore_id = (*labels.ignore, IGNORE)[0]
    class_ids = np.array([label_class.id for label_class in labels.classes] + [ignore_id] * (256 - len(labels)))
    class_ids = class_ids.astype(np.uint8 if class_ids.max() < 256 else np.uint16)

    def write_sample(index: int) -> None:
        pair = dataset.pairs[index]
        image_stem = output_directory / splits[index] / "images" / pair.name
        mask_stem = output_directory / splits[index] / "masks" / pair.name
        for stem in (image_stem, mask_stem):
            stem.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(pair.image, f"{image_stem}{pair.image.suffix}")
        Path(f"{mask_stem}.png").write_bytes(encode_small_png(class_ids[dataset.read_mask(index)]))

    writes = map_with_prefetch(write_sample, range(len(dataset)), prefetch_count=8)
    list(track_progress(writes, "Splitting", len(dataset), transient=True))
    if (dataset.root / CONDITIONS_FILE).is_file():
        shutil.copyfile(dataset.root / CONDITIONS_FILE, output_directory / CONDITIONS_FILE)
    (output_directory / LICENCE_FILE).write_text(dataset.licence + "\n", encoding="utf-8")
    (output_directory / LABELS_FILE).write_text(labels.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _choose_val_groups(group_sizes: Counter[str], val_fraction: float, rng: np.random.Generator) -> set[str]:
    """Search at random for a non-empty proper subset of the groups with about `val_fraction` of the images."""
    names = list(group_sizes)
    sizes = np.array(list(group_sizes.values()))

    def sample_candidate() -> tuple[float, set[str]]:
        order = rng.permutation(len(names))
        errors = np.abs(np.cumsum(sizes[order])[:-1] - val_fraction * sizes.sum())
        return errors.min(), {names[index] for index in order[: errors.argmin() + 1]}

    return min((sample_candidate() for _ in range(_CANDIDATE_COUNT)), key=lambda candidate: candidate[0])[1]
