"""Measuring and resizing region maps: (H, W) integer arrays with one value per object or background segment.

Shapes: R regions, K runs of equal pixels within a row, h and w of a region's window.
"""

from functools import cached_property

import cv2
import numpy as np

from scenemill.core.images import resize_mask
from scenemill.core.size import Size

MIN_OBJECT_HEIGHT = 10
MIN_OBJECT_PIXELS = 20
"""A smaller person or vehicle keeps its class in semantic masks, but has no instance or box and is not counted."""
_WINDOW_MARGIN = 3
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


class RegionRuns:
    """A run-length encoded region map. It has about 30 times fewer runs than pixels, so statistics are cheap."""

    def __init__(self, regions_HW: np.ndarray, region_count: int = 0) -> None:
        """`areas_R` and `boxes_R4` have at least `region_count` rows."""
        self._shape = height, width = regions_HW.shape
        is_start_HW = np.ones((height, width), bool)
        np.not_equal(regions_HW[:, 1:], regions_HW[:, :-1], out=is_start_HW[:, 1:])
        self.starts_K = starts_K = np.flatnonzero(is_start_HW)
        self.lengths_K = np.append(starts_K[1:], height * width) - starts_K
        self.regions_K = regions_HW.take(starts_K).astype(np.intp)
        self.areas_R = np.bincount(self.regions_K, self.lengths_K, region_count).astype(np.int64)

    @cached_property
    def boxes_R4(self) -> np.ndarray:
        """Left, top, and exclusive right and bottom. An empty region has a negative extent."""
        rows_K, columns_K = np.divmod(self.starts_K, self._shape[1])
        corners_4R = np.zeros((4, len(self.areas_R)), np.int64)
        corners_4R[:2] = max(self._shape)
        np.minimum.at(corners_4R[0], self.regions_K, columns_K)
        np.minimum.at(corners_4R[1], self.regions_K, rows_K)
        np.maximum.at(corners_4R[2], self.regions_K, columns_K + self.lengths_K)
        np.maximum.at(corners_4R[3], self.regions_K, rows_K + 1)
        return corners_4R.T

    @property
    def meets_min_object_size_R(self) -> np.ndarray:
        return meets_min_object_size(self.areas_R, self.boxes_R4[:, 3] - self.boxes_R4[:, 1])

    def group_values(self, values_HW: np.ndarray) -> list[np.ndarray]:
        """Return a flat copy of each region's values."""
        order_K = np.argsort(self.regions_K)
        lengths_K = self.lengths_K[order_K]
        offsets_K = self.starts_K[order_K] - (np.cumsum(lengths_K) - lengths_K)
        pixel_indices = offsets_K.repeat(lengths_K) + np.arange(values_HW.size)
        return np.split(values_HW.take(pixel_indices), np.cumsum(self.areas_R[:-1]))

    def map_regions(self, values_R: np.ndarray) -> np.ndarray:
        """Return `values_R[regions_HW]`."""
        return values_R[self.regions_K].repeat(self.lengths_K).reshape(self._shape)


def meets_min_object_size(areas: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return (areas >= MIN_OBJECT_PIXELS) & (heights >= MIN_OBJECT_HEIGHT)


def resize_regions(regions_HW: np.ndarray, size: Size) -> np.ndarray:
    """Resize a region map. Enlarged outlines are interpolated, because replicated pixels would form staircases."""
    resized_HW = resize_mask(regions_HW, size)
    source_size = Size.from_array(regions_HW)
    if size.width <= source_size.width or size.height <= source_size.height:
        return resized_HW
    runs = RegionRuns(regions_HW)
    regions = np.flatnonzero(runs.areas_R)
    scale_2 = np.divide(size, source_size)
    windows_R4 = (runs.boxes_R4[regions] + np.repeat([-_WINDOW_MARGIN, _WINDOW_MARGIN], 2)).clip(0, source_size * 2)
    targets_R4 = (windows_R4 * np.tile(scale_2, 2)).round().astype(int)
    best_scores_HW = np.zeros(resized_HW.shape, np.uint8)
    for region, window_4, target_4 in zip(regions.tolist(), windows_R4, targets_R4, strict=True):
        left, top, right, bottom = window_4
        x_offset, y_offset = (target_4[:2] + 0.5) / scale_2 - 0.5 - window_4[:2]
        scores_hw = cv2.warpAffine(
            _smooth_membership(regions_HW[top:bottom, left:right] == region),
            np.array([[1 / scale_2[0], 0, x_offset], [0, 1 / scale_2[1], y_offset]]),
            (target_4[2:] - target_4[:2]).tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        target = np.s_[target_4[1] : target_4[3], target_4[0] : target_4[2]]
        np.copyto(resized_HW[target], region, where=scores_hw > best_scores_HW[target])
        np.maximum(best_scores_HW[target], scores_hw, out=best_scores_HW[target])
    return resized_HW


def _smooth_membership(is_inside_hw: np.ndarray) -> np.ndarray:
    """Return uint8 scores that exceed 127 exactly inside the region, blurred wherever the blur preserves that."""
    sharp_hw = is_inside_hw * np.uint8(255)
    blurred_hw = cv2.GaussianBlur(sharp_hw, (5, 5), 0, borderType=cv2.BORDER_REPLICATE)
    # A blur would erase thin structures, such as poles, and round corners.
    is_detail_hw = cv2.dilate(((blurred_hw > 127) != is_inside_hw).view(np.uint8), _NEIGHBORHOOD)
    return cv2.copyTo(sharp_hw, is_detail_hw, blurred_hw)
