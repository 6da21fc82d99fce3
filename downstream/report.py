"""The schema of report.json, the result of a score."""

from collections.abc import Mapping
from typing import Literal

import pydantic

from downstream.gain import CONFIDENCE, Gain
from scenemill.config.segmenter_training import SegmenterTrainingConfig
from scenemill.core.schema import StrictModel, make_optional_field

Arm = Literal["generated", "real", "real+pseudo", "real+generated"]

CONVERGENCE_TOLERANCE = 1.0
"""In mIoU points."""


def list_arms(has_real: bool, has_unlabelled: bool) -> list[Arm]:
    if not has_real:
        return ["generated"]
    return (
        ["generated", "real", "real+pseudo", "real+generated"]
        if has_unlabelled
        else ["generated", "real", "real+generated"]
    )


class ArmResult(StrictModel):
    miou: float
    """In percent; the mean of `repeats`."""
    repeats: list[float]
    """The mIoU of each run."""
    iou: dict[str, float | None]
    confusion: list[list[int]]
    """Pixel counts summed over all runs. Rows are true classes and columns are predicted classes."""


def select_baseline_arm(arms: Mapping[Arm, ArmResult]) -> Arm:
    """The stronger arm without the batch. A gain over the weaker one could come from diluting bad pseudo-labels."""
    return "real+pseudo" if "real+pseudo" in arms and arms["real+pseudo"].miou >= arms["real"].miou else "real"


class Convergence(StrictModel):
    """Compares the baseline's averaged weights after half of its steps with its final ones."""

    halfway_miou: float
    improvement: float
    """The mIoU points that the second half of the steps added."""
    converged: bool

    def describe_state(self) -> str:
        evidence = f"the second half of its steps changed its mIoU by {self.improvement:+.1f}"
        if self.converged:
            return f"The baseline has converged: {evidence}."
        return (
            f"The baseline has not converged: {evidence}, "
            "so it is limited by steps and may not show what more data gives; raise `steps`."
        )


class ImageSetSummary(StrictModel):
    title: str
    count: int
    digest: str


class ScoredBatch(StrictModel):
    id: str
    count: int
    style: str
    licence: str


class ImageScore(StrictModel):
    name: str
    miou: float


class SecondaryResult(StrictModel):
    """The same segmenters, evaluated on the secondary validation set."""

    val: ImageSetSummary
    arms: dict[Arm, ArmResult]
    gain: Gain | None


class FeatureDistances(StrictModel):
    fid: float
    kid: float


class ImageMetrics(StrictModel):
    """Distances to the validation images. They are comparable only for equal `weights` and `count`."""

    weights: str
    count: int
    """The number of images in each set."""
    generated: FeatureDistances
    real_baseline: FeatureDistances = pydantic.Field(alias="floor")
    real_baseline_images: str = pydantic.Field(alias="floor_photos")
    """Describes the real images that `real_baseline` was measured on."""


class Report(StrictModel):
    version: Literal[1] = 1
    kind: Literal["real", "self-check"]
    """A self-check is evaluated on generated frames, and does not measure performance on real images."""
    arms: dict[Arm, ArmResult]
    gain: Gain | None
    """`real+generated` minus the arm that `select_baseline_arm` returns."""
    class_gains: dict[str, Gain | None] | None
    focus: list[str]
    focus_gain: Gain | None
    """The gain over the focus classes that are present in the validation set."""
    secondary: SecondaryResult | None = pydantic.Field(alias="also")
    image_metrics: ImageMetrics | None = pydantic.Field(None, alias="realism")
    worst: list[ImageScore]
    batches: list[ScoredBatch]
    baseline_batches: list[ScoredBatch] = pydantic.Field(alias="on_top_of")
    """Included in the training data of every arm but `generated`."""
    train: ImageSetSummary | None
    unlabelled: ImageSetSummary | None = make_optional_field()
    """Pseudo-labelled, and included in the training data of `real+pseudo` and `real+generated`."""
    convergence: Convergence | None = make_optional_field()
    copied_count: int | None = make_optional_field(alias="copied")
    """The number of the batches' samples that repeat a real training image with its labels."""
    val: ImageSetSummary
    labels: str
    training_config: SegmenterTrainingConfig = pydantic.Field(alias="protocol")
    steps: int
    protocol_id: str
    """Scores with the same id are comparable."""
    initial_weights: str | None = make_optional_field(alias="start")
    """The file name and digest of the user's weights, if the arms were initialized from them."""
    seed: int
    compute: str

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def headline(self) -> str:
        generated_score = f"{self.arms['generated'].miou:.1f} mIoU"
        if self.kind == "self-check":
            return f"Self-check: {generated_score} on held-out generated frames. This is not a real-world score."
        if self.gain is None:
            return (
                f"Generated images alone reach {generated_score} on real photos. "
                "Measuring a gain needs real training photos."
            )
        uncertainty = "one repeat cannot tell this from chance"
        if self.gain.interval:
            low, high = self.gain.interval
            uncertainty = (
                f"{CONFIDENCE:.0%} interval {low:+.1f} to {high:+.1f}; repeats spread over {self.gain.run_range:.1f}"
            )
        baseline_clause = ""
        if self.baseline_batches:
            baseline_clause = f" to {sum(batch.count for batch in self.baseline_batches)} earlier ones"
        baseline_arm = select_baseline_arm(self.arms)
        pseudo_clause = " with pseudo-labels" if baseline_arm == "real+pseudo" else ""
        sentences = [
            f"{self.gain.verdict.capitalize()}: adding the generated images{baseline_clause} takes mIoU on real photos "
            f"from {self.arms[baseline_arm].miou:.1f}{pseudo_clause} to {self.arms['real+generated'].miou:.1f} "
            f"({self.gain.mean:+.1f}; {uncertainty}). Alone they reach {generated_score}."
        ]
        if self.copied_count:
            sentences.append(f"{self.copied_count} of them are copies of the training photos.")
        if self.convergence and not self.convergence.converged:
            sentences.append(self.convergence.describe_state())
        return " ".join(sentences)
