"""The reader of COCO annotations: polygons and run-length encodings (RLE)."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.size import Size
from scenemill.datasets.annotations import ImageIndex, choose_labels, read_json, wrap_annotation_errors
from scenemill.datasets.dataset import ImageMaskPair, SplitContents
from scenemill.datasets.declarations import LABELS_FILE
from scenemill.datasets.defects import drop_mismatched_sizes, report_skipped_files
from scenemill.datasets.files import describe_files, normalize_name
from scenemill.datasets.layouts import SplitRequest, is_standard_split
from scenemill.errors import InputError

_FILE_PATTERNS = (
    "annotations/*.json",
    "*/_annotations.coco.json",
    "*.json",
    *(f"*/{stem}.json" for stem in ("annotations", "labels", "instances*", "train*", "val*", "test*")),
    "annotations/*/instances*.json",
    "*/annotations/instances*.json",
)
_OTHER_TASKS = ("captions", "image_info", "labels_", "panoptic", "person_keypoints", ".")
_COCO_KEY = re.compile(rb'"(categories|category_id|file_name)"\s*:')
_SNIFFED_BYTES = 1 << 16


@dataclass(frozen=True)
class _CocoShapes:
    path: Path
    size: Size | None
    segmentations: list[tuple[int, Any]]
    """With their class indices."""

    def rasterize(self, size: Size) -> np.ndarray:
        """COCO has no depth order, so smaller shapes cover larger ones."""
        mask_HW = np.full(size[::-1], IGNORE, np.uint8)
        with wrap_annotation_errors(self.path, "COCO JSON"):
            encoded = [(index, rle) for index, shape in self.segmentations if (rle := _encode_shape(shape, size))]
            for class_index, rle in sorted(encoded, key=lambda item: -int(coco_masks.area(item[1]))):
                shape_HW = coco_masks.decode(rle)
                if np.count_nonzero(shape_HW) != coco_masks.area(rle):
                    raise ValueError(f"an RLE does not cover its {size} image")
                mask_HW[shape_HW != 0] = class_index
        return mask_HW


def find_coco_files(root: Path) -> dict[str | None, Path]:
    """Return the annotation file of each split. The key is None if its name shows no split."""
    files: dict[str | None, Path] = {}
    for path in (path for pattern in _FILE_PATTERNS for path in sorted(root.glob(pattern))):
        if not path.name.startswith(_OTHER_TASKS) and _is_coco_file(path):
            words = [*path.relative_to(root).parts[:-1], *re.findall("[A-Za-z]+", path.stem)]
            subset = path.stem.removeprefix("instances_") if path.stem.startswith("instances_") else None
            files.setdefault(next(filter(is_standard_split, words), subset), path)
    return files


def read_coco(root: Path, request: SplitRequest, labels: LabelSet | None) -> SplitContents:
    files = find_coco_files(root)
    if not files:
        raise InputError(
            f"{root}: has {describe_files(root)}, but no COCO file matches {', '.join(_FILE_PATTERNS)}; check the path"
        )
    split = request.choose_split([name for name in files if name], root)
    path = files[split]
    class_file = root / LABELS_FILE if (root / LABELS_FILE).is_file() else None
    image_index = ImageIndex(root)
    subset = path.stem.removeprefix("instances_").removeprefix("stuff_")
    directories = [
        path.parent,
        *(root / parent / name for name in (subset, split or "", "") for parent in ("images", "")),
    ]
    directories += [path.parent / "data", path.parent / "images", root / (split or "") / "images"]
    pairs, skipped = [], {}
    with wrap_annotation_errors(path, "COCO JSON"):
        document = read_json(path)
        names = _read_category_names(document)
        labels, class_indices = choose_labels(names.values(), class_file, labels, path)
        segmentations = defaultdict(list)
        for annotation in document["annotations"]:
            if shape := annotation.get("segmentation"):
                segmentations[annotation["image_id"]].append((class_indices[names[annotation["category_id"]]], shape))
        if not segmentations:
            raise InputError(f"{path}: has no polygon or RLE `segmentation`; export segmentations, not only boxes")
        for entry in document["images"]:
            name = normalize_name(entry["file_name"].replace("\\", "/"))
            name = "/".join(part for part in name.split("/") if part.strip("."))
            if image := image_index.find_image(entry["file_name"], directories):
                size = Size(int(entry["width"]), int(entry["height"])) if entry.get("width") else None
                shapes = _CocoShapes(path, size, segmentations[entry["id"]])
                pairs.append(ImageMaskPair(name.removesuffix(image.suffix), image, path, shapes))
            else:
                skipped[root / name] = f"is in {path.name} but missing"
    pairs = drop_mismatched_sizes(sorted(pairs, key=lambda pair: pair.name), skipped)
    report_skipped_files(root, len(pairs), skipped)
    return SplitContents(split, pairs, labels, skipped=skipped, metadata_files=[class_file] if class_file else [])


def _is_coco_file(path: Path) -> bool:
    """Reads only both ends, because the keys come in any order and the file can be huge."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
        file.seek(max(0, path.stat().st_size - _SNIFFED_BYTES))
        return bool(_COCO_KEY.search((head + file.read()).replace(b"\0", b"")))


def _read_category_names(document: dict[str, Any]) -> dict[int, str]:
    """Roboflow adds the project as an unused category, which is the supercategory of the others."""
    used_ids = {annotation["category_id"] for annotation in document["annotations"]}
    supercategories = {category.get("supercategory") for category in document["categories"]}
    return {
        category["id"]: str(category["name"])
        for category in sorted(document["categories"], key=lambda category: category["id"])
        if category["id"] in used_ids
        or category.get("supercategory") != "none"
        or category["name"] not in supercategories
    }


def _encode_shape(shape: Any, size: Size) -> dict[str, Any] | None:
    """Return a compressed RLE. pycocotools trusts its input, so sizes and coordinates are validated first."""
    if isinstance(shape, dict):
        if list(shape["size"]) != [size.height, size.width]:
            raise ValueError(f"an RLE has size {shape['size']}, but its image is {size}")
        if isinstance(shape["counts"], str):
            return {"size": shape["size"], "counts": shape["counts"].encode("ascii")}
        return dict(coco_masks.frPyObjects(shape, size.height, size.width))
    polygons = [np.array(polygon, float).ravel() for polygon in (shape if isinstance(shape[0], list) else [shape])]
    if not all((np.abs(polygon) < 4 * max(size)).all() for polygon in polygons):
        raise ValueError(f"a polygon lies far outside its {size} image")
    coordinates = [polygon.tolist() for polygon in polygons if len(polygon) >= 6]
    return coco_masks.merge(coco_masks.frPyObjects(coordinates, size.height, size.width)) if coordinates else None
