"""The batch life cycle. Its stored states are "painting" (being generated), "ready", "deleting" and "deleted".

Only ready batches are visible to users.
"""

from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased

from scenemill.batches.manifest import BatchPlan, Manifest
from scenemill.errors import Conflict, NotFound, TransientError
from workers.store.models import (
    ACTIVE_JOB_STATES,
    GENERATING_STATE,
    BatchRow,
    GraphReservationRow,
    JobBatchRow,
    JobRow,
    ScheduledBatchRow,
    ScheduleRow,
    SelectionRow,
    TaskRow,
    TrainedModelRow,
)
from workers.store.reservations import ReservationHolder, assign_reservation
from workers.store.selections import reclaim_selections
from workers.store.store import Store, get_or_create

type RemovalCause = Literal["retention", "request"]


def get_batch_directory(batch_id: str) -> str:
    return f"batches/{batch_id}"


def get_export_directory(batch_id: str) -> str:
    return f"exports/{batch_id}"


def find_batch(store: Store, batch_id: str) -> BatchRow:
    if batch := store.find(BatchRow, digest=batch_id.lower(), state="ready"):
        return batch
    if (batch := store.find(BatchRow, digest=batch_id.lower())) and batch.manifest and batch.state != GENERATING_STATE:
        cause = "removed by its schedule's retention" if batch.removed_by == "retention" else "deleted"
        raise NotFound(f"there is no batch {batch_id!r} any more: it was {cause}; its scores remain")
    raise NotFound(f"there is no batch {batch_id!r}; `scenemill batches list` shows the ids")


def begin_batch(
    store: Store,
    plan: BatchPlan,
    recipe_name: str,
    selection: SelectionRow,
    style: TrainedModelRow,
    layout_model: TrainedModelRow | None,
) -> BatchRow:
    """Get or create the row of the plan's batch, which may already be partly or fully generated."""
    values = {
        "recipe_name": recipe_name,
        "count": plan.count,
        "selection_id": selection.id,
        "style_id": style.id,
        "layout_model_id": layout_model.id if layout_model else None,
        "manifest": {},
        "state": GENERATING_STATE,
        "removed_at": None,
        "removed_by": None,
    }
    with store.begin_write() as session:
        for row in filter(None, (selection, style, layout_model)):
            store.lock_row(session, type(row), row.id)
        batch = get_or_create(session, BatchRow, {"team_id": store.team_id, "digest": plan.batch_id}, **values)
        session.refresh(batch, with_for_update=True)
        if batch.state == "deleting":
            raise TransientError(f"batch {batch.digest} is being deleted; run again in a minute to regenerate it")
        if batch.state == "deleted":
            session.execute(sa.update(BatchRow).filter_by(id=batch.id).values(values))
        else:  # A model that was deleted and stored again has a new row.
            batch.style_id = style.id
            batch.layout_model_id = layout_model.id if layout_model else None
        return batch


def finish_batch(store: Store, manifest: Manifest, selection: SelectionRow) -> None:
    """The job that began the batch may have stopped before its own selection was complete."""
    update = sa.update(BatchRow).filter_by(team_id=store.team_id, digest=manifest.id, state=GENERATING_STATE)
    with store.begin_write() as session:
        update = update.values(state="ready", manifest=manifest.model_dump(mode="json"), selection_id=selection.id)
        if row_id := session.scalar(update.returning(BatchRow.id)):
            session.execute(sa.update(GraphReservationRow).filter_by(batch_id=row_id).values(is_permanent=True))


def lock_batch(store: Store, session: Session, batch_id: str) -> BatchRow:
    """Lock a batch that is ready or being generated."""
    query = sa.select(BatchRow).filter_by(team_id=store.team_id, digest=batch_id.lower()).with_for_update()
    batch = session.scalar(query)
    if not batch or batch.state in ("deleting", "deleted"):
        raise NotFound(f"batch {batch_id} has been deleted; generate it again")
    return batch


def link_batch(store: Store, job_id: int, batch_id: str, role: str) -> None:
    """Protect the batch from deletion until the job ends."""
    with store.begin_write() as session:
        store.lock_row(session, JobRow, job_id)
        batch = lock_batch(store, session, batch_id)
        get_or_create(session, JobBatchRow, {"job_id": job_id, "batch_id": batch.id}, role=role)


