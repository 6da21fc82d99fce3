"""The result of scoring batches."""

from typing import Any

import pydantic

from downstream.report import Report
from scenemill.core.schema import StrictModel, make_optional_field
from workers.jobs.base import JobResult


class _ScoreIdentity(StrictModel):
    id: str


class ScoreResult(JobResult, Report, _ScoreIdentity):
    report_page: str | None = make_optional_field(alias="page")
    """The path of the HTML report in the output directory of a local run."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_headline(cls, values: Any) -> Any:
        """`headline` is a computed field, so it is serialized but is not an input."""
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if key != "headline"}
