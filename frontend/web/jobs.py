"""The job list and job detail pages."""

from dataclasses import dataclass
from typing import Any, get_args

from fastapi import APIRouter, Request, Response

from frontend.api.jobs import notify_workers
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, ResourceId
from frontend.web.formatting import quote_segment
from frontend.web.pages import SessionStore, make_url, redirect_to, render_page
from workers.services import job_configs, job_lists, jobs
from workers.services.access import Store
from workers.services.job_logs import read_log_tail
from workers.services.references import JobReference, find_job_references
from workers.services.views import JobDetail, JobState, JobSummary

_MAX_LOG_LINES = 500
_MAX_THUMBNAILS = 8
router = APIRouter()


@dataclass(frozen=True)
class JobItem:
    """A job as the pages show it."""

    summary: JobSummary
    reference: JobReference

    @property
    def is_active(self) -> bool:
        return self.summary.state in ("queued", "running")

    @property
    def action(self) -> str | None:
        if self.is_active:
            return "cancel"
        return None if self.summary.state == "succeeded" else "retry"


def make_job_items(store: Store, summaries: list[JobSummary]) -> list[JobItem]:
    references = find_job_references(store, summaries)
    return [JobItem(summary, references[summary.id]) for summary in summaries]


def list_thumbnail_paths(job: JobDetail) -> list[str]:
    """The paths of the first samples of the job's batch."""
    if not (job.batch and job.result) or job.batch_removed:
        return []
    return [f"/batches/{job.batch}/{index}" for index in range(min(job.result["batch"]["count"], _MAX_THUMBNAILS))]


@router.get("/")
@router.get("/jobs")
def list_jobs(request: Request, store: SessionStore, cursor: Cursor = None, state: JobState | None = None) -> Response:
    page = job_lists.list_jobs(store, DEFAULT_PAGE_SIZE, cursor, state, None)
    tabs = [(name or "all", make_url("/jobs", {"state": name}), name == state) for name in (None, *get_args(JobState))]
    is_first_visit = not (page.items or state or cursor)
    items = make_job_items(store, page.items)
    return render_page(request, "jobs", page=page, jobs=items, tabs=tabs, is_first_visit=is_first_visit)


@router.get("/jobs/{job_id}")
def show_job(request: Request, store: SessionStore, job_id: ResourceId) -> Response:
    job = jobs.get_job(store, job_id)
    (item,) = make_job_items(store, [job])
    result = job.result or {}
    score = result.get("score") or result
    return render_page(
        request,
        "job",
        job=job,
        item=item,
        score=score if {"id", "headline"} <= score.keys() else None,
        improvement=result if "remedies" in result else None,
        download_path=_get_download_path(job, item.reference),
        result_links=_list_result_links(job.kind, result),
        thumbnail_paths=list_thumbnail_paths(job),
        has_form=job.kind in job_configs.list_form_config_classes(),
        log_lines=read_log_tail(store, job_id, _MAX_LOG_LINES),
    )


@router.post("/jobs/{job_id}/cancel")
def cancel_job(store: SessionStore, job_id: ResourceId) -> Response:
    job = jobs.cancel_job(store, job_id)
    return redirect_to(f"/jobs/{job.id}")


@router.post("/jobs/{job_id}/retry")
def retry_job(request: Request, store: SessionStore, job_id: ResourceId) -> Response:
    job = jobs.retry_job(store, job_id)
    notify_workers(request)
    return redirect_to(f"/jobs/{job.id}")


@router.post("/jobs/{job_id}/delete")
def delete_job(store: SessionStore, job_id: ResourceId) -> Response:
    jobs.delete_job(store, job_id)
    return redirect_to("/jobs")


def _get_download_path(job: JobDetail, reference: JobReference) -> str | None:
    is_available = job.kind == "export" and all(batch.is_stored for batch in reference.input_batches)
    return job.result["path"] if is_available and job.result else None


def _list_result_links(kind: str, result: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return (noun, name, path) for each named resource that the job created."""
    names = {noun: result.get(noun) for noun in ("collection", "selection", "style")}
    names["dataset"] = result.get("name") if kind == "dataset" else None
    return [(noun, name, f"/{noun}s/{quote_segment(name)}") for noun, name in names.items() if isinstance(name, str)]
