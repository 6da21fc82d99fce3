"""Routes for jobs and schedules."""

import functools
import operator
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Body, Header, Request, Response

from frontend.api.authentication import TeamStore
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, OptionalName, PageSize, ResourceId
from scenemill.config.jobs import ScheduleConfig
from scenemill.core.fields import Name
from scenemill.core.schema import StrictModel
from scenemill.errors import InputError
from scenemill.queue_client import JOB_ORIGIN, MAX_PAGE_SIZE
from workers.services import job_configs, job_lists, jobs, processes, schedules
from workers.services.views import JobDetail, JobState, JobSummary, LogEntry, Page, ScheduleView

IdempotencyKey = Annotated[Name | None, Header(description="Resubmitting with the same key returns the same job.")]
router = APIRouter()


def notify_workers(request: Request) -> None:
    processes.notify_workers(request.app.state.store, request.app.state.broker)


def _validate_job_config(values: Any, _handler: object) -> StrictModel:
    """Validates by `kind`. Pydantic would try every member of the union, and report the errors of all."""
    try:
        return job_configs.parse_job(values, JOB_ORIGIN)
    except InputError as error:
        raise ValueError(str(error)) from None


def create_submission_router() -> APIRouter:
    """Built per app, because the body's schema is the union of the job kinds registered at that time."""
    config_union = functools.reduce(operator.or_, job_configs.list_job_config_classes())
    submission_router = APIRouter()

    @submission_router.post(
        "/jobs", status_code=201, responses={200: {"model": JobDetail, "description": "The existing job of this key."}}
    )
    def submit_job(
        store: TeamStore,
        config: Annotated[config_union, pydantic.WrapValidator(_validate_job_config), Body()],  # type: ignore[valid-type]
        request: Request,
        response: Response,
        idempotency_key: IdempotencyKey = None,
    ) -> JobDetail:
        job, is_new = jobs.submit_job(store, config, idempotency_key)
        response.status_code = 201 if is_new else 200
        notify_workers(request)
        return job

    return submission_router


@router.get("/jobs")
def list_jobs(
    store: TeamStore,
    limit: PageSize = DEFAULT_PAGE_SIZE,
    cursor: Cursor = None,
    state: JobState | None = None,
    schedule: OptionalName = None,
) -> Page[JobSummary]:
    return job_lists.list_jobs(store, limit, cursor, state, schedule)


@router.get("/jobs/{job_id}")
def show_job(store: TeamStore, job_id: ResourceId) -> JobDetail:
    return jobs.get_job(store, job_id)


@router.get("/jobs/{job_id}/logs")
def read_log(
    store: TeamStore, job_id: ResourceId, limit: PageSize = MAX_PAGE_SIZE, cursor: Cursor = None
) -> Page[LogEntry]:
    return jobs.read_job_log(store, job_id, limit, cursor)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(store: TeamStore, job_id: ResourceId) -> JobDetail:
    return jobs.cancel_job(store, job_id)


@router.post("/jobs/{job_id}/retry")
def retry_job(store: TeamStore, job_id: ResourceId, request: Request) -> JobDetail:
    job = jobs.retry_job(store, job_id)
    notify_workers(request)
    return job


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(store: TeamStore, job_id: ResourceId) -> None:
    jobs.delete_job(store, job_id)


@router.get("/schedules")
def list_schedules(store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None) -> Page[ScheduleView]:
    return schedules.list_schedules(store, limit, cursor)


@router.post("/schedules/{name:path}/runs", status_code=201)
def run_schedule_now(store: TeamStore, name: Name, request: Request) -> JobDetail:
    job = schedules.run_schedule_now(store, name)
    notify_workers(request)
    return job


@router.post("/schedules/{name:path}/pause")
def pause_schedule(store: TeamStore, name: Name) -> ScheduleView:
    return schedules.set_schedule_paused(store, name, True)


@router.post("/schedules/{name:path}/resume")
def resume_schedule(store: TeamStore, name: Name) -> ScheduleView:
    return schedules.set_schedule_paused(store, name, False)


@router.put("/schedules/{name:path}")
def put_schedule(store: TeamStore, name: Name, config: ScheduleConfig) -> ScheduleView:
    return schedules.put_schedule(store, name, config)


@router.get("/schedules/{name:path}")
def show_schedule(store: TeamStore, name: Name) -> ScheduleView:
    return schedules.get_schedule(store, name)


@router.delete("/schedules/{name:path}", status_code=204)
def delete_schedule(store: TeamStore, name: Name) -> None:
    schedules.delete_schedule(store, name)
