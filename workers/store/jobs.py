"""Job rows. Every update locks the job's row before any of its task rows, so writers cannot deadlock."""

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from scenemill.errors import Conflict, NotFound
from workers.store.models import (
    ACTIVE_JOB_STATES,
    OPEN_TASK_STATES,
    JobRow,
    LogLineRow,
    ScheduleRow,
    TaskRow,
)
from workers.store.store import Store

_MAX_TEXT_LENGTH = 4000

TaskResults = dict[str, dict[str, Any]]
"""Keyed by task name."""


@dataclass(frozen=True)
class NewTask:
    name: str
    action: str
    queue: str
    arguments: dict[str, Any] = field(default_factory=dict)
    resource: str | None = None
    prerequisite_count: int = 0


JobPlanner = Callable[[JobRow, TaskResults], list[NewTask] | dict[str, Any]]
"""Returns the tasks of a job's next stage, or the job's result if no stage is left."""


@dataclass(frozen=True)
class StageProgress:
    action: str
    task_count: int
    completed_task_count: int
    fraction_complete: float


def get_job_work_directory(job: JobRow) -> str:
    return f"jobs/{job.uid}"


def find_job(store: Store, uid: str) -> JobRow:
    if job := store.find(JobRow, uid=uid.lower()):
        return job
    raise NotFound(f"there is no job {uid!r}; `scenemill jobs list` shows the ids")


def insert_job(session: Session, planner: JobPlanner, **values: Any) -> JobRow:
    job = JobRow(uid=uuid.uuid4().hex[:16], stage=1, **values)
    session.add(job)
    session.flush()
    first_tasks = planner(job, {})
    assert isinstance(first_tasks, list)
    _insert_tasks(session, job, first_tasks)
    return job


def add_job(store: Store, planner: JobPlanner, idempotency_key: str | None, **values: Any) -> tuple[JobRow, bool]:
    """Return (job, is_new). If `idempotency_key` is already in use, the job is the existing one with that key."""
    try:
        with store.begin_write() as session:
            return insert_job(session, planner, team_id=store.team_id, idempotency_key=idempotency_key, **values), True
    except sa.exc.IntegrityError:
        if idempotency_key and (existing_job := store.find(JobRow, idempotency_key=idempotency_key)):
            return existing_job, False
        raise


def advance_job(session: Session, job: JobRow, planner: JobPlanner) -> None:
    """If all of the job's tasks are done, insert its next stage or mark it as succeeded."""
    open_tasks = sa.select(TaskRow.id).where(TaskRow.job_id == job.id, TaskRow.state.in_(OPEN_TASK_STATES))
    if session.scalar(open_tasks.limit(1)):
        _unblock_tasks(session, job, open_tasks)
        return
    results = session.execute(sa.select(TaskRow.name, TaskRow.result).filter_by(job_id=job.id))
    tasks_or_result = planner(job, {name: result or {} for name, result in results})
    if isinstance(tasks_or_result, list):
        job.stage += 1
        _insert_tasks(session, job, tasks_or_result)
    else:
        job.result = tasks_or_result
        job.accepted = tasks_or_result.get("accepted")
        end_job(session, job, "succeeded")


def end_job(session: Session, job: JobRow, state: str, error: str | None = None) -> None:
    """Ready tasks are stopped here; running tasks stop at their next heartbeat."""
    job.state = state
    job.error = error and _sanitize_text(error)
    job.finished_at = datetime.now(UTC)
    session.execute(sa.update(TaskRow).filter_by(job_id=job.id, state="ready").values(state="stopped"))


def cancel_job(store: Store, uid: str) -> JobRow:
    job = find_job(store, uid)
    with store.begin_write() as session:
        job = store.lock_row(session, JobRow, job.id)
        if job.state in ACTIVE_JOB_STATES:
            end_job(session, job, "cancelled")
        elif job.state != "cancelled":
            raise Conflict(f"job {uid} has already {job.state}")
        return job


def find_active_run(session: Session, schedule_id: int) -> str | None:
    """Return the uid of the schedule's queued or running job, if there is one."""
    query = sa.select(JobRow.uid).where(JobRow.schedule_id == schedule_id, JobRow.state.in_(ACTIVE_JOB_STATES))
    return session.scalar(query.limit(1))


def has_running_task(session: Session, job: JobRow) -> bool:
    return session.scalar(sa.select(TaskRow.id).filter_by(job_id=job.id, state="running").limit(1)) is not None


