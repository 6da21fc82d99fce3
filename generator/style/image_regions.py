"""The layout of a labelled real image and the colours of its regions: the generator's training input."""

import cv2
import numpy as np

from scenemill.core.labels import IGNORE
from scenemill.core.layout import Layout
from scenemill.core.region_maps import RegionRuns

MIN_REGION_PIXELS = 24


def extract_layout(mask_HW: np.ndarray) -> Layout:
    """Every connected component is a region, except that the small components of a class form one region together."""
    return find_connected_regions(fill_unlabelled_seams(mask_HW), MIN_REGION_PIXELS, label_small_components=True)


def find_connected_regions(mask_HW: np.ndarray, min_pixels: int, label_small_components: bool = False) -> Layout:
    """A class's components below `min_pixels` form one region, which is unlabelled unless `label_small_components`."""
    # A run lies within one component, so only its first pixel is looked up.
    runs = RegionRuns(mask_HW)
    regions_K = np.zeros(len(runs.starts_K), np.uint16)
    classes: list[int] = []
    for class_index in np.flatnonzero(runs.areas_R).tolist():
        _, components_HW = cv2.connectedComponents((mask_HW == class_index).view(np.uint8))
        run_indices = np.flatnonzero(runs.regions_K == class_index)
        components = components_HW.take(runs.starts_K[run_indices]) - 1
        is_large = np.bincount(components, runs.lengths_K[run_indices]) >= min_pixels
        regions_K[run_indices] = (len(classes) + np.cumsum(is_large) * is_large)[components]
        classes += [class_index if label_small_components else IGNORE] + [class_index] * is_large.sum()
    return Layout(regions_K.repeat(runs.lengths_K).reshape(mask_HW.shape), np.array(classes, np.uint8))


def compute_region_colors(image_HW3: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the (R, 3) mean colours and (R,) areas of the regions."""
    regions = layout.regions_HW.ravel().astype(np.intp)
    region_count = len(layout.classes_R)
    areas_R = np.bincount(regions, minlength=region_count)
    channel_sums = [np.bincount(regions, channel.ravel(), region_count) for channel in cv2.split(image_HW3)]
    return np.stack(channel_sums, axis=1) / np.maximum(areas_R, 1)[:, None], areas_R


def fill_from_nearest(values_HW: np.ndarray, is_valid_HW: np.ndarray) -> np.ndarray:
    """Give every pixel the value of the nearest valid pixel."""
    return values_HW[is_valid_HW].take(find_nearest_pixels(is_valid_HW))


def find_nearest_pixels(is_valid_HW: np.ndarray) -> np.ndarray:
    """Return every pixel's nearest valid pixel, as an index into the valid pixels in row-major order."""
    is_invalid_HW = (~is_valid_HW).view(np.uint8)
    return cv2.distanceTransformWithLabels(is_invalid_HW, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1] - 1


def fill_unlabelled_seams(mask_HW: np.ndarray) -> np.ndarray:
    """Annotators leave thin gaps along edges. Simulated layouts have none, so the generator must not rely on them."""
    unlabelled_HW = (mask_HW == IGNORE).view(np.uint8)
    seams_HW = unlabelled_HW - cv2.morphologyEx(unlabelled_HW, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    return fill_from_nearest(mask_HW, seams_HW == 0) if seams_HW.any() else mask_HW
