"""The example images that a report displays."""

from dataclasses import dataclass

import numpy as np

WORST_IMAGE_COUNT = 6


@dataclass(frozen=True)
class ReportExample:
    image_HW3: np.ndarray
    truth_HW: np.ndarray
    predictions: dict[str, np.ndarray]
    """Predicted masks by arm."""


def select_worst_indices(scores_N: np.ndarray) -> list[int]:
    """Return the indices of the lowest scores in ascending order, excluding NaN."""
    return [index for index in np.argsort(scores_N)[:WORST_IMAGE_COUNT].tolist() if not np.isnan(scores_N[index])]
