"""A recipe's `score` and `gate` sections."""

from typing import Annotated, Any, Literal, Self

import pydantic

from scenemill.config.segmenter_training import (
    BALANCING_DEFAULTS,
    CUDA_PRESET,
    DEFAULT_PSEUDO_FRACTION,
    FINETUNING_LEARNING_RATE,
    PRESETS,
    SegmenterTrainingConfig,
)
from scenemill.core.fields import (
    BatchReferences,
    Text,
)
from scenemill.core.schema import StrictModel, make_choice_validator, make_optional_field, parse_choice
from scenemill.core.size import MAX_SIDE, MIN_SIDE
from scenemill.errors import InputError

GateClasses = Literal["all", "focus"]
_SCORE_KEY_DEPENDENCIES = {
    "train": "val",
    "unlabelled": "train",
    "also": "val",
    "on_top_of": "train",
    "on_accepted": "train",
}


class ScoreConfig(SegmenterTrainingConfig):
    """A training preset, overrides of its settings, and the real datasets to use."""

    preset: str = "standard"
    """If it is not set explicitly, a CUDA device uses CUDA_PRESET."""
    val: Text | None = None
    """If it is unset, a recipe runs a self-check on generated frames."""
    train: Text | None = None
    unlabelled: Text | None = make_optional_field()
    """Real images to pseudo-label. They add the arm `real+pseudo`, which the batch must then beat."""
    secondary_val: Text | None = pydantic.Field(None, alias="also")
    """A second real validation set. It is reported, but the gate ignores it."""
    baseline_batches: BatchReferences = pydantic.Field([], alias="on_top_of")
    """Batches that are added to the training set of both arms, with and without the new batch."""
    include_accepted: bool = pydantic.Field(False, alias="on_accepted")
    """In a schedule, add the batches that it has accepted so far to `baseline_batches`."""
    weights: Text | None = None
    """A safetensors file that initialises every arm, instead of ImageNet weights."""
    save: bool = False
    """Save a trained segmenter beside the report."""
    fid_sample_count: int = pydantic.Field(500, alias="realism", ge=0, le=5000)
    """The maximum number of images per set for FID and KID; 0 disables both."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = cls.normalize_keys(values)
        if "preset" in values:
            values = values | {"preset": parse_choice(values["preset"], PRESETS)}
        # An explicit `steps` overrides the preset's `epochs`.
        return PRESETS[values.get("preset", "standard")] | ({"epochs": None} if "steps" in values else {}) | values

    @pydantic.model_validator(mode="after")
    def _validate_datasets(self) -> Self:
        values = self.to_keyed_values()
        for key, required_key in _SCORE_KEY_DEPENDENCIES.items():
            if values[key] and not values[required_key]:
                raise ValueError(f"`{key}` is given without `{required_key}`; add that dataset of real images")
        return self

    def validate_unscheduled(self) -> None:
        """Reject the options that only a scheduled job supports."""
        if self.include_accepted:
            raise InputError("`score.on_accepted` is for schedules; list the batches in `score.on_top_of` instead")

    def resolve_training_config(
        self,
        compute_name: str = "cpu",
        native_width: int | None = None,
        is_finetuning: bool = False,
        real_image_count: int = 0,
    ) -> SegmenterTrainingConfig:
        """Fill in the defaults that depend on the device, on the real images and on the initial weights."""
        config = self
        if "preset" not in self.model_fields_set and compute_name.startswith("cuda"):
            config = self.model_validate(self.model_dump(mode="json", exclude_unset=True) | {"preset": CUDA_PRESET})
        values: dict[str, Any] = BALANCING_DEFAULTS | config.compute_mixing_defaults(real_image_count)
        if config.preset == CUDA_PRESET and native_width:
            values["width"] = min(max(native_width, MIN_SIDE), MAX_SIDE)
        if config.unlabelled:
            values["pseudo_fraction"] = DEFAULT_PSEUDO_FRACTION
        if is_finetuning:
            values["learning_rate"] = FINETUNING_LEARNING_RATE
        explicit_names = config.model_fields_set & SegmenterTrainingConfig.model_fields.keys()
        values |= {name: value for name, value in config if name in explicit_names and value is not None}
        return SegmenterTrainingConfig(**values)


class GateConfig(StrictModel):
    """The criteria that a batch's score must meet for the batch to be accepted."""

    min_gain: float = pydantic.Field(0, alias="least_gain", ge=-100, le=100)
    """In mIoU points, averaged over the runs."""
    classes: Annotated[GateClasses, make_choice_validator(GateClasses)] = "all"
    require_significance: bool = pydantic.Field(False, alias="clear")
    """Whether the gain must also be statistically significant.

    If it is not set explicitly, that is required wherever there are several runs and `min_gain` is not negative.
    """
