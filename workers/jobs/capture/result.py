"""The result of a capture."""

import pydantic

from workers.jobs.base import JobResult


class CaptureResult(JobResult):
    collection: str
    added_count: int = pydantic.Field(alias="added")
    """The graphs that this run added to the collection."""
    captured_count: int = pydantic.Field(alias="captured")
    """The frames of this capture, including those of earlier runs."""
    diagnostics: dict[str, int] = pydantic.Field(alias="notes")
