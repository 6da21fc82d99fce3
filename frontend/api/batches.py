"""Routes for batches, scores and reports."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from frontend.api.authentication import TeamStore
from frontend.api.downloads import make_file_response
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, FileName, OptionalName, PageSize, ResourceId
from scenemill.config.generation import ExportFormat
from scenemill.queue_client import ID_PATTERN
from workers.services import batches
from workers.services.views import BatchDetail, BatchSummary, Page, ScoreSummary

router = APIRouter()


@router.get("/batches")
def list_batches(
    store: TeamStore,
    limit: PageSize = DEFAULT_PAGE_SIZE,
    cursor: Cursor = None,
    schedule: OptionalName = None,
    accepted: bool | None = None,
) -> Page[BatchSummary]:
    return batches.list_batches(store, limit, cursor, schedule, accepted)


@router.get("/batches/{batch_id}")
def show_batch(store: TeamStore, batch_id: ResourceId) -> BatchDetail:
    return batches.get_batch(store, batch_id)


@router.delete("/batches/{batch_id}", status_code=204)
def delete_batch(store: TeamStore, batch_id: ResourceId) -> None:
    batches.delete_batch(store, batch_id)


@router.put("/batches/{batch_id}/pin")
def pin_batch(store: TeamStore, batch_id: ResourceId) -> BatchDetail:
    return batches.pin_batch(store, batch_id, True)


@router.delete("/batches/{batch_id}/pin")
def unpin_batch(store: TeamStore, batch_id: ResourceId) -> BatchDetail:
    return batches.pin_batch(store, batch_id, False)


@router.get("/batches/{batch_id}/files/{name}")
def download_batch_file(store: TeamStore, batch_id: ResourceId, name: FileName, request: Request) -> StreamingResponse:
    return make_file_response(request, batches.get_batch_file(store, batch_id, name))


@router.get("/batches/{batch_id}/exports/{format}")
def download_export(
    store: TeamStore, batch_id: ResourceId, format: ExportFormat, request: Request
) -> StreamingResponse:
    return make_file_response(request, batches.get_export_file(store, batch_id, format))


@router.get("/scores")
def list_scores(
    store: TeamStore,
    limit: PageSize = DEFAULT_PAGE_SIZE,
    cursor: Cursor = None,
    batch: Annotated[str | None, Query(pattern=ID_PATTERN)] = None,
    schedule: OptionalName = None,
) -> Page[ScoreSummary]:
    return batches.list_scores(store, limit, cursor, batch, schedule)


@router.get("/scores/{score_id}")
def show_report(store: TeamStore, score_id: ResourceId) -> dict[str, Any]:
    return batches.get_score_report(store, score_id)


@router.get("/scores/{score_id}/report.html")
def download_report_page(store: TeamStore, score_id: ResourceId, request: Request) -> StreamingResponse:
    return make_file_response(request, batches.get_report_page(store, score_id))
