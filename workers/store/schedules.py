"""Schedules and their runs."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from scenemill.errors import Conflict
from workers.store.jobs import JobPlanner, find_active_run, insert_job
from workers.store.models import ACTIVE_JOB_STATES, BatchRow, JobRow, ScheduledBatchRow, ScheduleRow, TaskRow
from workers.store.store import Store, get_or_create


def find_schedule(store: Store, name: str) -> ScheduleRow:
    return store.get_by_name(ScheduleRow, name, "scenemill schedules add")


def put_schedule(store: Store, name: str, **values: Any) -> ScheduleRow:
    with store.begin_write() as session:
        schedule = get_or_create(session, ScheduleRow, {"team_id": store.team_id, "name": name}, **values)
        session.execute(sa.update(ScheduleRow).filter_by(id=schedule.id).values(values))
        return schedule


def delete_schedule(store: Store, schedule: ScheduleRow) -> None:
    """Its runs and their batches are retained."""
    with store.begin_write() as session:
        store.lock_row(session, ScheduleRow, schedule.id)
        session.execute(sa.delete(ScheduledBatchRow).filter_by(schedule_id=schedule.id))
        session.execute(sa.update(JobRow).filter_by(schedule_id=schedule.id).values(schedule_id=None))
        session.execute(sa.delete(ScheduleRow).filter_by(id=schedule.id))


def list_all_schedules(store: Store, due_by: float | None = None) -> list[ScheduleRow]:
    """List the schedules of all teams."""
    query = sa.select(ScheduleRow)
    if due_by is not None:
        query = query.where(ScheduleRow.due <= due_by)
    with store.begin_read() as session:
        return list(session.scalars(query))


def start_run(
    store: Store,
    schedule: ScheduleRow,
    planner: JobPlanner,
    job_values: dict[str, Any],
    get_next_run_time: Callable[[], int | None] | None,
) -> JobRow:
    """With `get_next_run_time`, start the run due at `schedule.due`; only one concurrent caller succeeds."""
    with store.begin_write() as session:
        query = sa.select(ScheduleRow).filter_by(id=schedule.id, team_id=schedule.team_id)
        current = session.scalar(query.with_for_update())
        if not current or (get_next_run_time and (current.due, current.request) != (schedule.due, schedule.request)):
            raise Conflict(f"schedule {schedule.name!r} has just been run, changed or deleted")
        if active_uid := find_active_run(session, schedule.id):
            raise Conflict(f"job {active_uid} of schedule {schedule.name!r} has not ended; wait for it, or cancel it")
        if get_next_run_time:
            job_values = job_values | {"due": schedule.due}
            current.due = get_next_run_time()
        return insert_job(session, planner, team_id=schedule.team_id, schedule_id=schedule.id, **job_values)


def list_uncleared_runs(store: Store, schedule: ScheduleRow) -> list[JobRow]:
    """List the ended runs that retention has not cleared yet, newest first."""
    has_tasks = sa.exists().where(TaskRow.job_id == JobRow.id)
    has_ended = JobRow.state.not_in(ACTIVE_JOB_STATES)
    query = sa.select(JobRow).where(JobRow.schedule_id == schedule.id, has_ended, has_tasks)
    with store.begin_read() as session:
        return list(session.scalars(query.order_by(JobRow.id.desc())))


def get_schedule_names(store: Store, jobs: list[JobRow]) -> dict[int | None, str | None]:
    """Map the `schedule_id` values of `jobs` to schedule names."""
    schedule_ids = {job.schedule_id for job in jobs} - {None}
    if not schedule_ids:
        return {}
    query = sa.select(ScheduleRow.id, ScheduleRow.name).where(ScheduleRow.id.in_(schedule_ids))
    with store.begin_read() as session:
        return dict(iter(session.execute(query)))


def select_scheduled_batch_ids(schedule_id: int) -> sa.Select[Any]:
    """Build a query for the row ids of the batches that the schedule's runs generated."""
    return sa.select(ScheduledBatchRow.batch_id).filter_by(schedule_id=schedule_id)


def list_scheduled_batches(store: Store, schedule: ScheduleRow) -> list[tuple[BatchRow, bool]]:
    """Return (batch, whether its run completed) for the schedule's ready batches, newest first."""
    query = (
        sa.select(BatchRow, ScheduledBatchRow.is_complete)
        .join(ScheduledBatchRow)
        .where(ScheduledBatchRow.schedule_id == schedule.id, BatchRow.state == "ready")
        .order_by(ScheduledBatchRow.id.desc())
    )
    with store.begin_read() as session:
        return [(batch, is_complete) for batch, is_complete in session.execute(query)]


def get_batch_schedules(store: Store, batch_row_ids: list[int]) -> dict[int, tuple[str | None, bool]]:
    """Map the row id of each scheduled batch to (the schedule's name, whether the batch's run completed)."""
    query = (
        sa.select(ScheduledBatchRow.batch_id, ScheduleRow.name, ScheduledBatchRow.is_complete)
        .join(ScheduleRow)
        .where(ScheduledBatchRow.batch_id.in_(batch_row_ids))
    )
    with store.begin_read() as session:
        return {batch_id: (name, is_complete) for batch_id, name, is_complete in session.execute(query)}
