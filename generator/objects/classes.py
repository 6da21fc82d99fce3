"""The fine classes of the object bank, and their physical properties."""

from typing import NamedTuple

from scenemill.core.labels import IGNORE, LabelSet

BIKE_CLASSES = "bicycle", "motorcycle"
RIDER_CLASSES = "rider", *BIKE_CLASSES
VEHICLE_CLASSES = "car", "truck", "bus", "train"


class ObjectClass(NamedTuple):
    height_range_m: tuple[float, float]
    length_m: float
    aspect_ratio_range: tuple[float, float]
    """Width / height of a whole object's box, from any side."""
    azimuth_tolerance: float
    """In degrees: how far a cutout may be moved across the field of view before its perspective looks wrong."""


OBJECT_CLASSES = {
    "person": ObjectClass((1.6, 1.85), 0.5, (0.2, 0.7), 90),
    "rider": ObjectClass((1.6, 1.9), 1.7, (0.2, 1.3), 15),
    "bicycle": ObjectClass((1.0, 1.15), 1.7, (0.5, 1.9), 20),
    "motorcycle": ObjectClass((1.1, 1.35), 2.0, (0.45, 2.0), 20),
    "car": ObjectClass((1.4, 1.75), 4.0, (0.9, 3.3), 8),
    "truck": ObjectClass((1.8, 3.8), 6.0, (0.6, 3.3), 8),
    "bus": ObjectClass((2.8, 4.4), 10.0, (0.55, 4.0), 8),
    "train": ObjectClass((3.2, 4.2), 20.0, (0.55, 8.0), 8),
}
"""By source class. A rider includes its bike."""


def get_class_indices(class_name: str, labels: LabelSet) -> tuple[int, ...]:
    """Return the class indices that an object of `class_name` has in a mask, that of `class_name` first."""
    indices = map(labels.get_class_index, RIDER_CLASSES if class_name == "rider" else [class_name])
    return tuple(dict.fromkeys(index for index in indices if index != IGNORE))