def record_batch_origin(
    store: Store, batch_id: str, holder: ReservationHolder, selection_id: int, schedule_id: int | None
) -> None:
    """Record which reservation the batch consumes, and whether a schedule generates it. Idempotent."""
    schedule_query = sa.select(ScheduleRow.id).filter_by(team_id=store.team_id, id=schedule_id).with_for_update()
    with store.begin_write() as session:
        is_scheduled = session.scalar(schedule_query) is not None
        batch = lock_batch(store, session, batch_id)
        assign_reservation(session, holder, selection_id, batch)
        if is_scheduled:
            get_or_create(session, ScheduledBatchRow, {"schedule_id": schedule_id, "batch_id": batch.id})
        else:
            batch.is_unscheduled = True


def pin_batch(store: Store, batch_id: str, pinned: bool) -> None:
    find_batch(store, batch_id)
    with store.begin_write() as session:
        lock_batch(store, session, batch_id).pinned = pinned


def delete_batch(store: Store, batch: BatchRow, cause: RemovalCause = "request") -> None:
    """The row is marked before any file is removed, so that a partial batch is never visible."""
    has_running_task = sa.exists().where(TaskRow.job_id == JobRow.id, TaskRow.state == "running")
    is_active = JobRow.state.in_(ACTIVE_JOB_STATES) | has_running_task
    dependent_jobs = sa.select(JobRow.uid).join(JobBatchRow).where(JobBatchRow.batch_id == batch.id, is_active)
    with store.begin_write() as session:
        batch = store.lock_row(session, BatchRow, batch.id)
        if batch.pinned:
            raise Conflict(f"batch {batch.digest} is pinned; unpin it first, with `scenemill batches pin --off`")
        if job_uid := session.scalar(dependent_jobs.limit(1)):
            raise Conflict(f"job {job_uid} is using batch {batch.digest}; wait for it, or cancel it")
        if batch.state == "deleted":
            return
        batch.state = "deleting"
        batch.removed_at = datetime.now(UTC)
        batch.removed_by = cause
    _remove_batch_files(store, batch)


def finish_deletions(store: Store) -> None:
    """Complete the deletions that a killed process left unfinished, for all teams."""
    with store.begin_read() as session:
        batches = session.scalars(sa.select(BatchRow).filter_by(state="deleting")).all()
    for batch in batches:
        _remove_batch_files(store.for_team(batch.team_id), batch)


def select_held_out_batch_ids() -> sa.Select[Any]:
    return sa.select(JobBatchRow.batch_id).filter_by(role="held out")


def list_exclusive_batches(store: Store, job: JobRow) -> list[tuple[BatchRow, str]]:
    """Return (batch, role) for the batches that `job` created and no other job did."""
    other_link = aliased(JobBatchRow)
    is_shared = sa.exists().where(
        other_link.batch_id == BatchRow.id, other_link.job_id != job.id, other_link.role != "read"
    )
    query = (
        sa.select(BatchRow, JobBatchRow.role)
        .join(JobBatchRow)
        .where(JobBatchRow.job_id == job.id, JobBatchRow.role != "read", ~is_shared)
    )
    with store.begin_read() as session:
        return [(batch, role) for batch, role in session.execute(query)]


def get_creator_jobs(store: Store, batches: list[BatchRow]) -> dict[int, JobRow]:
    """Map the row id of each batch that a queued job created to the latest such job."""
    query = (
        sa.select(JobBatchRow.batch_id, JobRow)
        .join(JobRow)
        .where(JobBatchRow.batch_id.in_([batch.id for batch in batches]), JobBatchRow.role == "made")
        .order_by(JobRow.id)
    )
    with store.begin_read() as session:
        return dict(iter(session.execute(query)))


def _remove_batch_files(store: Store, batch: BatchRow) -> None:
    store.files.remove(get_batch_directory(batch.digest))
    store.files.remove(get_export_directory(batch.digest))
    update = sa.update(BatchRow).filter_by(team_id=store.team_id, id=batch.id, state="deleting")
    with store.begin_write() as session:
        session.execute(update.values(state="deleted", selection_id=None, style_id=None, layout_model_id=None))
    reclaim_selections(store, SelectionRow.id == batch.selection_id)
