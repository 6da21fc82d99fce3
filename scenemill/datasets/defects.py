"""Skipping the few unusable files that real datasets have, and refusing a dataset that has many."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from scenemill.core.masks import MaskKey, describe_unknown_keys
from scenemill.datasets.dataset import Dataset, ImageMaskPair
from scenemill.datasets.image_headers import read_image_size
from scenemill.errors import InputError
from scenemill.runtime.progress import logger

_MAX_DEFECT_FRACTION = 0.2
_ALWAYS_ALLOWED_DEFECTS = 2
_MAX_LISTED_DEFECTS = 40


def drop_mismatched_sizes(pairs: list[ImageMaskPair], skipped: dict[Path, str]) -> list[ImageMaskPair]:
    """Add to `skipped` the pairs with an empty file or unequal sizes, and return the others. Reads only headers."""
    valid_pairs = []
    for pair in pairs:
        assert pair.mask
        if empty_paths := [path for path in (pair.image, pair.mask) if path.is_file() and not path.stat().st_size]:
            skipped[empty_paths[0]] = "is empty"
            continue
        image_size = read_image_size(pair.image)
        mask_size = pair.shapes.size if pair.shapes else read_image_size(pair.mask)
        if mask_size in (None, image_size):
            valid_pairs.append(pair)
        else:
            skipped[pair.image] = f"is {image_size} but its mask is {mask_size}"
    return valid_pairs


def report_skipped_files(root: Path, pair_count: int, skipped: Mapping[Path, str]) -> None:
    """List all of `skipped` in one warning, or in an error if they are too many."""
    total_count = pair_count + len(skipped)
    listing = _join_defects([f"{os.path.relpath(path, root)} {reason}" for path, reason in sorted(skipped.items())])
    if not pair_count or _exceeds_limit(len(skipped), total_count):
        raise InputError(
            f"{root}: {len(skipped)} of {total_count} samples are unusable, and the limit is "
            f"{_MAX_DEFECT_FRACTION:.0%}: {listing or 'the split is empty'}; correct or remove these files"
        )
    if skipped:
        logger.warning("%s: skipping %d of %d samples: %s", root, len(skipped), total_count, listing)


def report_stray_pixels(dataset: Dataset) -> None:
    """Call after every mask was read. Unknown values in many masks are a missing class or interpolation."""
    stray_counts = dataset.stray_counts
    summary = f"{dataset.title}: {len(stray_counts)} of {len(dataset)} masks have stray pixels"
    if _exceeds_limit(len(stray_counts), len(dataset)):
        total_counts = Counter[MaskKey]()
        for counts in stray_counts.values():
            total_counts.update(counts)
        raise InputError(
            f"{summary}, such as {min(stray_counts)}, and the limit is {_MAX_DEFECT_FRACTION:.0%}: "
            f"{describe_unknown_keys(total_counts, dataset.encoding)}"
        )
    if stray_counts:
        defects = [f"{counts.total()} in {path.name}" for path, counts in sorted(stray_counts.items())]
        logger.warning("%s of unknown values or colours, which are unlabelled: %s", summary, _join_defects(defects))


def _exceeds_limit(defect_count: int, total_count: int) -> bool:
    return defect_count > max(_ALWAYS_ALLOWED_DEFECTS, _MAX_DEFECT_FRACTION * total_count)


def _join_defects(defects: list[str]) -> str:
    return ", ".join(defects[:_MAX_LISTED_DEFECTS]) + ", ..." * (len(defects) > _MAX_LISTED_DEFECTS)
