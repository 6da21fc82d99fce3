"""What a semantic mask alone tells about a person or vehicle: whether anything hides a part of it.

Shapes: H and W of the frame, h and w of an object's box.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from generator.blending import Box
from generator.insertion.occlusion import find_run_ends
from scenemill.core.labels import LabelSet
from scenemill.core.source_classes import GROUND

_MIN_GROUNDED_FRACTION = 0.85
_MAX_OCCLUDED_BOUNDARY_FRACTION = 0.04
_MIN_OCCLUDER_OFFSET = 0.01
"""How much lower than the object an occluder meets the ground, as a fraction of the object's height."""
_FRAME_MARGIN = 2
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Candidate:
    box: Box
    outline_hw: np.ndarray


class OcclusionTest:
    def __init__(self, labels: LabelSet) -> None:
        self._is_ground = labels.make_membership_table(GROUND)

    def is_grounded(self, mask_HW: np.ndarray, candidate: Candidate) -> bool:
        """Whether the ground is visible below the object's lowest parts, so that its box ends at its base."""
        rows, columns = candidate.box
        if rows.stop + _FRAME_MARGIN > len(mask_HW):
            return False
        height = rows.stop - rows.start
        gaps_w = candidate.outline_hw[::-1].argmax(axis=0)
        low_columns = np.flatnonzero(candidate.outline_hw.any(axis=0) & (gaps_w <= height // 5))
        below = mask_HW[rows.stop - gaps_w[low_columns] + 1, columns.start + low_columns]
        return bool(self._is_ground[below].mean() >= _MIN_GROUNDED_FRACTION)

    def is_unoccluded(self, mask_HW: np.ndarray, candidate: Candidate) -> bool:
        """Whether the object is inside the frame, and everything that touches it meets the ground no nearer."""
        rows, columns = candidate.box
        if min(rows.start, columns.start, mask_HW.shape[1] - columns.stop) < _FRAME_MARGIN:
            return False
        if not self.is_grounded(mask_HW, candidate):
            return False
        outline_hw = np.pad(candidate.outline_hw, 1)
        classes_Hw = mask_HW[rows.start - 1 :, columns.start - 1 : columns.stop + 1].astype(np.int16)
        classes_hw = classes_Hw[: len(outline_hw)]
        is_upright_hw = ~self._is_ground[classes_hw]
        # Filled seams extend the object itself.
        is_upright_hw &= ~np.isin(classes_hw, classes_hw[outline_hw])
        classes_hw[outline_hw] = -1
        is_boundary_hw = cv2.dilate(outline_hw.view(np.uint8), _NEIGHBORHOOD).view(bool) & ~outline_hw
        is_nearer_hw = is_upright_hw & (
            find_run_ends(classes_Hw)[: len(outline_hw)] >= (1 + _MIN_OCCLUDER_OFFSET) * (len(outline_hw) - 1)
        )
        return bool(is_nearer_hw[is_boundary_hw].mean() <= _MAX_OCCLUDED_BOUNDARY_FRACTION)


def find_components(
    mask_HW: np.ndarray, class_indices: tuple[int, ...], min_height: int, min_area: int = 1
) -> Iterator[Candidate]:
    is_member_HW = np.logical_or.reduce([mask_HW == class_index for class_index in class_indices]).view(np.uint8)
    x, y, column_count, row_count = cv2.boundingRect(is_member_HW)
    if row_count < min_height:
        return
    _, components_hw, statistics, _ = cv2.connectedComponentsWithStats(
        is_member_HW[y : y + row_count, x : x + column_count]
    )
    for component, (left, top, width, height, area) in enumerate(statistics.tolist()):
        if component and height >= min_height and area >= min_area:
            outline_hw = components_hw[top : top + height, left : left + width] == component
            yield Candidate(np.s_[y + top : y + top + height, x + left : x + left + width], outline_hw)
