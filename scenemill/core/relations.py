"""Grid cells, depth bins, and the rule that defines every scene graph relation.

Shapes: P pairs of nodes. A box is (left, top, right, bottom) in pixels; right and bottom are exclusive.
"""

import math
import re
from collections.abc import Sequence
from typing import Literal, cast, get_args

import numpy as np

from scenemill.core.schema import parse_choice
from scenemill.core.size import Size

Relation = Literal["left of", "right of", "above", "below", "inside", "surrounding", "in front of", "behind"]
RELATIONS: tuple[Relation, ...] = get_args(Relation)
"""The relations at indices 2k and 2k + 1 are opposites."""

GRID = 16
DEPTH_SPLITS = (5, 8, 12, 18, 27, 40, 60)
"""Bin boundaries in metres. A distance on a boundary belongs to the farther bin."""
DEPTH_BINS = len(DEPTH_SPLITS) + 1
DEPTH_MARGIN = 0.5
"""One node is in front of another only if their distances differ by more than this many metres."""


def parse_relation(value: object) -> Relation:
    """Accept any letter case, and spaces, hyphens or underscores as separators."""
    return cast(Relation, parse_choice(" ".join(re.split(r"[\s_-]+", str(value))), RELATIONS))


def get_opposite_relation(relation: Relation) -> Relation:
    return RELATIONS[RELATIONS.index(relation) ^ 1]


def compute_grid_cells(boxes_N4: np.ndarray, size: Size) -> np.ndarray:
    """Return the (N, 2) column and row of every box's centre."""
    return (compute_box_centers(boxes_N4) * GRID / size).astype(int).clip(0, GRID - 1)


def compute_box_centers(boxes_N4: np.ndarray) -> np.ndarray:
    return (boxes_N4[:, :2] + boxes_N4[:, 2:]) / 2


def compute_intersection_area(first_box: Sequence[int], second_box: Sequence[int], margin: int) -> int:
    """With a positive `margin`, adjacent boxes have a non-zero intersection."""
    return math.prod(
        max(0, min(first_box[axis + 2], second_box[axis + 2]) - max(first_box[axis], second_box[axis]) + margin)
        for axis in (0, 1)
    )


def compute_depth_bins(distances_N: np.ndarray) -> np.ndarray:
    return np.searchsorted(DEPTH_SPLITS, distances_N, side="right")


def compute_spatial_relations(subjects_P4: np.ndarray, objects_P4: np.ndarray) -> list[Relation]:
    """Use containment if it applies, and otherwise the dominant axis of the offset between the box centres."""
    margins_P4 = (subjects_P4 - objects_P4) * (1, 1, -1, -1)
    offsets_x_P, offsets_y_P = (compute_box_centers(subjects_P4) - compute_box_centers(objects_P4)).T
    is_horizontal_P = np.abs(offsets_x_P) >= np.abs(offsets_y_P)
    rules = {
        "inside": (margins_P4 >= 0).all(axis=1),
        "surrounding": (margins_P4 <= 0).all(axis=1),
        "left of": is_horizontal_P & (offsets_x_P < 0),
        "right of": is_horizontal_P,
        "above": offsets_y_P < 0,
    }
    return np.select(list(rules.values()), list(rules), "below").tolist()


def compute_depth_relation(subject_distance: float, object_distance: float) -> Relation | None:
    if abs(subject_distance - object_distance) > DEPTH_MARGIN:
        return "in front of" if subject_distance < object_distance else "behind"
    return None
