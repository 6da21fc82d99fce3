"""The results of training, importing and exporting a style."""

import pydantic

from generator.style.card import StyleProvenance
from scenemill.core.schema import StrictModel, make_optional_field
from workers.jobs.base import JobResult


class _StyleSummary(StrictModel):
    style: str
    digest: str
    licence: str
    conditions: dict[str, float] | None = make_optional_field()
    exemplar_count: int | None = make_optional_field(alias="exemplars")


class StyleResult(JobResult, StyleProvenance, _StyleSummary):
    preview_directory: str | None = make_optional_field(alias="previews")
    """Only after a local training."""


class StyleExportResult(JobResult):
    digest: str
    exemplar_count: int = pydantic.Field(alias="exemplars")
    omitted_exemplar_count: int = pydantic.Field(alias="left_out")
