import pytest

from scenemill.training.schedules import compute_learning_rate_factor


@pytest.mark.parametrize(("progress", "expected"), [(0, 0.02), (0.025, 0.52), (1 / 3, 0.75), (0.5, 0.5), (1, 0)])
def test_default_schedule_is_linear_warmup_and_cosine_decay(progress, expected):
    assert compute_learning_rate_factor(progress) == pytest.approx(expected)


@pytest.mark.parametrize("decay", ["linear", "cosine"])
@pytest.mark.parametrize(
    ("progress", "warmup_progress", "expected"), [(0, 0.2, 0.2), (0.3, 6, 1), (0.75, 15, 0.6), (1, 20, 0.1)]
)
def test_decay_spans_the_last_fraction_and_ends_at_the_final_factor(decay, progress, warmup_progress, expected):
    factor = compute_learning_rate_factor(
        progress, warmup_progress=warmup_progress, decay=decay, decay_fraction=0.5, final_factor=0.1
    )
    assert factor == pytest.approx(expected)
