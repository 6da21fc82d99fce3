"""A style's metadata. The serialized keys are hashed into the style's digest."""

from typing import Literal

import pydantic

from scenemill.config.training import GeneratorSize, GeneratorTrainingConfig
from scenemill.core.camera import CameraRanges
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.schema import StrictModel, make_optional_field
from scenemill.core.size import DEFAULT_SIZE, MAX_SIDE, MIN_SIDE, Size

ARCHITECTURE = "unet-2"
"""Must change with any change to the generator network or its conditioning."""
FLAT_COLOR_ARCHITECTURE = "unet-1"
"""Conditioned on classes and flat colours only: the styles of releases up to 0.4.0, and those of method `paper`."""


class StyleProvenance(StrictModel):
    dataset: str
    dataset_digest: str
    image_count: int = pydantic.Field(alias="photos")
    seed: int
    steps: int
    minutes: float
    device: str = pydantic.Field(alias="compute")
    method: str | None = make_optional_field()
    started_from: str | None = make_optional_field()
    """The digest of the style whose generator was fine-tuned."""
    pseudo_labelled: int | None = make_optional_field()
    """The number of model-labelled training images."""
    held_out: int | None = make_optional_field()
    """The number of images excluded as near-duplicates of an image in `holdout`."""
    kid_by_step: dict[int, float] | None = make_optional_field(alias="kid")
    """KID x 1000 during training, on the layouts of images that the generator was not trained on."""


class StyleCard(StrictModel):
    version: Literal[1] = 1
    name: str
    architecture: str = FLAT_COLOR_ARCHITECTURE
    width: int
    """The width of the training images."""
    aspect_ratio: float | None = make_optional_field()
    """The median width / height of the training images."""
    labels: LabelSet
    class_frequencies: dict[str, float] = pydantic.Field(alias="shares")
    """Fractions of the labelled pixels in the training images."""
    conditions: dict[str, float] | None = make_optional_field()
    """Fractions of the training images that have a condition."""
    exemplars: int | None = make_optional_field()
    """The number of training images stored in the style."""
    camera: CameraRanges | None = make_optional_field()
    """Measured in the training masks, if they show enough cars. Simulated captures default to it."""
    roads: dict[str, float] | None = make_optional_field()
    """The fractions of road types that simulated captures default to."""
    ego_vehicle_fraction: float | None = make_optional_field(alias="ego_vehicle")
    """The fraction of the training images that show parts of the ego vehicle."""
    generator: GeneratorTrainingConfig | None = make_optional_field()
    licence: str
    provenance: StyleProvenance

    @property
    def generator_size(self) -> GeneratorSize:
        return self.generator.size if self.generator else "small"

    @property
    def default_size(self) -> Size:
        """The size of generated images unless a request sets one. Its height is even."""
        if not self.aspect_ratio:
            return DEFAULT_SIZE
        height = 2 * round(DEFAULT_SIZE.width / self.aspect_ratio / 2)
        return Size(DEFAULT_SIZE.width, min(max(height, MIN_SIDE), MAX_SIDE))

    def get_class_index(self, name: str) -> int:
        """Like `LabelSet.get_class_index`, but returns IGNORE for a class that no training image contains."""
        class_index = self.labels.get_class_index(name)
        if class_index == IGNORE or not self.class_frequencies[self.labels.classes[class_index].name]:
            return IGNORE
        return class_index