def add_job_uses(store: Store, job_id: int, uses: list[str]) -> None:
    with store.begin_write() as session:
        job = store.lock_row(session, JobRow, job_id)
        job.uses = sorted({*job.uses, *uses})


def require_no_dependents(store: Store, resource: str, job_states: Sequence[str] = ACTIVE_JOB_STATES) -> None:
    """Raise Conflict if a schedule, or a job in one of `job_states`, uses `resource` (written `NOUN NAME`)."""
    jobs = sa.select(JobRow.uid, JobRow.uses).where(JobRow.team_id == store.team_id, JobRow.state.in_(job_states))
    schedules = sa.select(ScheduleRow.name, ScheduleRow.uses).filter_by(team_id=store.team_id)
    with store.begin_read() as session:
        for noun, query in (("schedule", schedules), ("job", jobs)):
            for name, uses in session.execute(query).all():
                if resource in uses:
                    raise Conflict(f"{noun} {name!r} needs {resource}; delete that {noun} first, or let it finish")


def count_dependent_jobs(store: Store, resource: str) -> int:
    """Count the queued and running jobs that use `resource`."""
    query = sa.select(JobRow.uses).where(JobRow.team_id == store.team_id, JobRow.state.in_(ACTIVE_JOB_STATES))
    with store.begin_read() as session:
        return sum(resource in uses for uses in session.scalars(query))


def get_task_result(store: Store, job_id: int, task_name: str) -> dict[str, Any]:
    with store.begin_read() as session:
        return session.scalars(sa.select(TaskRow.result).filter_by(job_id=job_id, name=task_name)).one() or {}


def get_stage_progress(store: Store, jobs: list[JobRow]) -> dict[int, StageProgress]:
    """Map the row id of each job that has not succeeded to the progress of its current stage."""
    job_ids = [job.id for job in jobs if job.state != "succeeded"]
    if not job_ids:
        return {}
    query = (
        sa.select(
            TaskRow.job_id,
            sa.func.min(TaskRow.action),
            sa.func.count(),
            sa.func.count().filter(TaskRow.state == "done"),
            sa.func.avg(TaskRow.progress),
        )
        .join(JobRow)
        .where(JobRow.id.in_(job_ids), TaskRow.stage == JobRow.stage)
        .group_by(TaskRow.job_id)
    )
    with store.begin_read() as session:
        return {
            job_id: StageProgress(action, task_count, completed_task_count, fraction_complete)
            for job_id, action, task_count, completed_task_count, fraction_complete in session.execute(query)
        }


def add_log_lines(session: Session, job_id: int, task_name: str, lines: Sequence[str]) -> None:
    session.add_all(
        LogLineRow(job_id=job_id, time=time.time(), task=task_name, text=_sanitize_text(line)) for line in lines
    )


def read_log(store: Store, job: JobRow, after: int, limit: int) -> list[LogLineRow]:
    query = sa.select(LogLineRow).where(LogLineRow.job_id == job.id, LogLineRow.id > after).order_by(LogLineRow.id)
    with store.begin_read() as session:
        return list(session.scalars(query.limit(limit)))


def _unblock_tasks(session: Session, job: JobRow, open_tasks: sa.Select[Any]) -> None:
    is_in_stage = sa.and_(TaskRow.job_id == job.id, TaskRow.stage == job.stage)
    if not session.scalar(open_tasks.where(TaskRow.prerequisite_count > 0).limit(1)):
        return
    first_open_id = session.scalar(open_tasks.order_by(TaskRow.id).limit(1))
    done_count = session.scalar(sa.select(sa.func.count()).where(is_in_stage, TaskRow.id < first_open_id))
    update = sa.update(TaskRow).where(is_in_stage, TaskRow.prerequisite_count.between(1, done_count))
    session.execute(update.values(prerequisite_count=0))


def _insert_tasks(session: Session, job: JobRow, tasks: list[NewTask]) -> None:
    values = [asdict(task) | {"job_id": job.id, "stage": job.stage} for task in tasks]
    session.connection().execute(sa.insert(TaskRow), values)


def _sanitize_text(text: str) -> str:
    """PostgreSQL rejects NUL, and the lone surrogates that represent undecodable file names."""
    return text[:_MAX_TEXT_LENGTH].replace("\0", "").encode(errors="backslashreplace").decode()
