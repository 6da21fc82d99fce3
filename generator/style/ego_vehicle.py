"""The ego vehicle's own parts, such as the bonnet, dashboard and mirror: found in real masks, and drawn on layouts."""

from dataclasses import replace

import cv2
import numpy as np

from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.size import Size
from scenemill.core.source_classes import GROUND, OBJECTS

STORED_MASK_SIZE = Size(32, 24)
_MIN_BOTTOM_COVERAGE = 0.5
_MAX_BONNET_HEIGHT = 0.42
"""A higher unlabelled area is a missing road label."""
_MIRROR_AREA_RANGE = (0.005, 0.15)
_MAX_MIRROR_BRIGHTNESS = 50
_MIN_MIRROR_SOLIDITY = 0.9
_MAX_HIDDEN_FRACTION = 0.5
"""Of any object, and of the rows that show ground."""
_SHIFT_FRACTIONS = (0, 0.06, 0.12, 0.2, 0.3)


def find_ego_vehicle(image_HW3: np.ndarray, mask_HW: np.ndarray) -> np.ndarray:
    """Return (H, W) booleans: a wide unlabelled band along the bottom, and dark unlabelled areas in the top corners."""
    height, width = mask_HW.shape
    is_unlabelled_HW = mask_HW == IGNORE
    # Annotators often leave the outermost pixels unlabelled, or label them with the adjacent class.
    margin = max(1, height // 100)
    band_heights_W = margin + np.logical_and.accumulate(is_unlabelled_HW[-1 - margin :: -1]).sum(axis=0)
    is_ego_HW = np.zeros_like(is_unlabelled_HW)
    has_band_W = band_heights_W > 2 * margin
    if has_band_W.mean() >= _MIN_BOTTOM_COVERAGE and np.median(band_heights_W) <= _MAX_BONNET_HEIGHT * height:
        # Unlabelled roadsides that adjoin the bonnet are not part of it.
        max_height = np.quantile(band_heights_W, 0.6) + 0.05 * height
        is_ego_HW = np.arange(height, 0, -1)[:, None] <= np.minimum(band_heights_W * has_band_W, max_height)
    _, components_HW = cv2.connectedComponents((is_unlabelled_HW & ~is_ego_HW).view(np.uint8), connectivity=4)
    for component in set(components_HW[margin, [margin, width - 1 - margin]].tolist()) - {0}:
        is_inside_HW = components_HW == component
        min_area, max_area = _MIRROR_AREA_RANGE
        if min_area < is_inside_HW.mean() < max_area and image_HW3[is_inside_HW].mean() < _MAX_MIRROR_BRIGHTNESS:
            hull_area = cv2.contourArea(cv2.convexHull(cv2.findNonZero(is_inside_HW.view(np.uint8))))
            if is_inside_HW.sum() >= _MIN_MIRROR_SOLIDITY * hull_area:
                is_ego_HW |= is_inside_HW
    return is_ego_HW & is_unlabelled_HW


def encode_ego_mask(is_ego_HW: np.ndarray) -> np.ndarray:
    return cv2.resize(is_ego_HW * np.uint8(255), STORED_MASK_SIZE, interpolation=cv2.INTER_AREA)


def draw_ego_vehicle(layout: Layout, stored_mask_HW: np.ndarray, labels: LabelSet) -> Layout:
    """Return `layout` with one more region, the last, which is unlabelled and may be empty.

    The ego vehicle is moved out of the frame as far as needed to hide at most half of any object and of the ground.
    """
    ego_region = len(layout.classes_R)
    layout = replace(
        layout,
        classes_R=np.append(layout.classes_R, np.uint8(IGNORE)),
        yaws_R=None if layout.yaws_R is None else np.append(layout.yaws_R, np.float32("nan")),
    )
    if not stored_mask_HW.any():
        return layout
    regions_HW = layout.regions_HW.copy()
    height = len(regions_HW)
    is_ego_HW = cv2.resize(stored_mask_HW, layout.size, interpolation=cv2.INTER_LINEAR) > 127
    is_object_R = labels.make_membership_table(OBJECTS)[layout.classes_R]
    areas_R = layout.runs.areas_R
    max_hidden_areas_R = np.where(is_object_R, _MAX_HIDDEN_FRACTION * areas_R, np.inf)
    is_ground_R = labels.make_membership_table(GROUND)[layout.classes_R]
    ground_row_count = is_ground_R.take(regions_HW[:, ::8]).any(axis=1).sum()
    # The bonnet is shifted down; so is the mirror in the vertically flipped views.
    for direction in (1, -1):
        rows = slice(height // 2, None) if direction == 1 else slice(height // 2 - 1, None, -1)
        part_HW, target_HW = is_ego_HW[rows], regions_HW[rows]
        for shift in (round(fraction * height) for fraction in _SHIFT_FRACTIONS):
            shifted_HW = part_HW[: len(part_HW) - shift]
            hidden_areas_R = np.bincount(target_HW[shift:][shifted_HW], minlength=ego_region + 1)
            covered_row_count = shifted_HW[:, layout.size.width // 2].sum() if direction == 1 else 0
            hides_ground = covered_row_count > _MAX_HIDDEN_FRACTION * ground_row_count
            if not hides_ground and (hidden_areas_R <= max_hidden_areas_R).all():
                target_HW[shift:][shifted_HW] = ego_region
                max_hidden_areas_R = max_hidden_areas_R - hidden_areas_R
                break
    markings_HW = None if layout.markings_HW is None else layout.markings_HW & (regions_HW != ego_region)
    return replace(layout, regions_HW=regions_HW, markings_HW=markings_HW)
