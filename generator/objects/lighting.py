"""The light in an image and at a spot on its ground, and relighting between two. Values are logarithms of RGB."""

import cv2
import numpy as np

from generator.blending import Box
from generator.style.appearance import BLACK_LEVEL

_ILLUMINATION_WEIGHT = 0.55
_GROUND_WEIGHT = 0.35
"""The ground shows sun and shade, but also its own material. The weights sum to less than 1, as both are noisy."""
_MAX_LOG_TINT = 0.1


def measure_illumination(image_HW3: np.ndarray) -> np.ndarray:
    """Return the (3,) mean of the street, which excludes the sky and the ego vehicle."""
    height = len(image_HW3)
    street_pixels = image_HW3[round(0.35 * height) : round(0.8 * height) : 4, ::4].astype(np.float32)
    return np.log(street_pixels + BLACK_LEVEL).mean(axis=(0, 1))


def measure_ground(image_HW3: np.ndarray, mask_HW: np.ndarray, is_ground: np.ndarray, box: Box) -> np.ndarray:
    """Return the (3,) mean of the ground in front of `box` and beside its base. `is_ground` is by class index."""
    rows, columns = box
    margin = 2 + (rows.stop - rows.start) // 3
    window = np.s_[rows.stop - 2 : rows.stop + margin, max(0, columns.start - margin) : columns.stop + margin]
    return np.log(np.add(cv2.mean(image_HW3[window], is_ground[mask_HW[window]].view(np.uint8))[:3], BLACK_LEVEL))


def compute_relighting_gains(illumination_change_3: np.ndarray, ground_change_3: np.ndarray) -> np.ndarray:
    log_gains_3 = _ILLUMINATION_WEIGHT * illumination_change_3 + _GROUND_WEIGHT * ground_change_3
    log_gain = log_gains_3.mean()
    return np.exp(log_gain + (log_gains_3 - log_gain).clip(-_MAX_LOG_TINT, _MAX_LOG_TINT))
