"""Listing jobs. This module keeps its imports minimal, because they dominate the run time of `jobs list`."""

from workers.services.views import JobProgress, JobSummary, Page, get_verdict_name, make_page
from workers.store.jobs import StageProgress, get_stage_progress
from workers.store.models import BatchRow, JobRow
from workers.store.schedules import find_schedule, get_schedule_names
from workers.store.store import Store


def list_jobs(
    store: Store, limit: int, cursor: int | None, state: str | None, schedule: str | None
) -> Page[JobSummary]:
    conditions = [JobRow.state == state] if state else []
    if schedule:
        conditions.append(JobRow.schedule_id == find_schedule(store, schedule).id)
    jobs = store.list_page(JobRow, limit, cursor, *conditions)
    return make_page(summarize_jobs(store, jobs), [job.id for job in jobs], limit)


def summarize_jobs(store: Store, jobs: list[JobRow], include_progress: bool = True) -> list[JobSummary]:
    progress_by_job_id = get_stage_progress(store, jobs) if include_progress else {}
    schedule_names = get_schedule_names(store, jobs)
    batch_ids = {job.id: batch_id for job in jobs if (batch_id := _get_batch_id(job))}
    is_removed = BatchRow.digest.in_(batch_ids.values()) & (BatchRow.state != "ready")
    removed_batches = store.list_page(BatchRow, len(batch_ids), None, is_removed) if batch_ids else []
    removed_ids = {batch.digest for batch in removed_batches}
    return [
        JobSummary(
            id=job.uid,
            kind=job.kind,
            name=job.name,
            state=job.state,
            progress=_to_job_progress(progress_by_job_id.get(job.id)),
            error=job.error,
            schedule=schedule_names.get(job.schedule_id),
            seed=job.request.get("seed", 0),
            batch=batch_ids.get(job.id),
            batch_removed=batch_ids.get(job.id) in removed_ids,
            accepted=job.accepted,
            verdict=get_verdict_name(job.accepted) if job.id in batch_ids else None,
            reason=(job.result or {}).get("reason"),
            created_at=job.created_at,
            finished_at=job.finished_at,
        )
        for job in jobs
    ]


def _get_batch_id(job: JobRow) -> str | None:
    """A job that generates a batch has the batch's manifest under `batch` in its result.

    This reads the result instead of asking the job's kind, because importing a kind triples the import time.
    """
    manifest = (job.result or {}).get("batch")
    return manifest.get("id") if isinstance(manifest, dict) else None


def _to_job_progress(progress: StageProgress | None) -> JobProgress | None:
    if not progress:
        return None
    return JobProgress(
        stage=progress.action,
        task_count=progress.task_count,
        completed_task_count=progress.completed_task_count,
        fraction_complete=progress.fraction_complete,
    )
