import numpy as np
import pytest
from scipy import stats

from downstream.gain import measure_gain


@pytest.mark.parametrize("run_count", [2, 3, 10])
def test_interval_is_that_of_the_paired_t_test(run_count):
    treatment_R, baseline_R = np.random.default_rng(run_count).normal(60, 1, (2, run_count))
    expected_interval = tuple(stats.ttest_rel(treatment_R, baseline_R).confidence_interval())
    assert measure_gain(treatment_R, baseline_R).interval == pytest.approx(expected_interval)


def test_interval_is_clipped_to_possible_differences():
    assert measure_gain(np.array([60.0, 10]), np.array([10.0, 50])).interval == (-100, 100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("treatment", "baseline", "expected_verdict"),
    [
        ([59.1, 61, 62.9], [58, 60, 62], "gain"),
        ([57, 57.2, 57.1], [60, 60.3, 60.1], "loss"),
        ([61, 60, 62], [60, 60.3, 60.1], "no clear gain"),
        ([90], [10], "no clear gain"),
        ([0, 0, 0], [0, 0, 0], "no clear gain"),
    ],
)
def test_verdict_follows_the_paired_interval(treatment, baseline, expected_verdict):
    assert measure_gain(np.array(treatment), np.array(baseline)).verdict == expected_verdict
