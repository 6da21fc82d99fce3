"""The mask encodings of the public datasets."""

from dataclasses import replace

from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.masks import MaskEncoding
from scenemill.core.source_classes import CITYSCAPES, Color

_MAX_CITYSCAPES_ID = 33
_INVALID_MASK_REMEDY = "correct the mask, or use the `folder` format with a custom label set"

# The colours of CamVid's original 32 classes, grouped by the class that they are merged into.
_CAMVID_COLORS: dict[str, list[Color]] = {
    "sky": [(128, 128, 128)],
    "building": [(128, 0, 0), (64, 192, 0)],
    "pole": [(192, 192, 128)],
    "road": [(128, 64, 128), (128, 0, 192), (192, 0, 64)],
    "sidewalk": [(0, 0, 192)],
    "tree": [(128, 128, 0), (192, 192, 0)],
    "sign": [(192, 128, 128), (128, 128, 64), (0, 64, 64)],
    "fence": [(64, 64, 128)],
    "car": [(64, 0, 128), (64, 128, 192), (192, 128, 192)],
    "pedestrian": [(64, 64, 0)],
    "bicyclist": [(0, 128, 192)],
    "void": [
        (0, 0, 0),
        (64, 128, 64),
        (192, 0, 128),
        (0, 128, 64),
        (64, 0, 192),
        (192, 128, 64),
        (192, 0, 192),
        (128, 64, 64),
        (64, 192, 128),
        (128, 128, 192),
        (0, 0, 64),
        (192, 64, 128),
        (64, 0, 64),
    ],
}


def has_cityscapes_ids(labels: LabelSet) -> bool:
    """Whether every class exports under the Cityscapes id of a class that it covers."""
    return all(
        label_class.export_id
        in [CITYSCAPES[name].label_id for name in label_class.source_classes if name in CITYSCAPES]
        for label_class in labels.classes
    )


def make_export_id_encoding(labels: LabelSet) -> MaskEncoding:
    """Return the encoding of masks that contain export ids, such as `labelIds` files."""
    values = {IGNORE: IGNORE}
    if has_cityscapes_ids(labels):
        values |= dict.fromkeys(range(_MAX_CITYSCAPES_ID + 1), IGNORE)
        values |= {source_class.label_id: labels.get_class_index(name) for name, source_class in CITYSCAPES.items()}
    for class_index, label_class in enumerate(labels.classes):
        if label_class.export_id is not None:
            values[label_class.export_id] = class_index
    return replace(MaskEncoding.from_label_set(labels), name=f"the label ids of {labels.name}", values=values)


CAMVID = replace(
    MaskEncoding.from_label_set(CAMVID11),
    colors={color: CAMVID11.get_class_index(name) for name, colors in _CAMVID_COLORS.items() for color in colors},
    remedy=_INVALID_MASK_REMEDY,
)
CITYSCAPES_LABEL_IDS = replace(make_export_id_encoding(CITYSCAPES19), remedy=_INVALID_MASK_REMEDY)
CITYSCAPES_TRAIN_IDS = replace(
    MaskEncoding.from_label_set(CITYSCAPES19), name="the Cityscapes train ids", remedy=_INVALID_MASK_REMEDY
)
