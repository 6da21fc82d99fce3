"""One small street scene, written as each tool exports it."""

import base64
import json

import av
import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from scenemill.core.images import encode_png
from scenemill.core.label_sets import CITYSCAPES19
from tests.fakes import save_image

NAMES = ["sky", "road", "car"]
COLORS = np.uint8([(51, 221, 255), (52, 209, 183), (131, 224, 112)])
EXPECTED_PIXELS = {"sky": 3 * 64 * 20, "road": 3 * (64 * 28 - 160), "car": 3 * 160}
TRAIN_IDS = np.uint8([CITYSCAPES19.get_class_index(name) for name in NAMES])
STEMS = ["run_000", "run_001", "run_002"]


def make_mask(index=0):
    mask_HW = np.zeros((48, 64), np.uint8)
    mask_HW[20:] = 1
    mask_HW[24:34, 8 + index : 24 + index] = 2
    return mask_HW


def make_image(index=0):
    return np.random.default_rng(index).integers(256, size=(48, 64, 3), dtype=np.uint8)


def write_files(root, image_template, mask_templates=(), texts=()):
    """`mask_templates` maps a path template to a lookup table for the mask, and `texts` a path to its text."""
    for index, stem in enumerate(STEMS):
        save_image(root / image_template.format(stem), make_image(index))
        for template, table in dict(mask_templates).items():
            save_image(root / template.format(stem), np.uint8(table)[make_mask(index)])
    for name, text in dict(texts).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, newline="")


def write_labelme_voc(root):
    write_files(root, "JPEGImages/{}.jpg", texts={"class_names.txt": "_background_\nsky\nroad\ncar"})
    (root / "SegmentationClass").mkdir()
    for index, stem in enumerate(STEMS):
        mask = Image.fromarray(make_mask(index) + 1)
        mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
        mask.save(root / f"SegmentationClass/{stem}.png")


def write_labelme(root):
    for index, stem in enumerate(STEMS):
        car_png = base64.b64encode(encode_png(np.ones((10, 16), np.uint8))).decode()
        shapes = [
            {"label": "sky", "points": [[63, 19], [0, 0]], "shape_type": "rectangle"},
            {"label": "road", "points": [[0, 20], [63, 20], [63, 47], [0, 47]], "shape_type": "polygon"},
            {"label": "car", "points": [[8 + index, 24], [23 + index, 33]], "shape_type": "mask", "mask": car_png},
        ]
        document = {"shapes": shapes, "imagePath": f"..\\img\\{stem}.jpg", "imageHeight": 48, "imageWidth": 64}
        write_files(root, "img/{}.jpg", texts={f"json/{stem}.json": json.dumps(document)})


def write_coco(root, image_template="train2017/{}.jpg", path="annotations/instances_train2017.json"):
    """The car precedes the road that it lies on, and each class has another kind of segmentation."""
    annotations = []
    for index in range(3):
        car_rle = coco_masks.encode(np.asfortranarray(make_mask(index) == 2))
        segmentations = {
            7: {"size": [48, 64], "counts": car_rle["counts"].decode()},
            5: [[0, 20, 64, 20, 64, 48, 0, 48]],
            2: {"size": [48, 64], "counts": [0, *[20, 28] * 64]},
        }
        annotations += [
            {"image_id": index, "category_id": key, "segmentation": segmentations[key]} for key in (7, 5, 2)
        ]
    categories = [{"id": key, "name": name, "supercategory": "all"} for key, name in zip((2, 5, 7), NAMES, strict=True)]
    document = {
        "images": [
            {"id": index, "file_name": f"{stem}.jpg", "width": 64, "height": 48} for index, stem in enumerate(STEMS)
        ],
        "annotations": annotations,
        "categories": [{"id": 0, "name": "all", "supercategory": "none"}, *categories],
    }
    write_files(root, image_template, texts={path: json.dumps(document)})


