"""Descriptions of where a dataset's images and masks lie, and the choice of a split's directories among them."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from scenemill.core.text_files import read_text_lines
from scenemill.datasets.files import IMAGE_EXTENSIONS, iter_files, list_directories, normalize_name
from scenemill.errors import InputError

SPLITS = ("train", "val", "test")
_UNNAMED_SPLIT = "default"
"""What CVAT calls the only split of an export."""
_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLIT_LIST_DIRECTORIES = ("ImageSets/Segmentation", "splits")
_IMAGE_EXTENSION = re.compile(f"({'|'.join(map(re.escape, IMAGE_EXTENSIONS))})$", re.IGNORECASE)
_MAX_SPLIT_LIST_BYTES = 64 << 20


class MissingSplitError(InputError):
    """The dataset exists, but lacks the requested split."""


@dataclass(frozen=True)
class DatasetLayout:
    """Directories relative to the root, in which `{}` stands for the split."""

    images: str
    masks: str | None = None


BDD100K_LAYOUTS = (
    DatasetLayout("images/10k/{}", "labels/sem_seg/masks/{}"),
    DatasetLayout("10k/{}", "labels/{}"),
    DatasetLayout("seg/images/{}", "seg/labels/{}"),
    DatasetLayout("images/10k/{}", "labels/{}"),
    DatasetLayout("10k/{}", "labels/sem_seg/masks/{}"),
    DatasetLayout("images/{}", "labels/{}"),
)
CITYSCAPES_LAYOUTS = (
    DatasetLayout("leftImg8bit/{}", "gtFine/{}"),
    DatasetLayout("imgsFine/leftImg8bit/{}", "gtFine/{}"),
)
CAMVID_LAYOUTS = (DatasetLayout("{}", "{}annot"), DatasetLayout("{}", "{}_labels"))
VOC_LAYOUTS = (DatasetLayout("JPEGImages", "SegmentationClassPNG"), DatasetLayout("JPEGImages", "SegmentationClass"))

_IMAGE_DIRECTORIES = "images image img_dir imgs img photos rgb frames image_2 JPEGImages leftImg8bit"
_MASK_DIRECTORIES = "masks mask ann_dir annotations labels label gt seg segmentation semantic gtFine"
GENERIC_LAYOUTS = (
    *(
        DatasetLayout(template.replace("NAME", images), template.replace("NAME", masks))
        for images, masks in itertools.product(_IMAGE_DIRECTORIES.split(), _MASK_DIRECTORIES.split())
        for template in ("{}/NAME", "NAME/{}", "NAME")
    ),
    *BDD100K_LAYOUTS,
    *CITYSCAPES_LAYOUTS,
    *CAMVID_LAYOUTS,
    *VOC_LAYOUTS,
)
SHARED_DIRECTORY_LAYOUTS = (DatasetLayout("{}", "{}"), DatasetLayout("", ""))
UNLABELLED_LAYOUTS = (
    *dict.fromkeys(DatasetLayout(layout.images) for layout in GENERIC_LAYOUTS if "{}" in layout.images),
    *(DatasetLayout(name) for name in ("images", "img_dir", "JPEGImages")),
    DatasetLayout(""),
)


@dataclass(frozen=True)
class SplitRequest:
    name: str
    is_explicit: bool
    """False for a command's default, which a dataset without splits satisfies too."""

    def find_match(self, names: Collection[str]) -> str | None:
        matches = [name for name in names if normalize_split(name) == normalize_split(self.name)]
        if self.name in matches:
            return self.name
        if not matches and not self.is_explicit and not any(normalize_split(name) in SPLITS for name in names):
            matches = [name for name in names if name == _UNNAMED_SPLIT]
        return min(matches, default=None)

    def choose_split(self, names: Collection[str], root: Path) -> str | None:
        """Return the requested one of the splits `names`, or None for the whole of a dataset that has none."""
        if match := self.find_match(names):
            return match
        if not self.is_explicit and len(names) <= 1 and not any(map(is_standard_split, names)):
            return min(names, default=None)
        choices = " or @".join(sorted(filter(is_standard_split, names)) or sorted(names))
        remedy = f"append @{choices:.200} to the dataset path" if names else f"remove @{self.name} to use all of it"
        raise MissingSplitError(f"{root}: has no split {self.name!r}; {remedy}")


