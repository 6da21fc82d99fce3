"""Comparing two sets of predictions on the same images with a paired block bootstrap.

Shapes: N images, C classes, S bootstrap resamples.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pydantic

from downstream.evaluation import ConfusionCounts, Predictions
from downstream.gain import CONFIDENCE, Gain, Verdict
from downstream.metrics import compute_class_ious, map_class_names
from downstream.report import ArmResult, ImageScore
from downstream.report_examples import ReportExample, select_worst_indices
from scenemill.core.images import read_image
from scenemill.core.schema import StrictModel
from scenemill.core.seeds import make_rng

_RESAMPLE_COUNT = 2000
_MIN_IMAGE_COUNT = 10


class Comparison(StrictModel):
    """`miou` and `iou` describe the predictions, with or without a baseline."""

    miou: float
    iou: dict[str, float | None]
    arms: dict[str, ArmResult]
    gain: Gain | None
    class_gains: dict[str, Gain | None] | None
    worst: list[ImageScore]
    """The images with the largest mIoU drop from the baseline, or with the lowest mIoU if there is no baseline."""
    dataset: str
    image_count: int = pydantic.Field(alias="photos")
    labels: str
    headline: str


@dataclass(frozen=True)
class _BootstrapIous:
    image_mious_N: np.ndarray
    resampled_ious_SC: np.ndarray

    @classmethod
    def from_counts(cls, counts: ConfusionCounts) -> "_BootstrapIous":
        """Every set of predictions gets the same resamples, so that their differences are paired."""
        counts_N2C = counts.counts_N2C
        sums_S2C = np.stack([counts_N2C[indices].sum(axis=0) for indices in sample_block_indices(len(counts_N2C))])
        image_ious_NC = 100 * np.ma.divide(counts_N2C[:, 0], counts_N2C[:, 1])
        resampled_ious_SC = 100 * np.ma.divide(sums_S2C[:, 0], sums_S2C[:, 1])
        return cls(image_ious_NC.mean(axis=1).filled(np.nan), resampled_ious_SC)


def sample_block_indices(image_count: int) -> Iterator[np.ndarray]:
    """Yield the resamples of a circular block bootstrap.

    Images are in name order, so consecutive ones are often frames of one drive. Resampling them independently would
    make the intervals too narrow.
    """
    block_length = math.isqrt(image_count)
    rng = make_rng("resampling")
    for _ in range(_RESAMPLE_COUNT):
        starts = rng.integers(image_count, size=(math.ceil(image_count / block_length), 1))
        yield (starts + np.arange(block_length)).ravel()[:image_count] % image_count


def compare_predictions(arms: dict[str, Predictions]) -> tuple[Comparison, list[ReportExample]]:
    """`arms` contains the baseline, if there is one, and then the predictions."""
    arm_names = list(arms)
    predictions = arms[arm_names[-1]]
    dataset = predictions.dataset
    class_names = predictions.labels.names
    counts = {name: arm.count_confusion() for name, arm in arms.items()}
    results = {name: _summarize_counts(counts[name], class_names) for name in arm_names}
    result = results[arm_names[-1]]
    ious = _BootstrapIous.from_counts(counts[arm_names[-1]])

    gain = class_gains = None
    headline = f"{result.miou:.1f} mIoU on {len(dataset)} photos."
    sort_keys_N = ious.image_mious_N
    if len(arms) > 1:
        baseline = results[arm_names[0]]
        baseline_ious = _BootstrapIous.from_counts(counts[arm_names[0]])
        sort_keys_N = ious.image_mious_N - baseline_ious.image_mious_N
        miou_differences_S = ious.resampled_ious_SC.mean(axis=1) - baseline_ious.resampled_ious_SC.mean(axis=1)
        gain = _compute_bootstrap_gain(result.miou, baseline.miou, miou_differences_S, len(dataset))
        assert gain
        differences_SC = ious.resampled_ious_SC - baseline_ious.resampled_ious_SC
        class_gains = {
            name: _compute_bootstrap_gain(result.iou[name], baseline.iou[name], differences_S, len(dataset))
            for name, differences_S in zip(class_names, differences_SC.T, strict=True)
        }
        headline = _format_headline(gain, baseline.miou, result.miou)

    worst_indices = select_worst_indices(sort_keys_N)
    comparison = Comparison(
        miou=result.miou,
        iou=result.iou,
        arms=results,
        gain=gain,
        class_gains=class_gains,
        worst=[ImageScore(name=dataset.get_name(index), miou=ious.image_mious_N[index]) for index in worst_indices],
        dataset=dataset.title,
        image_count=len(dataset),
        labels=predictions.labels.name,
        headline=headline,
    )
    examples = [
        ReportExample(
            read_image(dataset.pairs[index].image),
            predictions.read_masks(index)[0],
            {name: arm.read_masks(index)[1] for name, arm in arms.items()},
        )
        for index in worst_indices
    ]
    return comparison, examples


def _summarize_counts(counts: ConfusionCounts, class_names: list[str]) -> ArmResult:
    ious_C = compute_class_ious(counts.confusion_CC)
    miou = np.nanmean(ious_C)
    return ArmResult(
        miou=miou,
        repeats=[miou],
        iou=map_class_names(class_names, ious_C),
        confusion=counts.confusion_CC[:, :-1].tolist(),
    )


def _compute_bootstrap_gain(
    iou: float | None, baseline_iou: float | None, differences_S: np.ndarray, image_count: int
) -> Gain | None:
    if iou is None or baseline_iou is None:
        return None
    if image_count < _MIN_IMAGE_COUNT:
        return Gain(mean=iou - baseline_iou, interval=None, run_range=None, verdict="no clear gain")
    low, high = np.quantile(np.ma.compressed(differences_S), ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2))
    verdict: Verdict = "gain" if low > 0 else "loss" if high < 0 else "no clear gain"
    return Gain(mean=iou - baseline_iou, interval=(low, high), run_range=None, verdict=verdict)


def _format_headline(gain: Gain, baseline_miou: float, miou: float) -> str:
    uncertainty = f"fewer than {_MIN_IMAGE_COUNT} photos give no interval"
    if gain.interval:
        low, high = gain.interval
        uncertainty = f"{CONFIDENCE:.0%} interval over the photos {low:+.1f} to {high:+.1f}"
    return (
        f"{gain.verdict.capitalize()}: mIoU goes from the baseline's {baseline_miou:.1f} to {miou:.1f} "
        f"({gain.mean:+.1f}; {uncertainty}). The interval leaves out the randomness of training."
    )
