"""The result of an improve job."""

import numpy as np
import pydantic

from downstream.gain import Gain
from downstream.report import ArmResult
from scenemill.core.schema import StrictModel
from workers.jobs.batch.kind import BatchResult


class WeakClass(StrictModel):
    name: str
    iou: float | None
    confused_with: str | None
    """The class that most of its wrong pixels were predicted as."""

    def format_summary(self) -> str:
        if self.iou is None:
            return f"{self.name} (not in these images)"
        confusion = f", mostly mistaken for {self.confused_with}" if self.confused_with else ""
        return f"{self.name} (IoU {self.iou:.0f}{confusion})"


def describe_weak_classes(result: ArmResult, class_names: list[str]) -> list[WeakClass]:
    """`result.iou` must be in the order of the label set."""
    names = list(result.iou)
    errors_CC = np.array(result.confusion) * (1 - np.eye(len(names)))
    return [
        WeakClass(
            name=names[index],
            iou=result.iou[names[index]],
            confused_with=names[errors_CC[index].argmax()] if errors_CC[index].any() else None,
        )
        for index in map(names.index, dict.fromkeys(class_names))
    ]


class Diagnosis(StrictModel):
    """The real-only baseline on the held-out part of the training data."""

    training_count: int = pydantic.Field(alias="trained_on")
    held_out_count: int = pydantic.Field(alias="held_out")
    miou: float
    weak_classes: list[WeakClass] = pydantic.Field(alias="weak")


class RemedyResult(StrictModel):
    count: int = 0
    """Its samples in the batch."""
    held_out_gain: Gain | None = None
    """The remedy was chosen by this gain, so it is optimistic."""
    val_gain: Gain | None = None
    skip_reason: str | None = pydantic.Field(None, alias="skipped")


class ImproveResult(BatchResult):
    diagnosis: Diagnosis
    remedies: dict[str, RemedyResult]
    advice: str
    """Which real images to collect next."""
