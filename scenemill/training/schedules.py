"""The learning-rate schedule: linear warm-up, then cosine or linear decay."""

import math
from typing import Literal

WARMUP_FRACTION = 0.05
_INITIAL_FACTOR = 0.02


def compute_learning_rate_factor(
    progress: float,
    *,
    warmup_progress: float | None = None,
    decay: Literal["cosine", "linear"] = "cosine",
    decay_fraction: float = 1.0,
    final_factor: float = 0.0,
) -> float:
    """Return the multiplier of the peak learning rate: the minimum of 1, the warm-up ramp and the decay curve.

    `progress` is the completed fraction of training. `warmup_progress` is that of the warm-up, for callers that count
    it in steps; by default the warm-up spans `WARMUP_FRACTION` of training. The decay spans the last `decay_fraction`
    of training and ends at `final_factor`.
    """
    if warmup_progress is None:
        warmup_progress = _INITIAL_FACTOR + progress / WARMUP_FRACTION
    if decay == "linear":
        decay_factor = (1 - progress) / decay_fraction
    else:
        decay_progress = max(0.0, progress - (1 - decay_fraction)) / decay_fraction
        decay_factor = (1 + math.cos(math.pi * decay_progress)) / 2
    return min(1.0, warmup_progress, final_factor + decay_factor)
