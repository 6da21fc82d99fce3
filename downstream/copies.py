"""Detecting samples that repeat a real training image, whose effect on a score is only noise."""

import numpy as np

from scenemill.core.labels import LabelSet
from scenemill.core.perceptual_hash import MAX_DUPLICATE_DISTANCE, find_close_pairs
from scenemill.datasets import DatasetStatistics

_RELATIVE_TOLERANCE = 0.05
_ABSOLUTE_TOLERANCE = 3e-4
"""A fraction of the image. The tolerances allow for resizing, but not for an inserted object."""


def count_copies(batch: DatasetStatistics, real: DatasetStatistics, labels: LabelSet) -> int:
    """A copy has the perceptual hash and the class fractions of a real image."""
    batch_NC, real_MC = (
        dataset.count_pixels(labels) / np.prod(dataset.sizes, axis=1, keepdims=True) for dataset in (batch, real)
    )
    return sum(
        bool(np.isclose(batch_NC[index], real_MC[matches], _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE).all(axis=1).any())
        for index, matches in find_close_pairs(batch.image_hashes, real.image_hashes, MAX_DUPLICATE_DISTANCE)
    )
