"""The difference between two paired arms, and whether it is statistically significant."""

from typing import Literal

import numpy as np
import pydantic

from scenemill.core.schema import StrictModel

CONFIDENCE = 0.95
_MAX_DIFFERENCE = 100

Verdict = Literal["gain", "loss", "no clear gain"]


class Gain(StrictModel):
    """All values are in IoU percentage points."""

    mean: float
    interval: tuple[float, float] | None
    """In a score, Student's confidence interval of the paired differences; None for a single run."""
    run_range: float | None = pydantic.Field(alias="spread")
    """The maximum minus the minimum of the paired differences."""
    verdict: Verdict


def clip_interval(low: float, high: float) -> tuple[float, float]:
    return max(low, -_MAX_DIFFERENCE), min(high, _MAX_DIFFERENCE)


def measure_gain(treatment_R: np.ndarray, baseline_R: np.ndarray) -> Gain:
    """R counts runs, which are paired by index. A difference is significant if its interval excludes zero."""
    differences_R = treatment_R - baseline_R
    mean = float(differences_R.mean())
    run_count = len(differences_R)
    if run_count < 2:
        return Gain(mean=mean, interval=None, run_range=None, verdict="no clear gain")
    # Imported lazily: it is slow, and every job imports this module before validating its input.
    from scipy.special import stdtrit

    margin = float(stdtrit(run_count - 1, (1 + CONFIDENCE) / 2) * differences_R.std(ddof=1) / run_count**0.5)
    low, high = clip_interval(mean - margin, mean + margin)
    verdict: Verdict = "gain" if low > 0 else "loss" if high < 0 else "no clear gain"
    return Gain(mean=mean, interval=(low, high), run_range=float(np.ptp(differences_R)), verdict=verdict)
