"""The result of training a layout model."""

from generator.layout.model import LayoutProvenance
from scenemill.core.schema import StrictModel, make_optional_field
from workers.jobs.base import JobResult


class _LayoutModelSummary(StrictModel):
    layout_model: str
    digest: str
    licence: str | None = make_optional_field()


class LayoutResult(JobResult, LayoutProvenance, _LayoutModelSummary):
    pass
