"""Deciding from a candidate's detections whether it is one whole object, and of which fine class.

Boxes are (left, top, right, bottom), relative to the candidate's box.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from generator.objects.classes import BIKE_CLASSES, OBJECT_CLASSES, VEHICLE_CLASSES

_MIN_SCORE = 0.85
_MIN_VEHICLE_SCORE = 0.7
"""The detector divides its confidence in a van or a pickup between `car` and `truck`."""
_MAX_EDGE_ERROR = 0.13
_BOX_MARGIN = 0.05
"""Both are fractions of the candidate's longer side, on which the detector's error depends."""
_MAX_OUTSIDE_FRACTION = 0.03
"""Of the outline's pixels, outside the detected box and its margin. They would belong to another object."""
_MIN_FILL_FRACTION = 0.33
"""A detection is a part of the candidate if the outline fills this much of its box."""
_MIN_SECOND_OBJECT_OFFSET = 0.15
"""As a fraction of the width. A weak detection that is nearer to the centre is a part of the object itself."""
_MIN_RIDING_OVERLAP = 0.3


@dataclass(frozen=True)
class Detection:
    class_name: str
    score: float
    box_4: np.ndarray


class FineClass(NamedTuple):
    class_name: str
    bike: str | None = None


def classify_candidate(
    outline_hw: np.ndarray, detections: Sequence[Detection], class_names: Container[str]
) -> FineClass | None:
    """Return None for a group, a fragment, or anything but one of `class_names`, which the mask allows."""
    detections = sorted(detections, key=lambda detection: -detection.score)
    people, bikes, vehicles = (
        [detection for detection in detections if detection.class_name in names]
        for names in (("person",), BIKE_CLASSES, VEHICLE_CLASSES)
    )
    pairs = [(person, bike) for person in people for bike in bikes if _is_riding(person, bike)]
    hypotheses = [(FineClass("rider", bike.class_name), [person, bike]) for person, bike in pairs]
    paired = {id(part) for pair in pairs if all(map(_is_confident, pair)) for part in pair}
    hypotheses += [(FineClass(single.class_name), [single]) for single in detections if id(single) not in paired]
    for fine_class, parts in hypotheses:
        if fine_class.class_name in class_names and _explains_outline(outline_hw, fine_class, parts):
            # A vehicle's driver is no second object, and a ridden bike is often detected in pieces.
            others = (
                vehicles if fine_class.class_name in VEHICLE_CLASSES else people if fine_class.bike else people + bikes
            )
            return None if any(_is_second_object(outline_hw, other, parts[0]) for other in others) else fine_class
    return None


def _is_confident(detection: Detection) -> bool:
    return detection.score >= (_MIN_VEHICLE_SCORE if detection.class_name in VEHICLE_CLASSES else _MIN_SCORE)


def _explains_outline(outline_hw: np.ndarray, fine_class: FineClass, parts: list[Detection]) -> bool:
    height, width = outline_hw.shape
    boxes_P4 = np.array([part.box_4 for part in parts])
    box_4 = np.hstack([boxes_P4[:, :2].min(axis=0), boxes_P4[:, 2:].max(axis=0)])
    margin = 1 + _BOX_MARGIN * max(height, width)
    inside_count = _count_pixels(outline_hw, box_4 + margin * np.array([-1, -1, 1, 1]))
    min_ratio, max_ratio = OBJECT_CLASSES[fine_class.class_name].aspect_ratio_range
    return bool(
        _is_confident(parts[0])
        and min_ratio <= width / height <= max_ratio
        and np.abs(box_4 - (0, 0, width, height)).max() <= _MAX_EDGE_ERROR * max(height, width)
        and inside_count >= (1 - _MAX_OUTSIDE_FRACTION) * outline_hw.sum()
    )


def _is_second_object(outline_hw: np.ndarray, other: Detection, first: Detection) -> bool:
    """The detector often reports one object several times, as a car and as a truck for example."""
    offset = abs(other.box_4[::2].mean() - first.box_4[::2].mean()) / np.ptp(first.box_4[::2])
    return bool(
        (_is_confident(other) or offset >= _MIN_SECOND_OBJECT_OFFSET)
        and np.abs(other.box_4 - first.box_4).max() > _MAX_EDGE_ERROR * max(outline_hw.shape)
        and _count_pixels(outline_hw, other.box_4)
        >= max(_MIN_FILL_FRACTION * _compute_area(other.box_4), _MAX_OUTSIDE_FRACTION * outline_hw.sum())
    )


def _is_riding(person: Detection, bike: Detection) -> bool:
    is_above = person.box_4[1] < bike.box_4[1] and person.box_4[3] < bike.box_4[3] + 0.1 * np.ptp(bike.box_4[1::2])
    smaller_area = min(_compute_area(person.box_4), _compute_area(bike.box_4))
    return bool(is_above and _compute_overlap(person.box_4, bike.box_4) >= _MIN_RIDING_OVERLAP * smaller_area)


def _count_pixels(outline_hw: np.ndarray, box_4: np.ndarray) -> int:
    left, top, right, bottom = box_4.round().astype(int).clip(0)
    return int(outline_hw[top:bottom, left:right].sum())


def _compute_area(box_4: np.ndarray) -> float:
    return float((box_4[2:] - box_4[:2]).prod())


def _compute_overlap(first_4: np.ndarray, second_4: np.ndarray) -> float:
    return _compute_area(first_4.reshape(2, 2).clip(second_4[:2], second_4[2:]).ravel())
