"""The training settings of the segmenters behind a score. Scores are comparable only if these are equal."""

import math
from typing import Annotated, Any

import numpy as np
import pydantic

from scenemill.core.schema import StrictModel, make_optional_field
from scenemill.core.size import MAX_SIDE, MIN_SIDE, Size, SizeField

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]

MAX_FINETUNE_CROPS_PER_IMAGE = 20
_FINETUNE_RANGE = 0.02, 0.4
_GENERATED_RANGE = 0.5, 0.75
"""The default fractions for very few and for many real images."""


class SegmenterTrainingConfig(StrictModel):
    """The defaults are the `standard` preset, apart from `BALANCING_DEFAULTS`."""

    model: Annotated[str, pydantic.StringConstraints(to_lower=True, max_length=100)] = "drn-a-18"
    width: int = pydantic.Field(256, ge=MIN_SIDE, le=MAX_SIDE)
    """Both real and generated images are resized to this width."""
    crop: SizeField = Size(128, 128)
    batch_size: int = pydantic.Field(8, alias="minibatch", ge=2, le=1024)
    steps: int = pydantic.Field(1500, ge=1, le=100_000_000)
    epochs: int | None = pydantic.Field(None, ge=1, le=100_000)
    """If set, every arm trains for the number of steps in this many epochs over the larger training set."""
    run_count: int = pydantic.Field(3, alias="repeats", ge=1, le=100)
    learning_rate: float = pydantic.Field(4e-3, gt=0, le=1)
    weight_decay: Fraction = 0.01
    scale_jitter: float = pydantic.Field(1.4, ge=1, le=4)
    """Images are scaled up or down by at most this factor."""
    color_jitter: Fraction = 0.3
    generated_fraction: float = pydantic.Field(_GENERATED_RANGE[1], alias="generated_share", gt=0, le=1)
    """The fraction of generated images in the real-plus-generated arm, before its real-only fine-tuning."""
    real_finetune_fraction: float = pydantic.Field(_FINETUNE_RANGE[1], alias="real_only_end", ge=0, lt=1)
    """The final, real-only fraction of that arm's steps. It restores the real class frequencies."""
    class_weight_exponent: Fraction | None = make_optional_field(alias="class_weights")
    """The loss weights a class by its inverse pixel frequency to this power. 0 and None give equal weights."""
    class_crop_fraction: Fraction | None = make_optional_field(alias="class_crops")
    """The fraction of crops that are positioned on a uniformly drawn class. None is 0."""
    pseudo_fraction: Fraction | None = make_optional_field(alias="pseudo_share")
    """The fraction of pseudo-labelled crops among those that are not generated."""

    def compute_step_count(self, image_count: int) -> int:
        return self.epochs * math.ceil(image_count / self.batch_size) if self.epochs else self.steps

    def compute_mixing_defaults(self, real_image_count: int) -> dict[str, float]:
        """Few real images get a short fine-tuning, because a long one overfits them, and more crops before it."""
        crop_count = self.compute_step_count(real_image_count) * self.batch_size
        max_fraction = MAX_FINETUNE_CROPS_PER_IMAGE * real_image_count / crop_count
        return {
            "generated_fraction": round(float(np.interp(max_fraction, _FINETUNE_RANGE, _GENERATED_RANGE)), 2),
            "real_finetune_fraction": round(float(np.clip(max_fraction, *_FINETUNE_RANGE)), 2),
        }


BALANCING_DEFAULTS = {"class_weight_exponent": 0.33, "class_crop_fraction": 0.33}
"""Every new score gets these. They are not field defaults, because the reports of release 0.4.0 had no balancing."""
CAPTURABLE_MODELS = frozenset({"drn-a-18", "drn-c-26", "drn-d-22", "fpn-14"})
"""They train as a CUDA graph. A third-party network may synchronise in its forward pass, which a capture forbids."""
DEFAULT_PSEUDO_FRACTION = 0.5
FINETUNING_LEARNING_RATE = 4e-4
CUDA_PRESET = "full"
"""The default on CUDA. Its `width` defaults to that of the real images."""

PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"width": 192, "steps": 300, "repeats": 1, "realism": 50},
    "standard": {},
    CUDA_PRESET: {"crop": "384x256", "minibatch": 16, "steps": 10_000},
    "paper": {"model": "drn-c-26", "width": 512, "crop": "512x256", "epochs": 200, "repeats": 1},
}
"""Overrides of the defaults, by the keys of a recipe's `score` section."""
PRESET_LABELS = {"paper": "paper8"}
