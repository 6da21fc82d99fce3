"""Estimating a camera from the cars in its masks.

On a flat road, a car's base lies below the horizon by its apparent height times camera height / car height.
Lengths are in half-widths of the frame, with y downwards from its centre.
"""

from collections.abc import Sequence

import numpy as np

from generator.style.image_analysis import ImageMeasurements
from scenemill.core.camera import CameraRanges
from scenemill.core.labels import LabelSet

_CAR_HEIGHT_M = 1.55
_MIN_IMAGE_COUNT = 20
_MIN_APPARENT_HEIGHT = 0.03
_MIN_FILL_FRACTION = 0.68
_MIN_HEIGHT_RATIO = 1.6
_SIZE_QUANTILE = 0.75
_DISTANCE_AT_QUANTILE_M = 17.0
"""Masks cannot tell a long lens from close traffic. This is the distance of the cars in simulated streets."""
_FOV_LIMITS = (45, 100)
_FOV_SPREAD = 6
_HEIGHT_LIMITS_M = (0.9, 3.0)
_HEIGHT_SPREAD_M = 0.15
_HORIZON_QUANTILES = (0.07, 0.93)


def estimate_camera(measurements: Sequence[ImageMeasurements], labels: LabelSet) -> CameraRanges | None:
    """Return None if too few images show whole cars at different distances."""
    cars = [cars_M2 for image in measurements if len(cars_M2 := _list_cars(image, labels.get_class_index("car")))]
    slopes = []
    for cars_M2 in cars:
        (near_height, near_base), (far_height, far_base) = cars_M2[[cars_M2[:, 0].argmax(), cars_M2[:, 0].argmin()]]
        if near_height >= _MIN_HEIGHT_RATIO * far_height:
            slopes.append((near_base - far_base) / (near_height - far_height))
    if len(slopes) < _MIN_IMAGE_COUNT:
        return None
    height = np.clip(np.median(slopes) * _CAR_HEIGHT_M, *_HEIGHT_LIMITS_M)
    horizons = []
    for cars_M2 in cars:
        drops_M = cars_M2[:, 0] * height / _CAR_HEIGHT_M
        horizons_M = cars_M2[:, 1] - drops_M
        horizons.append(np.median(horizons_M))
    focal_length = np.quantile(np.vstack(cars)[:, 0], _SIZE_QUANTILE) * _DISTANCE_AT_QUANTILE_M / _CAR_HEIGHT_M
    fov = np.clip(2 * np.degrees(np.arctan(1 / focal_length)), *_FOV_LIMITS)
    pitches = np.degrees(np.arctan(np.quantile(horizons, _HORIZON_QUANTILES) * np.tan(np.radians(fov / 2))))
    ranges = {
        "height": (height - _HEIGHT_SPREAD_M, height + _HEIGHT_SPREAD_M),
        "pitch": pitches.clip(-45, 45),
        "fov": (fov - _FOV_SPREAD, fov + _FOV_SPREAD),
    }
    return CameraRanges.model_validate({name: np.round(bounds, 2).tolist() for name, bounds in ranges.items()})


def _list_cars(image: ImageMeasurements, class_index: int) -> np.ndarray:
    """Return the (M, 2) apparent heights and base positions of the cars that seem unoccluded."""
    x_R, y_R, half_widths_R, half_heights_R = image.appearance.boxes_R4.astype(np.float64).T
    is_whole_R = (
        (image.appearance.classes_R == class_index)
        & (2 * half_heights_R >= _MIN_APPARENT_HEIGHT)
        & (image.geometry_RF[:, 3] >= _MIN_FILL_FRACTION)
        & (half_widths_R > half_heights_R)
        & (np.abs(x_R) + half_widths_R < 0.98)
    )
    return np.column_stack([2 * half_heights_R, y_R + half_heights_R])[is_whole_R]
