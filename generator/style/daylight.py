"""The conditions `day` and `night`, estimated from pixels for datasets that have no such attribute."""

import numpy as np

from scenemill.datasets import LabelledImages
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.runtime.progress import track_progress

DAYLIGHT_KEYWORD = "daylight"
_BRIGHTNESS_QUANTILE = 0.85
"""By day, this much of the upper half includes sky or a lit facade. At night, lamps cover less than the rest."""
_MAX_NIGHT_BRIGHTNESS = 60


def classify_daylight(images: LabelledImages) -> list[str | None]:
    def classify_image(index: int) -> str:
        image_HW3, _ = images.read_sample(index)
        # Street lamps are warm, so the blue channel separates them from daylight best.
        brightness = np.quantile(image_HW3[: len(image_HW3) // 2 : 4, ::4, 2], _BRIGHTNESS_QUANTILE)
        return "night" if brightness <= _MAX_NIGHT_BRIGHTNESS else "day"

    conditions = map_with_prefetch(classify_image, range(len(images)), 2 * THREAD_COUNT)
    return list(track_progress(conditions, "Classifying daylight", len(images), transient=True))
