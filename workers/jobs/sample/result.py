"""The result of sampling a selection."""

import pydantic

from scenemill.config.sampling import SamplingStrategy
from scenemill.core.delivered_counts import ResolvedFilter
from scenemill.core.schema import StrictModel, make_optional_field
from workers.jobs.base import JobResult


class ClassFractions(StrictModel):
    """The pixel fraction of one class in the target, the selection and the pool."""

    target: float = pydantic.Field(alias="asked")
    achieved: float
    pool: float


class FocusCounts(StrictModel):
    """The number of graphs that show one focus class, in the selection and in the pool."""

    selected: int = pydantic.Field(alias="chosen")
    pool: int


class SampleResult(JobResult):
    selection: str | None
    """The name under which the selection is saved."""
    count: int
    strategy: SamplingStrategy
    target: str
    require: list[str]
    unused: bool
    collections: list[str]
    seed: int
    size: str | None = make_optional_field()
    """The image size at which the filters and fractions hold."""
    filters: list[ResolvedFilter] | None = make_optional_field()
    reserve_count: int = pydantic.Field(alias="reserves")
    pool_size: int = pydantic.Field(alias="pool")
    filter_match_counts: dict[str, int] = pydantic.Field(alias="narrowing")
    distance: float
    """The total variation distance between the class fractions of the selection and the target."""
    pool_distance: float
    classes: dict[str, ClassFractions]
    covers: dict[str, list[str]] | None = make_optional_field()
    """The source classes of each of `classes`."""
    focus: dict[str, FocusCounts]
    shortages: list[str] = pydantic.Field(alias="short")
