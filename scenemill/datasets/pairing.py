"""Pairing images with masks whose names differ by a constant suffix, which is inferred from the names."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from scenemill.core.images import open_image
from scenemill.datasets.files import get_relative_name

_SUFFIX_START = re.compile(r"(?<=[^_ .-])[_ .-]|(?<=\d)[^\W\d_]")
_MAX_SUFFIX_FIELDS = 4
NON_SEMANTIC_NAME = re.compile("inst|object|panoptic|depth|disparity|overlay|vis|viz", re.IGNORECASE)
_ROLE_PREFIX = re.compile(r"(?<![^/])(image|img|rgb|mask|label|gt|seg)[_ -]?(?=[^/]+$)", re.IGNORECASE)
_LOSSY_EXTENSIONS = (".jpg", ".jpeg")
_MAX_MASK_COLORS = 100

type FilesByName = dict[str, list[Path]]
"""More than one file has a name if they differ only in their extension."""


@dataclass(frozen=True)
class MaskVariant:
    """The masks that have one suffix, such as `_gtFine_labelIds`, and the images that they belong to."""

    suffix: str
    images: FilesByName
    masks: FilesByName

    @property
    def paired_names(self) -> list[str]:
        return sorted(self.images.keys() & self.masks.keys())


def find_mask_variants(images: FilesByName, masks: FilesByName) -> list[MaskVariant]:
    """Return the ways to pair the files, best first. No two of them share a mask."""
    image_groups = _group_by_suffix(images)
    candidates = [
        (len(image_group.keys() & mask_group.keys()), MaskVariant(suffix, image_group, mask_group))
        for suffix, mask_group in _group_by_suffix(masks).items()
        for image_group in image_groups.values()
    ]
    candidates.sort(key=lambda candidate: (-candidate[0], len(candidate[1].suffix), candidate[1].suffix))
    variants: list[MaskVariant] = []
    paired_paths: set[Path] = set()
    for pair_count, variant in candidates:
        if pair_count and 2 * pair_count >= candidates[0][0]:
            paths = [variant.masks[name][0] for name in variant.paired_names]
            if paired_paths.isdisjoint(paths):
                paired_paths.update(paths)
                variants.append(variant)

    def drop_other_variants(variant: MaskVariant) -> MaskVariant:
        """`1_inst_label` ends in `_label` too, but it is not a mask without an image."""
        masks = variant.masks.items()
        own_masks = {name: paths for name, paths in masks if name in variant.images or paths[0] not in paired_paths}
        return MaskVariant(variant.suffix, variant.images, own_masks)

    return [drop_other_variants(variant) for variant in variants if not NON_SEMANTIC_NAME.search(variant.suffix)]


def strip_role_prefixes(files: FilesByName) -> FilesByName:
    """Let `img_001` pair with `mask_001`. Any other prefix may name a drive or a camera."""
    stripped: FilesByName = {}
    for name, paths in files.items():
        stripped.setdefault(_ROLE_PREFIX.sub("", name), []).extend(paths)
    return stripped


def group_files_by_name(directory: Path, paths: list[Path], prefix: str = "") -> FilesByName:
    files: FilesByName = {}
    for path in paths:
        files.setdefault(prefix + get_relative_name(path, directory), []).append(path)
    return files


def separate_masks(directory: Path, paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """Divide the files of a directory that may hold both into images and masks. A mask has few colours."""
    lossless_paths = [path for path in paths if path.suffix.lower() not in _LOSSY_EXTENSIONS]
    mask_paths: set[Path] = set()
    for suffix, group in _group_by_suffix(group_files_by_name(directory, lossless_paths)).items():
        group_paths = [path for name_paths in group.values() for path in name_paths]
        is_distinct = suffix or len(lossless_paths) < len(paths)
        if group_paths and is_distinct and all(map(looks_like_mask, {*group_paths[:2], group_paths[-1]})):
            mask_paths.update(group_paths)
    return [path for path in paths if path not in mask_paths], [path for path in paths if path in mask_paths]


def looks_like_mask(path: Path) -> bool:
    if path.suffix.lower() in _LOSSY_EXTENSIONS:
        return False
    with open_image(path) as image:
        return image.mode.startswith("I") or image.getcolors(_MAX_MASK_COLORS) is not None


def _group_by_suffix(files: FilesByName) -> dict[str, FilesByName]:
    """For each frequent suffix, shortest first, return the files that have it by their name without it."""
    counts = Counter(suffix for name in files for suffix in _list_suffixes(name.rpartition("/")[2]))

    def is_frequent(suffix: str) -> bool:
        if re.match(r"[_ .-]*\d", suffix):  # It is a frame number unless nearly every name has it.
            return counts[suffix] >= max(2, 0.8 * len(files))
        return counts[suffix] >= 0.1 * len(files)

    return {
        suffix: {name.removesuffix(suffix): paths for name, paths in files.items() if name.endswith(suffix)}
        for suffix in ["", *sorted(filter(is_frequent, counts), key=len)]
    }


def _list_suffixes(stem: str) -> list[str]:
    return [stem[match.start() :] for match in _SUFFIX_START.finditer(stem)][-_MAX_SUFFIX_FIELDS:]
