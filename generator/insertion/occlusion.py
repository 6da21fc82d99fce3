"""Occlusion estimation from a semantic mask: a region that touches the ground lower in the image is nearer.

Shapes: H and W of the frame, h and w of the inserted object's box, P connected components.
"""

import cv2
import numpy as np

from generator.blending import Box
from scenemill.core.labels import LabelSet
from scenemill.core.source_classes import GROUND, OBJECTS

_MIN_RELATIVE_CLEARANCE = 0.08
"""As a fraction of the distance. Objects whose ground points are closer than this would intersect."""


class OcclusionEstimator:
    def __init__(self, mask_HW: np.ndarray, labels: LabelSet) -> None:
        self._mask_HW = mask_HW
        self._is_object = labels.make_membership_table(OBJECTS)
        self._is_structure = ~(self._is_object | labels.make_membership_table(GROUND | {"sky"}))

    def find_occluders(self, box: Box, horizon: float, relative_length: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return (h, w) masks of the pixels that are certainly, and possibly, nearer than an object filling `box`.

        `relative_length` is the object's extent in depth, as a fraction of the distance of its far end.
        """
        rows, columns = box
        height = rows.stop - rows.start
        classes_Hw = self._mask_HW[rows.start :, columns]
        is_object_hw = self._is_object[classes_Hw[:height]]
        is_structure_Hw = self._is_structure[classes_Hw]
        clearance_hw = is_object_hw * _MIN_RELATIVE_CLEARANCE * (rows.stop - horizon)
        # Bounds on each pixel's ground row, relative to the bottom of the box: at least the end of its class's
        # vertical run, and at most the end of the adjacent runs.
        min_offsets_hw = find_run_ends(classes_Hw)[:height] - height
        bottoms_hw = self._find_component_bottoms(box)
        # An object that ends above the horizon is suspended from something that the mask does not show.
        max_offsets_hw = np.where(bottoms_hw < horizon, np.inf, bottoms_hw - rows.stop)
        max_offsets_hw = np.where(is_object_hw, max_offsets_hw, find_run_ends(is_structure_Hw)[:height] - height)
        is_upright_hw = is_object_hw | is_structure_Hw[:height]
        is_nearer_hw = is_upright_hw & (min_offsets_hw > clearance_hw)
        far_clearance_hw = clearance_hw * max(1, relative_length / _MIN_RELATIVE_CLEARANCE)
        return is_nearer_hw, is_upright_hw & ~is_nearer_hw & (max_offsets_hw >= -far_clearance_hw)

    def _find_component_bottoms(self, box: Box) -> np.ndarray:
        """Return the (h, w) bottom row of each pixel's connected objects, as mirrors, arms and signs overhang."""
        rows, columns = box
        height = rows.stop - rows.start
        margin = height // 2
        left = max(0, columns.start - margin)
        is_object_Hw = self._is_object[self._mask_HW[rows.start :, left : columns.stop + margin]]
        run_ends_hw = (is_object_Hw * (rows.start + find_run_ends(is_object_Hw)))[:height]
        _, components_hw = cv2.connectedComponents((run_ends_hw > 0).view(np.uint8))
        bottoms_P = np.zeros(components_hw.max() + 1, int)
        np.maximum.at(bottoms_P, components_hw, run_ends_hw)
        return bottoms_P[components_hw[:, columns.start - left : columns.stop - left]]


def find_run_ends(values_Hw: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the exclusive end row of its vertical run of equal values."""
    ends_Hw = np.full(values_Hw.shape, len(values_Hw))
    np.copyto(ends_Hw[:-1], np.arange(1, len(values_Hw))[:, None], where=values_Hw[:-1] != values_Hw[1:])
    return np.minimum.accumulate(ends_Hw[::-1])[::-1]
