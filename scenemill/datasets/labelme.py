"""The reader of labelme's JSON files, one per image."""

import base64
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from scenemill.core.images import decode_image
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size
from scenemill.datasets.annotations import ImageIndex, choose_labels, read_json, wrap_annotation_errors
from scenemill.datasets.dataset import ImageMaskPair, SplitContents
from scenemill.datasets.declarations import LABELS_FILE
from scenemill.datasets.defects import drop_mismatched_sizes, report_skipped_files
from scenemill.datasets.files import describe_files, get_relative_name, iter_files
from scenemill.datasets.layouts import SplitRequest, is_standard_split
from scenemill.errors import InputError

_CLASS_FILES = (LABELS_FILE, "labels.txt", "class_names.txt")
_SNIFFED_FILE_COUNT = 5
# The sizes with which labelme itself draws shapes that have no area.
_LINE_WIDTH = 10
_POINT_RADIUS = 5


@dataclass(frozen=True)
class _LabelmeShapes:
    path: Path
    size: Size | None
    class_indices: dict[str, int]
    background_index: int

    def rasterize(self, size: Size) -> np.ndarray:
        """Later shapes cover earlier ones."""
        mask = Image.new("L", size, self.background_index)
        with wrap_annotation_errors(self.path, "labelme JSON"):
            for shape in read_json(self.path)["shapes"]:
                _draw_shape(mask, shape, self.class_indices[shape["label"]])
        return np.asarray(mask)


def has_labelme_files(root: Path) -> bool:
    return any(map(_is_labelme_file, itertools.islice(iter_files(root, (".json",)), _SNIFFED_FILE_COUNT)))


def read_labelme(root: Path, request: SplitRequest, labels: LabelSet | None) -> SplitContents:
    paths = list(filter(_is_labelme_file, iter_files(root, (".json",))))
    if not paths:
        raise InputError(
            f"{root}: has {describe_files(root)}, but no JSON file with labelme's `shapes`; check the path"
        )

    def get_split(path: Path) -> str | None:
        return next(filter(is_standard_split, path.relative_to(root).parts[:-1]), None)

    split = request.choose_split(set(filter(None, map(get_split, paths))), root)
    image_index = ImageIndex(root)
    names: set[str] = set()  # Of every split, so that all splits have one label set.
    annotations: dict[Path, tuple[Path | None, Size | None]] = {}
    for path in paths:
        with wrap_annotation_errors(path, "labelme JSON"):
            document = read_json(path)
            names.update(shape["label"] for shape in document["shapes"])
            if get_split(path) == split:
                image_path = document.get("imagePath") or ""
                # `imagePath` is stale if the files were renamed, and then the JSON file's own name is right.
                candidates = (path.stem + Path(image_path).suffix, image_path)
                image = next(filter(None, (image_index.find_image(name, [path.parent]) for name in candidates)), None)
                size = Size(document["imageWidth"], document["imageHeight"]) if document.get("imageWidth") else None
                annotations[path] = image, size
    class_file = next(filter(Path.is_file, (root / name for name in _CLASS_FILES)), None)
    with wrap_annotation_errors(root, "labelme JSON"):
        labels, class_indices = choose_labels(sorted(names), class_file, labels, root)
    background_index = labels.get_class_index("background")
    pairs, skipped = [], {}
    for path, (image, size) in annotations.items():
        if image:
            shapes = _LabelmeShapes(path, size, class_indices, background_index)
            directory = root / split if split and image.is_relative_to(root / split) else root
            pairs.append(ImageMaskPair(get_relative_name(image, directory), image, path, shapes))
        else:
            skipped[path] = "has no image"
    paired_images = {pair.image for pair in pairs}
    directories = {image.parent for image in paired_images}
    skipped |= {
        path: "has no JSON file" for path in set(image_index.paths) - paired_images if path.parent in directories
    }
    pairs = drop_mismatched_sizes(pairs, skipped)
    report_skipped_files(root, len(pairs), skipped)
    return SplitContents(split, pairs, labels, skipped=skipped, metadata_files=[class_file] if class_file else [])


def _is_labelme_file(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 12).replace(b"\0", b"")
    return b'"shapes"' in head or b'"imageData"' in head


def _draw_shape(mask: Image.Image, shape: dict[str, Any], class_index: int) -> None:
    draw = ImageDraw.Draw(mask)
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not all(abs(coordinate) < 4 * max(mask.size) for point in points for coordinate in point):
        raise ValueError(f"a shape lies far outside its {Size(*mask.size)} image")
    xs, ys = zip(*points, strict=True)
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation":
            # A stray click leaves a polygon of one point, which Pillow does not accept.
            draw.polygon([*points, points[0]], fill=class_index, outline=class_index)
        case "rectangle":
            draw.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=class_index)
        case "circle":
            draw.circle(points[0], math.dist(*points), fill=class_index)
        case "line" | "linestrip":
            draw.line(points, fill=class_index, width=_LINE_WIDTH)
        case "point":
            draw.circle(points[0], _POINT_RADIUS, fill=class_index)
        case "mask":
            pixels = np.atleast_3d(decode_image(base64.b64decode(shape["mask"]), "a labelme shape's mask"))
            mask.paste(class_index, (int(min(xs)), int(min(ys))), Image.fromarray(pixels[..., 0] > 0))
        case shape_type:
            raise ValueError(f"unknown shape_type {shape_type!r}")
