"""Finding the directories of images and of masks by their contents, where no described layout has their names."""

import itertools
import re
from pathlib import Path

from scenemill.datasets.files import IMAGE_EXTENSIONS, iter_files, list_directories
from scenemill.datasets.layouts import DatasetLayout, is_standard_split
from scenemill.datasets.pairing import NON_SEMANTIC_NAME, looks_like_mask

_SAMPLED_FILE_COUNT = 4


def infer_layouts(root: Path) -> tuple[DatasetLayout, ...]:
    """Return nothing unless `root`, or each of its splits, has masks and exactly one kind of directory of photos."""
    directories = list_directories(root)
    directories += [path for split in directories if is_standard_split(split.name) for path in list_directories(split)]
    image_templates, mask_templates = set[str](), set[str]()
    for directory in directories:
        if is_standard_split(directory.name) or NON_SEMANTIC_NAME.search(directory.name):
            continue
        paths = itertools.islice(iter_files(directory, IMAGE_EXTENSIONS), _SAMPLED_FILE_COUNT)
        mask_flags = set(map(looks_like_mask, paths))
        if len(mask_flags) == 1:
            (mask_templates if True in mask_flags else image_templates).add(_make_template(directory, root))
    if len(image_templates) != 1:
        return ()
    (images,) = image_templates
    return tuple(
        DatasetLayout(template.format(images), template.format(masks))
        for masks in sorted(mask_templates, key=lambda masks: ("color" in masks.lower(), masks))
        if ("{}" in masks) == ("{}" in images)
        for template in (("{}",) if "{}" in images else ("{}/{{}}", "{}"))
    )


def _make_template(directory: Path, root: Path) -> str:
    """Replace the name of a split, as in `train/camera` or `train_images`, by `{}`."""
    path = directory.relative_to(root).as_posix()
    split = next((match for match in re.finditer("[A-Za-z]+", path) if is_standard_split(match[0])), None)
    return f"{path[: split.start()]}{{}}{path[split.end() :]}" if split else path