def write_video(path, levels, rotation=0):
    """Write one flat grey frame per level at 10 frames a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=48)
        if rotation:
            stream.set_display_rotation(rotation)
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8))))
        container.mux(stream.encode())


def _describe(image_template, mask_templates, texts=()):
    return lambda root: write_files(root, image_template, mask_templates, texts)


_LABELS = {"labels.yaml": "classes: [sky, road, car]"}
_IDS = [0, 1, 2]
_LABELMAP = "".join(f"{name}:{r},{g},{b}::\r\n" for name, (r, g, b) in zip(NAMES, COLORS, strict=True))
_LABEL_COLORS = "".join(f"{r} {g} {b} {name}\n" for name, (r, g, b) in zip(NAMES, COLORS, strict=True))
_ROBOFLOW_STEM = "train/{}_jpg.rf.99212081e99e0668fa8a0bdc453675a8"

WRITERS = {
    "bdd100k 2021": _describe("images/10k/train/{}.jpg", {"labels/sem_seg/masks/train/{}.png": TRAIN_IDS}),
    "bdd100k 10k": _describe("10k/train/{}.jpg", {"labels/train/{}_train_id.png": TRAIN_IDS}),
    "bdd100k seg": _describe(
        "bdd100k/seg/images/train/{}.jpg", {"bdd100k/seg/labels/train/{}_train_id.png": TRAIN_IDS}
    ),
    "cvat masks": _describe(
        "JPEGImages/{}.jpg",
        {"SegmentationClass/{}.png": COLORS, "SegmentationObject/{}.png": COLORS[::-1]},
        {
            "labelmap.txt": f"\ufeff# label:color_rgb:parts:actions\r\nbackground:0,0,0::\r\n{_LABELMAP}",
            "ImageSets/Segmentation/Train.txt": "\n".join(STEMS),
        },
    ),
    "cvat cityscapes": _describe(
        "imgsFine/leftImg8bit/default/{}_leftImg8bit.png",
        {
            f"gtFine/default/{{}}_gtFine_{kind}.png": ids
            for kind, ids in (("labelIds", [1, 2, 3]), ("instanceIds", [3, 1, 2]))
        },
        {"label_colors.txt": f"0 0 0 background\n{_LABEL_COLORS}"},
    ),
    "roboflow masks": _describe(
        f"{_ROBOFLOW_STEM}.jpg",
        {f"{_ROBOFLOW_STEM}_mask.png": [3, 2, 1]},
        {"train/_classes.csv": "Pixel Value, Class\n0, background\n1, car\n2, road\n3, sky"},
    ),
    "roboflow coco": lambda root: write_coco(root, "train/{}.jpg", "train/_annotations.coco.json"),
    "coco": write_coco,
    "labelme": write_labelme,
    "labelme voc": write_labelme_voc,
    "mmsegmentation": _describe("img_dir/train/{}.jpg", {"ann_dir/train/{}.png": _IDS}, _LABELS),
    "ade20k": _describe("images/training/{}.jpg", {"annotations/training/{}.png": _IDS}, _LABELS),
    "idd": _describe(
        "leftImg8bit/train/7/{}_image.jpg",
        {"gtFine/train/7/{}_label.png": _IDS, "gtFine/train/7/{}_inst_label.png": [2, 0, 1]},
        _LABELS,
    ),
    "one directory": _describe("day/{}-rgb.png", {"day/{}-gt.png": _IDS}, _LABELS),
    "other directory names": _describe(
        "x/Camera/{}_cam.jpg", {"x/Truth/{}_sem.png": _IDS}, {"x/labels.yaml": _LABELS["labels.yaml"]}
    ),
    "split in directory names": _describe("train_images/{}.jpg", {"train_masks/{}_mask.png": _IDS}, _LABELS),
    "prefixes": _describe("images/img_{}.jpg", {"masks/mask_{}.png": _IDS}, _LABELS),
    "split list with extensions": _describe(
        "images/{}.jpg",
        {"labels/{}.png": _IDS},
        _LABELS | {"splits/train.txt": "".join(f"{stem}.jpg\n" for stem in STEMS)},
    ),
    "coco in split directories": lambda root: write_coco(root, "train/images/{}.jpg", "train/train.json"),
    "roboflow repeated class": _describe(
        f"{_ROBOFLOW_STEM}.jpg",
        {f"{_ROBOFLOW_STEM}_mask.png": [0, 3, 2]},
        {"train/_classes.csv": "Pixel Value, Class\n0, sky\n1, Road\n2, car\n3, road"},
    ),
    "camvid layout": _describe("train/{}.png", {"trainannot/{}.png": _IDS}, _LABELS),
    "cityscapes layout": _describe(
        "leftImg8bit/train/a/{}_leftImg8bit.png", {"gtFine/train/a/{}_gtFine_labelIds.png": _IDS}, _LABELS
    ),
}
