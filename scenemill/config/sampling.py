"""The configs of sampling: a recipe's `sample` section, and the standalone job."""

from typing import Annotated, Literal

import pydantic

from scenemill.config.generation import DEFAULT_STYLE
from scenemill.core.fields import (
    ClassNames,
    Count,
    FractionsOrDataset,
    GraphFilters,
    Name,
    Names,
    Seed,
    Text,
)
from scenemill.core.schema import StrictModel, make_choice_validator
from scenemill.core.size import SizeField

SamplingStrategy = Literal["match", "uniform", "rare", "balanced"]


class SamplingConfig(StrictModel):
    count: Count | None = None
    """Defaults to all graphs."""
    strategy: Annotated[SamplingStrategy, make_choice_validator(SamplingStrategy)] = "match"
    target: FractionsOrDataset = None
    """The class fractions that `match` approximates, or a dataset with them; defaults to the style's training set."""
    require: GraphFilters = pydantic.Field([])
    unused: bool = False
    """Exclude the graphs of the team's earlier batches."""


class SelectionConfig(SamplingConfig):
    """Sampling as a standalone job."""

    collections: Names
    focus: ClassNames = pydantic.Field([])
    style: Text = DEFAULT_STYLE
    size: SizeField | None = None
    """The size of the images to generate; defaults to the style's."""
    labels: Text | None = None
    save: Name | None = None
    seed: Seed = 0

    @property
    def sample(self) -> SamplingConfig:
        return SamplingConfig(**self.model_dump(include=set(SamplingConfig.model_fields)))
