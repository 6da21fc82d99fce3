"""The classes that frame sources emit: Cityscapes' 19 classes in train-id order, then CARLA's extra tags."""

from typing import NamedTuple

Color = tuple[int, int, int]


class CityscapesClass(NamedTuple):
    label_id: int
    color: Color


CITYSCAPES = {
    "road": CityscapesClass(7, (128, 64, 128)),
    "sidewalk": CityscapesClass(8, (244, 35, 232)),
    "building": CityscapesClass(11, (70, 70, 70)),
    "wall": CityscapesClass(12, (102, 102, 156)),
    "fence": CityscapesClass(13, (190, 153, 153)),
    "pole": CityscapesClass(17, (153, 153, 153)),
    "traffic light": CityscapesClass(19, (250, 170, 30)),
    "traffic sign": CityscapesClass(20, (220, 220, 0)),
    "vegetation": CityscapesClass(21, (107, 142, 35)),
    "terrain": CityscapesClass(22, (152, 251, 152)),
    "sky": CityscapesClass(23, (70, 130, 180)),
    "person": CityscapesClass(24, (220, 20, 60)),
    "rider": CityscapesClass(25, (255, 0, 0)),
    "car": CityscapesClass(26, (0, 0, 142)),
    "truck": CityscapesClass(27, (0, 0, 70)),
    "bus": CityscapesClass(28, (0, 60, 100)),
    "train": CityscapesClass(31, (0, 80, 100)),
    "motorcycle": CityscapesClass(32, (0, 0, 230)),
    "bicycle": CityscapesClass(33, (119, 11, 32)),
}
CARLA_EXTRAS = ("static", "dynamic", "other", "water", "road line", "ground", "bridge", "rail track", "guard rail")
SOURCE_CLASSES = (*CITYSCAPES, *CARLA_EXTRAS)

THINGS = frozenset({"person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"})
"""Classes whose objects have instance ids in a batch."""
GROUND = frozenset({"road", "sidewalk", "terrain", "road line", "ground", "rail track", "water"})
FIXTURES = frozenset({"pole", "traffic light", "traffic sign"})
OBJECTS = THINGS | FIXTURES | {"static", "dynamic"}
"""Foreground classes, as opposed to the background of ground, buildings, vegetation and sky."""
