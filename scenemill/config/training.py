"""The configs for training a style or a layout model."""

from typing import Annotated, Any, Literal, Self

import pydantic

from scenemill.config.road_mix import RoadMix
from scenemill.core.fields import Count, Name, Names, Seed, Text, wrap_in_list
from scenemill.core.schema import StrictModel, make_choice_validator
from scenemill.core.size import MAX_SIDE, Size, SizeField
from scenemill.errors import InputError

StyleMethod = Literal["labels", "paper"]
GeneratorSize = Literal["small", "large"]
_Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
_LossWeight = Annotated[float, pydantic.Field(ge=0, le=1000)]
_CROP_MULTIPLE = 32
_MIN_CROP_SIDE = 64
_HoldoutDatasets = Annotated[list[Text], pydantic.BeforeValidator(wrap_in_list), pydantic.Field(max_length=16)]


class BaseTrainingConfig(StrictModel):
    minutes: float | None = pydantic.Field(None, gt=0, le=60 * 24 * 30)
    steps: Count | None = None
    seed: Seed = 0


class GeneratorTrainingConfig(StrictModel):
    """The hyperparameters of a style's generator. The defaults are those for a CPU."""

    size: Annotated[GeneratorSize, make_choice_validator(GeneratorSize)] = "small"
    batch_size: int = pydantic.Field(4, alias="minibatch", ge=1, le=1024)
    """Crops of real images per step."""
    simulated_batch_size: int = pydantic.Field(0, alias="simulated_minibatch", ge=0, le=1024)
    """Crops of simulated layouts per step. They have no target image, so they enter only the adversarial loss."""
    crop: SizeField = Size(192, 192)
    learning_rate: float = pydantic.Field(8e-4, gt=0, le=1)
    feature_loss_weight: _LossWeight = 3.0
    pixel_loss_weight: _LossWeight = 2.0
    repetition_loss_weight: _LossWeight = 2.5
    """Penalises texture that different crops have at the same pixels."""
    deep_features: bool = True
    """Give the discriminator the later stages of ResNet-18 too."""
    dinov2_features: bool = False
    """Give the discriminator the features of DINOv2 too."""
    scale_jitter: float = pydantic.Field(1.25, ge=1, le=2)
    """Half of the crops are scaled up or down by at most this factor."""
    color_jitter: _Fraction = 0.1
    class_uniform_fraction: _Fraction = 0.5
    """The fraction of crops that are sampled around a pixel of a uniformly chosen class."""
    condition_uniform_fraction: _Fraction = 0.1
    """The fraction of crops that are sampled from a uniformly chosen condition."""
    conditioning_dropout: _Fraction = 0.1
    """The probability that a crop lacks its markings and, independently, its colour grids."""
    ema_rate: float = pydantic.Field(0.002, gt=0, le=1)
    discriminator_only_steps: int = pydantic.Field(100, ge=0)
    """Applies to fine-tuning, where gradients from an untrained discriminator would degrade a trained generator."""

    @pydantic.field_validator("crop")
    @classmethod
    def _validate_crop(cls, crop: Size) -> Size:
        if min(crop) < _MIN_CROP_SIDE or any(side % _CROP_MULTIPLE for side in crop):
            raise ValueError(f"{crop} is invalid; use multiples of {_CROP_MULTIPLE}, from {_MIN_CROP_SIDE}")
        return crop


CUDA_GENERATOR_DEFAULTS: dict[str, Any] = {
    "size": "large",
    "minibatch": 16,
    "crop": "256x256",
    "ema_rate": 0.001,
}
_FINE_TUNING_DEFAULTS: dict[str, Any] = {"learning_rate": 4e-4, "minibatch": 3, "simulated_minibatch": 1}
_CUDA_FINE_TUNING_DEFAULTS = _FINE_TUNING_DEFAULTS | {"minibatch": 12, "simulated_minibatch": 4}


class StyleTrainingConfig(BaseTrainingConfig):
    name: Name
    labelled: Text | None = None
    unlabelled: Text | None = None
    layouts: Name | None = None
    """The collection whose layouts supervise the classes for `unlabelled`; defaults to new `streets` frames."""
    holdout: _HoldoutDatasets = pydantic.Field([])
    conditions: Text | None = None
    start_from: Text | None = None
    """A style whose generator is fine-tuned. Its classes that the images lack are retained."""
    generator: GeneratorTrainingConfig = GeneratorTrainingConfig()
    """Keys that are not set take the defaults of the device."""
    roads: RoadMix = None
    """The road types that simulated captures for this style default to."""
    exemplars: bool = True
    width: int = pydantic.Field(512, ge=256, le=MAX_SIDE)
    method: Annotated[StyleMethod, make_choice_validator(StyleMethod)] = "labels"
    """`labels` trains on masks or pseudo-labels; `paper` trains unpaired, with the GAN and PatchNCE losses of CUT."""

    @pydantic.model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if not (self.labelled or self.unlabelled):
            raise ValueError("a style needs real images; give `labelled`, `unlabelled` or both")
        if self.layouts and not (self.unlabelled or self.start_from or self.generator.simulated_batch_size):
            raise ValueError(
                "`layouts` is used only with `unlabelled` images, `start_from` or `generator.simulated_minibatch`; "
                "add one of those or remove it"
            )
        if self.method == "paper" and (
            self.labelled or self.conditions or self.start_from or self.generator.explicit_keys
        ):
            raise ValueError(
                "method `paper` takes no labels, conditions, earlier style or generator settings; "
                "give only `unlabelled` and `layouts`"
            )
        return self

    def resolve_generator_config(self, device_type: str, initial_size: GeneratorSize | None) -> GeneratorTrainingConfig:
        """`initial_size` is the size of the `start_from` style."""
        is_cuda = device_type == "cuda"
        values = dict(CUDA_GENERATOR_DEFAULTS) if is_cuda else {}
        if initial_size:
            values |= {"size": initial_size} | (_CUDA_FINE_TUNING_DEFAULTS if is_cuda else _FINE_TUNING_DEFAULTS)
        config = GeneratorTrainingConfig.model_validate(values | self.generator.model_dump(exclude_unset=True))
        if initial_size and config.size != initial_size:
            raise InputError(f"size: {self.start_from} is {initial_size}, not {config.size}; omit the size")
        return config


class LayoutTrainingConfig(BaseTrainingConfig):
    collections: Names
    name: Name | None = None
    from_scratch: bool = False
    """If false, training starts from the bundled model."""

    @property
    def model_name(self) -> str:
        # The suffix ensures that the default name never shadows the bundled model.
        return self.name or f"{'+'.join(self.collections):.92}-layouts"
