"""The supported dataset formats, their detection, and opening `[FORMAT:]PATH[@SPLIT]`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from scenemill.core.labels import LabelSet
from scenemill.core.schema import suggest_choice
from scenemill.datasets import coco, declarations, labelme, layouts
from scenemill.datasets.dataset import Dataset, ImageMaskPair, SplitContents
from scenemill.datasets.declarations import Declaration
from scenemill.datasets.files import (
    IMAGE_EXTENSIONS,
    describe_files,
    get_only_file,
    get_relative_name,
    iter_files,
    list_directories,
    list_files,
)
from scenemill.datasets.image_conditions import CONDITIONS_FILE
from scenemill.datasets.layout_inference import infer_layouts
from scenemill.datasets.layouts import DatasetLayout, SplitLocation, SplitRequest, choose_location
from scenemill.datasets.mask_files import read_mask_files
from scenemill.datasets.pairing import group_files_by_name, separate_masks
from scenemill.datasets.videos import VIDEO_EXTENSIONS, list_frame_times
from scenemill.errors import InputError

UNKNOWN_LICENCE = "the terms of the source photos"
"""Hashed into style digests and batch ids."""
LICENCE_FILE = "licence.txt"
GENERIC_FORMAT = "folder"

_MAX_LICENCE_LENGTH = 300
_MAX_WRAPPER_DEPTH = 5


@dataclass(frozen=True)
class _DatasetFormat:
    is_detected: Callable[[Path], bool]
    layouts: tuple[DatasetLayout, ...] = ()
    convention: Declaration | None = None
    """What the masks mean if nothing declares it."""
    licence: str = UNKNOWN_LICENCE
    read_annotations: Callable[[Path, SplitRequest, LabelSet | None], SplitContents] | None = None
    """The reader of a format that has no mask files."""
    unlabelled_training_layouts: tuple[DatasetLayout, ...] = ()
    """Larger sets of images. Never read for other splits, because a holdout must be what a score validates on."""


def _match_any(*patterns: str) -> Callable[[Path], bool]:
    return lambda root: any(any(root.glob(pattern)) for pattern in patterns)


def _match_layouts(format_layouts: tuple[DatasetLayout, ...]) -> Callable[[Path], bool]:
    return lambda root: bool(layouts.list_locations(root, format_layouts))


DATASET_FORMATS = {
    "bdd100k": _DatasetFormat(
        _match_any(
            "labels/sem_seg", "images/10k", "images/100k", "10k/", "100k/", "seg/images/", "labels/*/*_train_id.*"
        ),
        layouts.BDD100K_LAYOUTS,
        declarations.BDD100K,
        "the BDD100K terms: research and non-profit use only",
        unlabelled_training_layouts=(DatasetLayout("images/100k/{}"), DatasetLayout("100k/{}")),
    ),
    "cityscapes": _DatasetFormat(
        _match_any("leftImg8bit/**/*_leftImg8bit.*", "imgsFine/leftImg8bit"),
        layouts.CITYSCAPES_LAYOUTS,
        declarations.CITYSCAPES,
        "the Cityscapes terms: no commercial use",
    ),
    "camvid": _DatasetFormat(
        _match_layouts(layouts.CAMVID_LAYOUTS),
        layouts.CAMVID_LAYOUTS,
        declarations.CAMVID,
        "CC BY-NC 4.0 (CamVid): no commercial use",
    ),
    "voc": _DatasetFormat(_match_layouts(layouts.VOC_LAYOUTS), layouts.VOC_LAYOUTS, declarations.VOC),
    GENERIC_FORMAT: _DatasetFormat(_match_layouts(layouts.GENERIC_LAYOUTS), layouts.GENERIC_LAYOUTS),
    "labelme": _DatasetFormat(labelme.has_labelme_files, read_annotations=labelme.read_labelme),
    "coco": _DatasetFormat(lambda root: bool(coco.find_coco_files(root)), read_annotations=coco.read_coco),
}
"""In the order of detection."""


def locate_dataset(spec: str) -> tuple[str, Path, str | None]:
    """Return the format name, root and split of `[FORMAT:]PATH[@SPLIT]`. The root is a directory or a video file."""
    format_name, root, split = _parse_spec(spec)
    if root.is_file() and root.suffix.lower() in VIDEO_EXTENSIONS:
        return GENERIC_FORMAT, root, split
    if root.is_file():
        raise InputError(
            f"{root}: is a file; give the dataset's directory (unpack an archive first), "
            f"or a video that ends in one of {', '.join(VIDEO_EXTENSIONS)}"
        )
    if not root.is_dir():
        raise InputError(f"{root}: no such directory or video file; check the path in {spec!r}")
    # An archive often unpacks into a single directory, such as VOCdevkit/VOC2012.
    directory = root
    for _ in range(_MAX_WRAPPER_DEPTH):
        subdirectories = list_directories(directory)
        detected_name = _detect_format(directory)
        has_splits = any(layouts.is_standard_split(path.name) for path in subdirectories)
        root_names = (*declarations.CLASS_FILES, LICENCE_FILE, CONDITIONS_FILE, "images")
        if detected_name or has_splits or any((directory / name).exists() for name in root_names):
            return format_name or detected_name or GENERIC_FORMAT, directory, split
        if len(subdirectories) > 1 and directory != root and infer_layouts(directory):
            return format_name or GENERIC_FORMAT, directory, split
        if len(subdirectories) != 1 or any(_is_media_file(path) for path in directory.iterdir()):
            break
        (directory,) = subdirectories
    return format_name or GENERIC_FORMAT, root, split


def open_dataset(spec: str, default_split: str, labels: LabelSet | None = None, prefer_labels: bool = False) -> Dataset:
    """List the images and masks of `[FORMAT:]PATH[@SPLIT]`.

    `labels` decodes a dataset that has no class file. Set `prefer_labels` if that is its only purpose, so that it is
    never taken for the set to which a public dataset is converted.
    """
    format_name, root, split = locate_dataset(spec)
    request = SplitRequest(split or default_split, bool(split))
    dataset_format = DATASET_FORMATS[format_name]
    if root.is_file():
        raise InputError(f"{root}: is a video, which has no masks; use it as unlabelled images")
    if dataset_format.read_annotations:
        return _build_dataset(format_name, root, request, dataset_format.read_annotations(root, request, labels))
    location = choose_location(root, dataset_format.layouts, request)
    if not location and format_name == GENERIC_FORMAT:
        location = choose_location(root, infer_layouts(root) or layouts.SHARED_DIRECTORY_LAYOUTS, request)
    if not location:
        raise _make_layout_error(root, format_name)
    contents = read_mask_files(root, location, dataset_format.convention, labels, prefer_labels)
    # A team's own classes in a public dataset's layout are not that dataset, and do not have its licence.
    if dataset_format.convention and dataset_format.convention.labels != contents.labels:
        format_name = GENERIC_FORMAT
    return _build_dataset(format_name, root, request, contents)


def open_images(spec: str, default_split: str) -> Dataset:
    """List only the images and video frames, ignoring any masks. Any directory of images or videos is accepted."""
    format_name, root, split = locate_dataset(spec)
    request = SplitRequest(split or default_split, bool(split))
    dataset_format = DATASET_FORMATS[format_name]
    if root.is_file():
        contents = SplitContents(request.choose_split([], root), _list_video_frames(root, root.parent))
    elif format_name == "coco":
        contents = coco.read_coco(root, request, None)
        annotation_files = [contents.pairs[0].mask or root]
        pairs = [ImageMaskPair(pair.name, pair.image, None) for pair in contents.pairs]
        contents = SplitContents(contents.split, pairs, metadata_files=annotation_files)
    else:
        contents = _list_images(_locate_images(root, format_name, request))
        declaration = declarations.find_declaration([root]) if dataset_format.convention else None
        if declaration and dataset_format.convention and declaration.labels != dataset_format.convention.labels:
            format_name, contents = GENERIC_FORMAT, replace(contents, licence=declaration.licence)
    return _build_dataset(format_name, root, request, contents)


def _locate_images(root: Path, format_name: str, request: SplitRequest) -> SplitLocation:
    dataset_format = DATASET_FORMATS[format_name]
    if request.name == "train":
        for location in layouts.list_locations(root, dataset_format.unlabelled_training_layouts):
            if location.split == "train" and any(iter_files(location.images, IMAGE_EXTENSIONS)):
                return location
    if dataset_format.convention:
        image_layouts = [DatasetLayout(layout.images) for layout in dataset_format.layouts]
        image_layouts += dataset_format.unlabelled_training_layouts
    else:
        labelled_locations = layouts.list_locations(root, dataset_format.layouts)
        labelled_locations = labelled_locations or layouts.list_locations(root, infer_layouts(root))
        image_layouts = [
            *(DatasetLayout(match.layout.images) for match in labelled_locations),
            *layouts.UNLABELLED_LAYOUTS,
        ]
    if chosen_location := choose_location(root, image_layouts, request):
        return chosen_location
    raise _make_layout_error(root, format_name)


def _list_images(location: SplitLocation) -> SplitContents:
    directory = location.images
    listed_names = location.read_listed_names()
    pairs = []
    for prefix, part in location.list_parts():
        image_paths, mask_paths = separate_masks(part.images, list_files(part.images, IMAGE_EXTENSIONS))
        pairs += [
            ImageMaskPair(re.sub("(?i)_leftImg8bit$", "", name), get_only_file(paths), None)
            for name, paths in sorted(group_files_by_name(part.images, image_paths or mask_paths, prefix).items())
            if listed_names is None or name in listed_names
        ]
        for path in list_files(part.images, VIDEO_EXTENSIONS):
            pairs += _list_video_frames(path, directory)
    if not pairs:
        raise InputError(
            f"{directory}: has {describe_files(directory)}, but no images ({', '.join(IMAGE_EXTENSIONS)}) "
            f"or videos ({', '.join(VIDEO_EXTENSIONS)}) of the split; check the path, or convert the files"
        )
    return SplitContents(location.split, pairs, metadata_files=[location.list_path] if location.list_path else [])


def _list_video_frames(path: Path, directory: Path) -> list[ImageMaskPair]:
    name = get_relative_name(path, directory)
    return [
        ImageMaskPair(f"{name}_{index:06d}", path, None, frame_time_s=time_s)
        for index, time_s in enumerate(list_frame_times(path))
    ]


def _build_dataset(format_name: str, root: Path, request: SplitRequest, contents: SplitContents) -> Dataset:
    title = f"{format_name}:{root.resolve().name}" + (f"@{contents.split}" if contents.split else "")
    directory = root.parent if root.is_file() else root
    licence = contents.licence or DATASET_FORMATS[format_name].licence
    metadata_files = contents.metadata_files
    if licence == UNKNOWN_LICENCE and (licence_path := directory / LICENCE_FILE).is_file():
        licence_text = licence_path.read_text("utf-8-sig", errors="replace")
        licence = " ".join(licence_text.split())[:_MAX_LICENCE_LENGTH] or licence
        metadata_files = [*metadata_files, licence_path]
    return Dataset(
        title=title,
        pairs=contents.pairs,
        labels=contents.labels,
        encoding=contents.encoding,
        licence=licence,
        root=directory,
        split=contents.split or request.name,
        format_name=format_name,
        skipped=contents.skipped,
        metadata_files=metadata_files,
    )


def _make_layout_error(root: Path, format_name: str) -> InputError:
    expected = [f"{layout.images}/ with {layout.masks}/" for layout in DATASET_FORMATS[format_name].layouts[:3]]
    return InputError(
        f"{root}: has {describe_files(root)}, but not the images and masks of format {format_name}. Looked for "
        f"{', or '.join(expected).replace('{}', 'SPLIT')}; check the path, or write FORMAT:PATH with one of "
        f"{', '.join(DATASET_FORMATS)}"
    )


def _parse_spec(spec: str) -> tuple[str | None, Path, str | None]:
    format_name = split = None
    path = spec
    if (match := re.fullmatch(r"(\w{2,}):(.+)", spec)) and not Path(spec.partition("@")[0]).exists():
        format_name, path = match[1].lower(), match[2]
        if format_name not in DATASET_FORMATS:
            remedy = suggest_choice(format_name, list(DATASET_FORMATS))
            raise InputError(f"{spec}: unknown dataset format {format_name!r}; {remedy}")
    if (match := re.fullmatch(r"(.+)@([\w-]+)", path)) and not Path(path).expanduser().is_dir():
        path, split = match[1], match[2]
    return format_name, Path(path).expanduser(), split


def _detect_format(root: Path) -> str | None:
    return next((name for name, dataset_format in DATASET_FORMATS.items() if dataset_format.is_detected(root)), None)


def _is_media_file(path: Path) -> bool:
    return path.suffix.lower() in (*IMAGE_EXTENSIONS, *VIDEO_EXTENSIONS) and not path.name.startswith(".")
