"""The response models of the API."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import pydantic

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Verdict = Literal["accepted", "rejected", "not evaluated"]


def get_verdict_name(accepted: bool | None) -> Verdict:
    return "not evaluated" if accepted is None else "accepted" if accepted else "rejected"


def _convert_to_utc(time: datetime) -> datetime:
    # SQLite stores timestamps without their UTC offset.
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


UtcTime = Annotated[datetime, pydantic.AfterValidator(_convert_to_utc)]


class ServiceResult(pydantic.BaseModel):
    """Base class of service results. A field's alias, if it has one, is its JSON key."""

    model_config = pydantic.ConfigDict(populate_by_name=True, serialize_by_alias=True)


class Page[T](ServiceResult):
    items: list[T]
    next: int | None
    """The `cursor` of the next page, or None if this is known to be the last page."""


def make_page[T](items: list[T], row_ids: list[int], limit: int) -> Page[T]:
    return Page(items=items, next=row_ids[-1] if len(row_ids) == limit else None)


class JobProgress(ServiceResult):
    stage: str
    task_count: int = pydantic.Field(alias="tasks")
    completed_task_count: int = pydantic.Field(alias="tasks_done")
    fraction_complete: float = pydantic.Field(alias="part")


class JobSummary(ServiceResult):
    id: str
    kind: str
    name: str
    state: JobState
    progress: JobProgress | None
    error: str | None
    schedule: str | None
    seed: int | None
    batch: str | None
    batch_removed: bool
    accepted: bool | None
    verdict: Verdict | None
    """What this job decided; None if it has no batch. A later job may have changed the batch's own verdict."""
    reason: str | None
    created_at: UtcTime
    finished_at: UtcTime | None


class JobDetail(JobSummary):
    request: dict[str, Any]
    result: dict[str, Any] | None


class LogEntry(ServiceResult):
    time: UtcTime
    task: str
    text: str


class _BatchRecord(ServiceResult):
    id: str
    name: str
    schedule: str | None
    accepted: bool | None
    """None if the batch is not evaluated."""
    verdict: Verdict
    reason: str
    awaits_verdict: bool
    """The run of its schedule has not applied its gate yet."""


class RemovedBatch(_BatchRecord):
    removed_at: UtcTime | None
    removed_by: Literal["retention", "request"] | None
    """Both are None if an earlier release removed it."""


class BatchSummary(_BatchRecord):
    count: int
    size: str
    style: str
    pinned: bool
    job: str | None
    created_at: UtcTime


class BatchDetail(BatchSummary):
    manifest: dict[str, Any]
    files: dict[str, int]
    """File sizes in bytes, by name."""
    exports: list[str]
    scores: list[str]


class ScoreSummary(ServiceResult):
    id: str
    kind: Literal["real", "self-check"]
    headline: str
    protocol_id: str
    batches: list[str]
    miou: dict[str, float]
    created_at: UtcTime


class ScheduleView(ServiceResult):
    name: str
    cron: str
    timezone: str
    keep: int | None
    paused: bool
    recipe: dict[str, Any]
    due_at: UtcTime | None


class CatalogEntry(ServiceResult):
    name: str
    metadata: dict[str, Any] = pydantic.Field(alias="about")
