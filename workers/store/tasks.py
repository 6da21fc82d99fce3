"""Task leases, across all teams. Every write by a worker first verifies that it still holds the lease."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased

from workers.store.database import get_database_time
from workers.store.jobs import JobPlanner, add_log_lines, advance_job, end_job
from workers.store.models import ACTIVE_JOB_STATES, JobRow, TaskRow
from workers.store.store import Store

MAX_ATTEMPTS = 4
_MAX_CLAIM_CANDIDATES = 8


class LeaseLost(BaseException):
    """Not an Exception, so that a job's own exception handlers do not catch it."""


@dataclass(frozen=True)
class TaskClaim:
    job: JobRow
    task: TaskRow


@dataclass(frozen=True)
class Heartbeat:
    """A worker's updates since its previous heartbeat."""

    elapsed_s: float = 0
    progress: float | None = None
    log_lines: Sequence[str] = ()


def claim_task(store: Store, queues: Sequence[str]) -> TaskClaim | None:
    """Claim the next task of the job with the smallest `worker_seconds`."""
    with store.begin_read() as session:
        query = _select_claimable_tasks(session, queues).add_columns(TaskRow.job_id)
        query = query.order_by(JobRow.worker_seconds, TaskRow.id).limit(_MAX_CLAIM_CANDIDATES)
        candidates = session.execute(query).all()
    for task_id, job_id in candidates:
        try:
            with store.begin_write() as session:
                job = session.get(JobRow, job_id, with_for_update=True)
                update = (
                    sa.update(TaskRow)
                    .filter_by(id=task_id, state="ready")
                    .values(state="running", lease=uuid.uuid4().hex, wait_until=_compute_lease_expiry(store, session))
                )
                if job and (task := session.scalar(update.returning(TaskRow))):
                    job.state = "running"
                    return TaskClaim(job, task)
        except sa.exc.IntegrityError:
            continue  # Another task has just acquired the same resource.
    return None


def renew_lease(store: Store, claim: TaskClaim, heartbeat: Heartbeat) -> bool:
    """Returns whether the job is still active."""
    with _lock_leased_task(store, claim, heartbeat) as (session, job, task):
        task.wait_until = _compute_lease_expiry(store, session)
        return job.state in ACTIVE_JOB_STATES


def finish_task(
    store: Store, claim: TaskClaim, heartbeat: Heartbeat, result: dict[str, Any], planner: JobPlanner
) -> JobRow:
    with _lock_leased_task(store, claim, heartbeat) as (session, job, task):
        task.state = "done"
        task.lease = None
        task.progress = 1
        task.result = result
        if job.state in ACTIVE_JOB_STATES:
            advance_job(session, job, planner)
        return job


def release_task(
    store: Store, claim: TaskClaim, heartbeat: Heartbeat, error: str | None = None, is_final: bool = False
) -> None:
    """Requeue the task. With `error`, this counts as a failed attempt; with `is_final` too, the job fails."""
    with _lock_leased_task(store, claim, heartbeat) as (session, job, task):
        _requeue_task(session, job, task, error, is_final, initial_backoff_s=store.settings.lease_seconds / 6)


def expire_leases(store: Store) -> None:
    with store.begin_read() as session:
        query = sa.select(TaskRow.id, TaskRow.job_id).where(_build_expired_filter(session))
        expired_tasks = session.execute(query).all()
    for task_id, job_id in expired_tasks:
        with store.begin_write() as session:
            job = session.get(JobRow, job_id, with_for_update={"skip_locked": True})
            task_query = sa.select(TaskRow).where(TaskRow.id == task_id, _build_expired_filter(session))
            if job and (task := session.scalar(task_query)):
                error = "its worker died or stopped responding; if this repeats, the worker may be out of memory"
                _requeue_task(session, job, task, error, is_final=False, initial_backoff_s=0)


def count_claimable_tasks(store: Store, queue: str, max_count: int) -> int:
    with store.begin_read() as session:
        return len(session.scalars(_select_claimable_tasks(session, [queue]).limit(max_count)).all())


def should_preempt(store: Store, claim: TaskClaim, queues: Sequence[str]) -> bool:
    """Return whether a job with fewer `worker_seconds` than the claimed one has a claimable task in `queues`."""
    with store.begin_read() as session:
        worker_seconds = session.get_one(JobRow, claim.job.id).worker_seconds
        query = _select_claimable_tasks(session, queues).where(JobRow.worker_seconds < worker_seconds)
        return session.scalar(query.limit(1)) is not None


@contextmanager
def _lock_leased_task(
    store: Store, claim: TaskClaim, heartbeat: Heartbeat
) -> Iterator[tuple[Session, JobRow, TaskRow]]:
    """Lock the job, verify the lease and record `heartbeat`, in the transaction that the block continues."""
    with store.begin_write() as session:
        job = session.get(JobRow, claim.job.id, with_for_update=True)
        task = session.scalar(sa.select(TaskRow).filter_by(id=claim.task.id, lease=claim.task.lease))
        if not (job and task):
            raise LeaseLost
        job.worker_seconds += heartbeat.elapsed_s
        if heartbeat.progress is not None:
            task.progress = heartbeat.progress
        add_log_lines(session, job.id, task.name, heartbeat.log_lines)
        yield session, job, task


def _requeue_task(
    session: Session, job: JobRow, task: TaskRow, error: str | None, is_final: bool, initial_backoff_s: float
) -> None:
    task.lease = None
    task.wait_until = 0
    if error and job.state in ACTIVE_JOB_STATES:
        task.failures += 1
        add_log_lines(session, job.id, task.name, [f"Attempt {task.failures} failed: {error}"])
        if is_final or task.failures >= MAX_ATTEMPTS:
            end_job(session, job, "failed", error if is_final else f"{task.name} failed {task.failures} times: {error}")
        task.wait_until = get_database_time(session) + initial_backoff_s * 3 ** (task.failures - 1)
    task.state = "ready" if job.state in ACTIVE_JOB_STATES else "stopped"


def _select_claimable_tasks(session: Session, queues: Sequence[str]) -> sa.Select[Any]:
    other_task = aliased(TaskRow)
    is_resource_busy = sa.exists().where(other_task.state == "running", other_task.resource == TaskRow.resource)
    return (
        sa.select(TaskRow.id)
        .join(JobRow)
        .where(
            TaskRow.state == "ready",
            TaskRow.queue.in_(queues),
            TaskRow.prerequisite_count == 0,
            TaskRow.wait_until <= get_database_time(session),
            ~is_resource_busy,
        )
    )


def _build_expired_filter(session: Session) -> sa.ColumnElement[bool]:
    return sa.and_(TaskRow.state == "running", TaskRow.wait_until < get_database_time(session))


def _compute_lease_expiry(store: Store, session: Session) -> sa.ColumnElement[float]:
    return get_database_time(session) + store.settings.lease_seconds
