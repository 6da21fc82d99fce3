"""Retrying, clearing and deleting jobs that have ended."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from scenemill.errors import Conflict
from workers.store.jobs import (
    JobPlanner,
    add_log_lines,
    advance_job,
    find_active_run,
    get_job_work_directory,
    has_running_task,
)
from workers.store.models import ACTIVE_JOB_STATES, JobBatchRow, JobRow, LogLineRow, ScheduleRow, SelectionRow, TaskRow
from workers.store.reservations import has_lost_reservation, release_reservations
from workers.store.selections import reclaim_selections
from workers.store.store import Store


def retry_job(store: Store, job: JobRow, planner: JobPlanner, uses: list[str], restart_cause: str | None) -> JobRow:
    """Requeue the stopped tasks. With `restart_cause`, the results of completed tasks are discarded too."""
    with store.begin_write() as session:
        store.lock_team(session)
        if job.schedule_id:
            session.get(ScheduleRow, job.schedule_id, with_for_update=True)
            active_uid = find_active_run(session, job.schedule_id)
            if active_uid and active_uid != job.uid:
                raise Conflict(f"job {active_uid} of the same schedule has not ended; wait for it, or cancel it")
        job = store.lock_row(session, JobRow, job.id)
        require_retryable(job)
        is_running = has_running_task(session, job)
        if not is_running and has_lost_reservation(store, session, job):
            restart_cause = "another job has used some of its graphs"
        if restart_cause:
            if is_running:
                raise Conflict(f"job {job.uid} is still stopping; retry it in a few seconds")
            _delete_tasks(store, session, job)
            add_log_lines(session, job.id, "retry", [f"Starting from the first stage, because {restart_cause}"])
        # A task that has not yet noticed the cancellation continues.
        job.state = "running" if is_running else "queued"
        job.error = None
        job.finished_at = None
        job.uses = sorted({*job.uses, *uses})
        update = sa.update(TaskRow).filter_by(job_id=job.id, state="stopped")
        session.execute(update.values(state="ready", failures=0, wait_until=0))
        advance_job(session, job, planner)
        return job


def require_retryable(job: JobRow) -> None:
    if job.state not in ("failed", "cancelled"):
        raise Conflict(f"job {job.uid} is {job.state}; only a failed or cancelled job can be retried")


def clear_job(store: Store, job: JobRow, delete_row: bool = False) -> None:
    """Delete an ended job's tasks and checkpoints, so that a retry starts over; with `delete_row`, the job too."""
    with store.begin_write() as session:
        job = store.lock_row(session, JobRow, job.id)
        if job.state in ACTIVE_JOB_STATES or has_running_task(session, job):
            raise Conflict(f"job {job.uid} is still active; cancel it and wait for it to stop")
        job.uses = []
        selection_ids = _delete_tasks(store, session, job)
        if delete_row:
            session.execute(sa.delete(JobBatchRow).filter_by(job_id=job.id))
            session.execute(sa.delete(LogLineRow).filter_by(job_id=job.id))
            session.delete(job)
    store.files.remove(get_job_work_directory(job))
    reclaim_selections(store, SelectionRow.id.in_(selection_ids))


def _delete_tasks(store: Store, session: Session, job: JobRow) -> list[int]:
    """Returns the row ids of the selections that the tasks had reserved."""
    session.execute(sa.delete(TaskRow).filter_by(job_id=job.id))
    return release_reservations(store, session, job.uid)
