"""The batch list, and a batch's gallery, sample viewer, actions and comparison."""

from dataclasses import dataclass
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Depends, Form, Query, Request, Response

from frontend.api.jobs import notify_workers
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, ResourceId
from frontend.web import viewer
from frontend.web.formatting import format_percent
from frontend.web.pages import SessionStore, make_image_response, make_url, redirect_to, render_page
from frontend.web.scores import make_score_items
from frontend.web.viewer import GALLERY_PAGE_SIZE, SampleIndex, StartPosition
from scenemill.batches.samples import SampleRecord
from scenemill.config.generation import ExportFormat
from scenemill.core.fields import Name
from scenemill.errors import InputError
from workers.services import batch_comparison, batches, job_configs, jobs
from workers.services.gallery import BatchGallery, SampleOrder
from workers.services.image_layers import LayerName, encode_layer, get_display_colors

_ORDER_TITLES: dict[SampleOrder, str] = {
    "class": "Most of the class first",
    "agreement": "Lowest agreement first",
    "index": "By index",
}
_COMPARED_SAMPLE_COUNT = 4
router = APIRouter()


@dataclass(frozen=True)
class _GalleryQuery:
    class_name: Annotated[str, Query(alias="class", max_length=64)] = ""
    order: Annotated[str, Query(max_length=16)] = ""

    def resolve_order(self, gallery: BatchGallery) -> SampleOrder:
        orders = gallery.list_orders(self.class_name)
        return next((order for order in orders if order == self.order), orders[0])

    def find_samples(self, gallery: BatchGallery) -> list[int]:
        return gallery.find_samples(self.class_name, self.resolve_order(gallery)).tolist()

    def make_url(self, path: str, start: int = 0) -> str:
        return make_url(path, {"class": self.class_name, "order": self.order, "start": start or None})


GalleryQuery = Annotated[_GalleryQuery, Depends()]


@router.get("/batches")
def list_batches(request: Request, store: SessionStore, cursor: Cursor = None) -> Response:
    return render_page(request, "batches", page=batches.list_batches(store, DEFAULT_PAGE_SIZE, cursor, None, None))


@router.get("/batches/{batch_id}")
def show_batch(
    request: Request, store: SessionStore, batch_id: ResourceId, query: GalleryQuery, start: StartPosition = 0
) -> Response:
    if removed_batch := batches.find_removed_batches(store, [batch_id]).get(batch_id):
        return render_page(request, "removed-batch", 410, batch=removed_batch)
    batch = batches.get_batch(store, batch_id)
    gallery = BatchGallery(store, batch_id)
    path = f"/batches/{batch.id}"
    indices = query.find_samples(gallery)
    # The default has no value in the form, so that choosing a class also selects the order by that class.
    default_order, *other_orders = gallery.list_orders(query.class_name)
    thumbnails = [
        viewer.Thumbnail(
            path=f"{path}/{record.index}",
            viewer_url=query.make_url(f"{path}/{record.index}"),
            title=_get_sample_title(record),
            captions=_list_captions(record, query.class_name),
        )
        for record in gallery.read_records(indices[start : start + GALLERY_PAGE_SIZE])
    ]
    return render_page(
        request,
        "batch",
        batch=batch,
        manifest=gallery.manifest,
        export_formats=get_args(ExportFormat),
        scores=make_score_items(store, batches.list_scores(store, DEFAULT_PAGE_SIZE, None, batch.id).items),
        class_frequencies=gallery.list_class_frequencies(),
        colors=get_display_colors(gallery.labels),
        class_name=query.class_name,
        selected_order=query.resolve_order(gallery),
        order_choices={"": _ORDER_TITLES[default_order]} | {order: _ORDER_TITLES[order] for order in other_orders},
        thumbnails=thumbnails,
        pager=viewer.make_gallery_pager(start, len(indices), lambda page_start: query.make_url(path, page_start)),
    )


@router.get("/batches/{batch_id}/{index}")
def show_sample(
    request: Request, store: SessionStore, batch_id: ResourceId, index: SampleIndex, query: GalleryQuery
) -> Response:
    gallery = BatchGallery(store, batch_id)
    record = gallery.read_record(index)
    indices = query.find_samples(gallery)
    if index not in indices:
        query = _GalleryQuery()
        indices = query.find_samples(gallery)
    position = indices.index(index)
    path = f"/batches/{batch_id}"
    return render_page(
        request,
        "sample",
        title=_get_sample_title(record),
        path=f"{path}/{index}",
        gallery_name=gallery.name,
        gallery_url=query.make_url(path, viewer.get_page_start(position)),
        pager=viewer.make_sample_pager(indices, position, lambda other: query.make_url(f"{path}/{other}")),
        captions=_list_captions(record, query.class_name),
        size=record.source.size if record.source else gallery.manifest.size,
        objects=record.objects,
        colors=get_display_colors(gallery.labels),
        legend=viewer.make_legend(gallery.labels, record.pixels),
        editor_url=make_url("/editor", {"batch": gallery.manifest.id, "sample": index}) if record.graph else None,
    )


@router.get("/batches/{batch_id}/{index}/{layer}")
def get_sample_layer(store: SessionStore, batch_id: ResourceId, index: SampleIndex, layer: LayerName) -> Response:
    return make_image_response(encode_layer(BatchGallery(store, batch_id), index, layer))


@router.post("/batches/{batch_id}/export")
def export_batch(
    request: Request, store: SessionStore, batch_id: ResourceId, export_format: Annotated[str, Form(alias="format")]
) -> Response:
    values: dict[str, Any] = {"kind": "export", "batch": batch_id, "format": export_format}
    job, _ = jobs.submit_job(store, job_configs.parse_job(values, "the export"), None)
    notify_workers(request)
    return redirect_to(f"/jobs/{job.id}")


@router.post("/batches/{batch_id}/pin")
def pin_batch(store: SessionStore, batch_id: ResourceId, pinned: Annotated[bool, Form()]) -> Response:
    return redirect_to(f"/batches/{batches.pin_batch(store, batch_id, pinned).id}")


@router.post("/batches/{batch_id}/delete")
def delete_batch(store: SessionStore, batch_id: ResourceId) -> Response:
    batches.delete_batch(store, batch_id)
    return redirect_to("/batches")


@router.get("/compare")
def compare_batches(
    request: Request, store: SessionStore, batch_ids: Annotated[list[Name] | None, Query(alias="batch")] = None
) -> Response:
    if batch_ids is None or len(batch_ids) != 2:
        raise InputError("a comparison takes exactly two batches; select two in the list")
    comparison = batch_comparison.compare_batches(store, *batch_ids)
    thumbnail_paths = {
        batch.id: [f"/batches/{batch.id}/{index}" for index in range(min(batch.count, _COMPARED_SAMPLE_COUNT))]
        for batch in (side.batch for side in comparison.sides)
    }
    return render_page(request, "compare", comparison=comparison, thumbnail_paths=thumbnail_paths)


def _get_sample_title(record: SampleRecord) -> str:
    return record.source.name if record.source else f"Sample {record.index}"


def _list_captions(record: SampleRecord, class_name: str) -> list[str]:
    captions = []
    if class_name:
        fraction = record.pixels.get(class_name, 0) / sum(record.pixels.values())
        captions.append(f"{format_percent(fraction)} {class_name}")
    if record.agreement:
        captions.append(f"agreement {format_percent(record.agreement.score, 0)}")
    return captions + [tag for tag in (record.condition, record.backend) if tag]