@dataclass(frozen=True)
class SplitLocation:
    layout: DatasetLayout
    split: str | None
    images: Path
    masks: Path | None
    list_path: Path | None = None
    """A text file that names the split's images, if they share a directory with those of other splits."""
    parts: tuple["SplitLocation", ...] = ()
    """Set if the split is spread over several directories. The `split` of each prefixes the names of its files."""

    def list_parts(self) -> list[tuple[str, "SplitLocation"]]:
        """Return each pair of directories with the prefix of its names."""
        return [(f"{part.split}/", part) for part in self.parts] or [("", self)]

    def read_listed_names(self) -> set[str] | None:
        if not self.list_path:
            return None
        lines = read_text_lines(self.list_path, _MAX_SPLIT_LIST_BYTES)
        return {normalize_name(_IMAGE_EXTENSION.sub("", line.strip('"').replace("\\", "/"))) for line in lines}


def normalize_split(name: str) -> str:
    return _SPLIT_ALIASES.get(name.lower(), name.lower())


def is_standard_split(name: str) -> bool:
    return normalize_split(name) in (*SPLITS, _UNNAMED_SPLIT)


def list_locations(root: Path, layouts: Sequence[DatasetLayout]) -> list[SplitLocation]:
    """Return the directories that match `layouts`, in their order. A directory of masks must contain an image file."""
    list_directories_once = cache(list_directories)
    locations = []
    for layout in layouts:
        head, placeholder, tail = layout.images.partition("{}")
        parent, _, prefix = head.rpartition("/")
        suffix = tail.partition("/")[0]
        names = (path.name for path in list_directories_once(root / parent))
        for split in [name.removeprefix(prefix).removesuffix(suffix) for name in names] if placeholder else [None]:
            images = root / layout.images.replace("{}", split or "")
            masks = None if layout.masks is None else root / layout.masks.replace("{}", split or "")
            if images.is_dir() and (not masks or (masks.is_dir() and any(iter_files(masks, IMAGE_EXTENSIONS)))):
                locations.append(SplitLocation(layout, split, images, masks))
    return locations


def choose_location(root: Path, layouts: Sequence[DatasetLayout], request: SplitRequest) -> SplitLocation | None:
    """Return None if no layout matches. Directories with other names than a split's are part of an unsplit dataset."""
    locations = list_locations(root, layouts)
    by_split = {location.split: location for location in reversed(locations) if location.split}
    unsplit = next((location for location in locations if not location.split), None)
    if unsplit and not request.find_match(by_split) and not any(map(is_standard_split, by_split)):
        lists = {path.stem: path for name in _SPLIT_LIST_DIRECTORIES for path in (root / name).glob("[!.]*.txt")}
        if not lists and unsplit.masks != unsplit.images and (nested := _list_nested_splits(unsplit)):
            split = request.choose_split(nested, root)
            return replace(unsplit, split=split, parts=tuple(nested[split or ""]))
        split = request.choose_split(lists, root)
        return replace(unsplit, split=split, list_path=lists[split] if split else None)
    if len(by_split) > 1 and not request.is_explicit and not any(map(is_standard_split, by_split)):
        # As in `drive1/images` and `drive2/images`.
        return replace(locations[0], split=None, images=root, parts=tuple(by_split[name] for name in sorted(by_split)))
    return by_split[request.choose_split(by_split, root) or ""] if by_split else None


def _list_nested_splits(location: SplitLocation) -> dict[str, list[SplitLocation]]:
    """Return the parts of each split of a tree such as `rgb/fog/train` and `rgb/night/train`."""
    parts: dict[str, list[SplitLocation]] = {}
    for group in list_directories(location.images):
        split_directories = [path for path in list_directories(group) if is_standard_split(path.name)]
        if not split_directories:
            return {}
        for images in split_directories:
            masks = location.masks and location.masks / group.name / images.name
            if not masks or masks.is_dir():
                parts.setdefault(images.name, []).append(SplitLocation(location.layout, group.name, images, masks))
    return parts
