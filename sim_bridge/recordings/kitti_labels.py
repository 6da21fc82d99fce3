"""One line of a KITTI label file, as KITTI and the tools that imitate it write it."""

import math
import re
from dataclasses import dataclass

import numpy as np

from scenemill.core.camera import BOX_CORNERS_83, Box3D, Camera
from scenemill.core.label_sets import resolve_source_class
from scenemill.core.labels import LabelSet
from scenemill.core.source_classes import OBJECTS
from scenemill.errors import InputError
from sim_bridge.boxes import OrientedBox, to_box3ds

Box2D = tuple[float, float, float, float]
_TYPES_BY_SOURCE_CLASS = {
    "car": ("van", "vehicle", "suv", "taxi", "emergency vehicle"),
    "truck": ("trailer", "lorry", "construction", "construction vehicle", "pickup"),
    "train": ("tram",),
    "rider": ("cyclist", "motorcyclist"),
    "person": ("person sitting", "people"),
    "bicycle": ("bike",),
    "motorcycle": ("motorbike", "moped"),
    "dynamic": ("misc",),
}
"""The names that KITTI, nuScenes, Lyft and Waymo use, besides those of the built-in label sets."""
_SOURCE_CLASSES_BY_TYPE = {name: source for source, names in _TYPES_BY_SOURCE_CLASS.items() for name in names}
_LINE_PATTERN = re.compile(r"\s*(\S+(?:\s+[^\W\d]\S*)*)\s+(.*)")
"""A type, which can contain spaces, and its numbers."""
_PLACEHOLDERS = (-1000, -1, 0)
_NEAR_PLANE_M = 0.1


@dataclass(frozen=True)
class KittiLabel:
    type_name: str
    box: Box2D | None
    """Left, top, and exclusive right and bottom."""
    box3d: OrientedBox | None
    """In the frame of the reference camera."""


def split_label(line: str) -> tuple[str, list[float]]:
    """Return the type and the numbers. Raise ValueError for a malformed line."""
    match = _LINE_PATTERN.fullmatch(line)
    numbers = [float(field) for field in match[2].split()] if match else []
    if not match or not (len(numbers) == 7 or len(numbers) >= 14) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{line.strip()!r:.80} is not a type followed by 14 numbers, or by 7 without a 3D box")
    return match[1], numbers


def parse_label(line: str) -> KittiLabel:
    """A field with a placeholder value is absent."""
    type_name, numbers = split_label(line)
    alpha, left, top, right, bottom = numbers[2:7]
    box = (left, top, right + 1, bottom + 1) if left <= right and top <= bottom and max(right, bottom) > 0 else None
    return KittiLabel(type_name, box, _parse_box3d(numbers[7:14], alpha) if numbers[7:] else None)


def resolve_type(type_name: str, labels: LabelSet | None) -> str | None:
    """Return the source class of an object type, or None. Of `vehicle.bus.rigid`, the last known part counts."""
    for name in reversed(type_name.lower().replace("_", " ").removeprefix("type ").split(".")):
        try:
            class_name: str | None = resolve_source_class(name, labels, type_name)
        except InputError:
            class_name = _SOURCE_CLASSES_BY_TYPE.get(name)
        if class_name in OBJECTS:
            return class_name
    return None


def translate_box(box: OrientedBox, translation_3: np.ndarray) -> Box3D:
    return to_box3ds([OrientedBox(box.class_name, box.center_3 + translation_3, box.axes_33, box.size_3)])[0]


def project_box(box3d: Box3D, camera: Camera) -> Box2D | None:
    """Return the bounds of the part of `box3d` that is in front of the camera, or None if there is none."""
    corners_83 = box3d.transform_points(BOX_CORNERS_83)
    is_in_front_8 = corners_83[:, 2] > _NEAR_PLANE_M
    if not is_in_front_8.any():
        return None
    front_F13, rear_R3 = corners_83[is_in_front_8, None], corners_83[~is_in_front_8]
    fractions_FR1 = (front_F13[..., 2:] - _NEAR_PLANE_M) / (front_F13[..., 2:] - rear_R3[:, 2:])
    intersections_P3 = (front_F13 + fractions_FR1 * (rear_R3 - front_F13)).reshape(-1, 3)
    pixels_P2 = camera.project_points(np.vstack([front_F13[:, 0], intersections_P3]))
    (left, top), (right, bottom) = pixels_P2.min(axis=0).tolist(), pixels_P2.max(axis=0).tolist()
    return left, top, right, bottom


def _parse_box3d(numbers: list[float], alpha: float) -> OrientedBox | None:
    height, width, length, x, y, z, rotation_y = numbers
    if min(height, width, length) <= 0 or (x == y == z and x in _PLACEHOLDERS):
        return None
    if abs(rotation_y) > math.tau:  # The placeholder of an angle is -10.
        if abs(alpha) > math.tau:
            return None
        rotation_y = alpha + math.atan2(x, z)
    # The location is the centre of the box's bottom face, and an object with rotation_y = 0 faces right.
    return OrientedBox.from_yaw("", (x, y - height / 2, z), rotation_y + math.pi / 2, (width, height, length))
