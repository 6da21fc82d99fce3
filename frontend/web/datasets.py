"""The dataset list, the upload form, and a dataset's gallery and sample viewer."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from frontend.api.jobs import notify_workers
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor
from frontend.web import viewer
from frontend.web.config_form import ConfigForm
from frontend.web.formatting import quote_segment
from frontend.web.pages import SessionStore, make_image_response, make_url, redirect_to, render_page
from frontend.web.viewer import GALLERY_PAGE_SIZE, SampleIndex, StartPosition
from scenemill.core.fields import Name
from scenemill.core.schema import StrictModel
from scenemill.errors import InputError
from workers.services import catalog, uploads
from workers.services.access import Store
from workers.services.dataset_gallery import DatasetGallery
from workers.services.image_layers import LayerName, encode_layer, get_display_colors
from workers.services.resource_names import list_resource_names

router = APIRouter()


class _UploadFields(StrictModel):
    name: Name
    labels: Name | None = None
    """The label set of a plain directory of images and masks that has no `labels.yaml`."""
    unlabelled: bool = False
    """The archive has only images, from which a style can be trained."""


@router.get("/datasets")
def list_datasets(request: Request, store: SessionStore, cursor: Cursor = None) -> Response:
    return render_page(
        request, "datasets", page=catalog.list_registered_sources(store, "datasets", DEFAULT_PAGE_SIZE, cursor)
    )


@router.get("/new-dataset")
def show_upload_form(request: Request, store: SessionStore) -> Response:
    return _render_upload_form(request, store, ConfigForm(_UploadFields, {}))


@router.post("/datasets/upload")
async def upload_dataset(request: Request, store: SessionStore) -> Response:
    # FastAPI would spool a declared body to disk before it authenticates the request.
    async with request.form(max_files=1) as fields:
        form = ConfigForm(_UploadFields, {name: value for name, value in fields.items() if isinstance(value, str)})
        return await run_in_threadpool(_submit_upload, request, store, form, fields.get("archive"))


@router.post("/datasets/delete")
def delete_dataset(store: SessionStore, name: Annotated[Name, Form()]) -> Response:
    uploads.remove_uploaded_dataset(store, name)
    return redirect_to("/datasets")


@router.get("/datasets/{name}")
def show_dataset(
    request: Request,
    store: SessionStore,
    name: Name,
    split: Annotated[Name | None, Query()] = None,
    start: StartPosition = 0,
) -> Response:
    gallery = DatasetGallery(store, name, split)
    thumbnails = [
        viewer.Thumbnail(
            _get_sample_path(gallery, index), _get_sample_path(gallery, index), gallery.get_image_name(index)
        )
        for index in range(gallery.image_count)[start : start + GALLERY_PAGE_SIZE]
    ]
    return render_page(
        request,
        "dataset",
        gallery=gallery,
        tabs=[
            (f"{other} ({count:,})", make_url(_get_dataset_path(gallery), {"split": other}), other == gallery.split)
            for other, count in gallery.image_counts.items()
        ],
        colors=get_display_colors(gallery.labels),
        thumbnails=thumbnails,
        pager=viewer.make_gallery_pager(start, gallery.image_count, lambda other: _get_page_url(gallery, other)),
    )


@router.get("/datasets/{name}/{split}/{index}")
def show_dataset_sample(request: Request, store: SessionStore, name: Name, split: Name, index: SampleIndex) -> Response:
    gallery = DatasetGallery(store, name, split)
    return render_page(
        request,
        "sample",
        title=gallery.get_image_name(index),
        path=_get_sample_path(gallery, index),
        gallery_name=f"{name}@{split}",
        gallery_url=_get_page_url(gallery, viewer.get_page_start(index)),
        pager=viewer.make_sample_pager(
            range(gallery.image_count), index, lambda other: _get_sample_path(gallery, other)
        ),
        captions=[],
        objects=[],
        legend=viewer.make_legend(gallery.labels, gallery.count_class_pixels(index)),
        editor_url=None,
    )


@router.get("/datasets/{name}/{split}/{index}/{layer}")
def get_dataset_layer(store: SessionStore, name: Name, split: Name, index: SampleIndex, layer: LayerName) -> Response:
    return make_image_response(encode_layer(DatasetGallery(store, name, split), index, layer))


def _submit_upload(request: Request, store: Store, form: ConfigForm[_UploadFields], archive: object) -> Response:
    fields = form.validate(form.parse_values())
    if not isinstance(archive, UploadFile):
        form.add_error("the archive is missing; choose a zip or tar file")
    elif fields:
        try:
            job = uploads.upload_dataset(store, fields.name, archive.file, fields.labels, fields.unlabelled)
        except InputError as error:
            form.add_error(str(error))
        else:
            notify_workers(request)
            return redirect_to(f"/jobs/{job.id}")
    return _render_upload_form(request, store, form)


def _render_upload_form(request: Request, store: Store, form: ConfigForm[_UploadFields]) -> Response:
    return render_page(
        request,
        "dataset-form",
        422 if form.errors else 200,
        root_section=form.build_sections(list_resource_names(store), ()),
        errors=form.errors,
        max_upload_mb=store.settings.max_upload_bytes >> 20,
    )


def _get_dataset_path(gallery: DatasetGallery) -> str:
    return f"/datasets/{quote_segment(gallery.name)}"


def _get_page_url(gallery: DatasetGallery, start: int) -> str:
    return make_url(_get_dataset_path(gallery), {"split": gallery.split, "start": start or None})


def _get_sample_path(gallery: DatasetGallery, index: int) -> str:
    return f"{_get_dataset_path(gallery)}/{quote_segment(gallery.split)}/{index}"
