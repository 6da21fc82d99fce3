"""Submitting and managing queued jobs."""

from datetime import UTC, datetime
from typing import Any

from scenemill.config.jobs import dump_explicit_fields
from scenemill.errors import Conflict, InputError
from workers.jobs.base import JobConfig
from workers.jobs.registry import get_job_kind, get_kind_name, parse_job
from workers.queue.planner import plan_job
from workers.services.admission import admit_job
from workers.services.job_lists import summarize_jobs
from workers.services.retention import clear_run
from workers.services.views import JobDetail, LogEntry, Page
from workers.store import ended_jobs
from workers.store import jobs as job_store
from workers.store.models import DatasetRow, JobRow, SimulatorRow
from workers.store.store import Store


def build_job_values(config: JobConfig, uses: list[str]) -> dict[str, Any]:
    """Build the column values of a new job row."""
    kind_name = get_kind_name(config)
    job_name = get_job_kind(kind_name).get_job_name(config)
    return {"kind": kind_name, "name": job_name, "request": dump_explicit_fields(config), "uses": uses}


def submit_job(store: Store, config: JobConfig, idempotency_key: str | None) -> tuple[JobDetail, bool]:
    """Return (job, is_new). If `idempotency_key` is already in use, the job is the existing one with that key."""
    try:
        values = build_job_values(config, admit_job(store, config))
        job, is_new = job_store.add_job(store, plan_job, idempotency_key, **values)
    except InputError:
        # The existing job may itself be why admission failed, for example by having trained the named style.
        existing_job = store.find(JobRow, idempotency_key=idempotency_key) if idempotency_key else None
        if not existing_job:
            raise
        job, is_new = existing_job, False
    if not is_new and parse_job(job.request, job.uid) != config:
        raise Conflict(
            f"the idempotency key {idempotency_key!r} belongs to job {job.uid}, which differs; use a new key"
        )
    return describe_job(store, job, include_progress=not is_new), is_new


def get_job(store: Store, job_id: str) -> JobDetail:
    return describe_job(store, job_store.find_job(store, job_id))


def cancel_job(store: Store, job_id: str) -> JobDetail:
    return describe_job(store, job_store.cancel_job(store, job_id))


def retry_job(store: Store, job_id: str) -> JobDetail:
    """If a dataset or source was registered again since the job ended, its earlier checks are void, so it restarts."""
    job = job_store.find_job(store, job_id)
    ended_jobs.require_retryable(job)
    restart_cause = None
    for row_class in (DatasetRow, SimulatorRow):
        prefix = f"{row_class.get_noun()} "
        for name in (resource.removeprefix(prefix) for resource in job.uses if resource.startswith(prefix)):
            row = store.find(row_class, name=name)
            if not row:
                raise Conflict(f"job {job.uid} needs {prefix}{name}, which was removed; register it again")
            if job.finished_at and row.created_at > job.finished_at:
                restart_cause = f"{prefix}{name} was registered again"
    # Retention clears `uses` together with the tasks.
    uses = job.uses or admit_job(store, parse_job(job.request, f"job {job.uid}"), is_scheduled=True)
    return describe_job(store, ended_jobs.retry_job(store, job, plan_job, uses, restart_cause))


def delete_job(store: Store, job_id: str) -> None:
    """Also deletes its checkpoints and unfinished shards. A finished batch is retained."""
    clear_run(store, job_store.find_job(store, job_id), delete_job=True)


def read_job_log(store: Store, job_id: str, limit: int, cursor: int | None) -> Page[LogEntry]:
    """Oldest first. `next` is set on the last page too, so that a client can follow a running job."""
    lines = job_store.read_log(store, job_store.find_job(store, job_id), cursor or 0, limit)
    entries = [LogEntry(time=datetime.fromtimestamp(line.time, UTC), task=line.task, text=line.text) for line in lines]
    return Page(items=entries, next=lines[-1].id if lines else cursor)


def describe_job(store: Store, job: JobRow, include_progress: bool = True) -> JobDetail:
    (summary,) = summarize_jobs(store, [job], include_progress)
    return JobDetail(**dict(summary), request=job.request, result=job.result)
