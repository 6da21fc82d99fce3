"""The pages of styles, layout models, collections and selections."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response

from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor
from frontend.web.job_forms import make_job_form_url
from frontend.web.pages import SessionStore, redirect_to, render_page
from scenemill.core.fields import Name
from scenemill.core.labels import LabelSet
from scenemill.errors import NotFound
from scenemill.queue_client import MAX_PAGE_SIZE
from workers.services import catalog, retention
from workers.services.access import Store
from workers.services.image_layers import get_display_colors
from workers.services.resource_names import list_bundled_model_names

_ResourceKind = Literal["style", "layout-model", "collection", "selection"]
_REMOVERS: dict[_ResourceKind, tuple[Callable[[Store, str], object], str]] = {
    "style": (retention.remove_style, "/styles"),
    "layout-model": (retention.remove_layout_model, "/styles"),
    "collection": (retention.remove_collection, "/collections"),
    "selection": (retention.remove_selection, "/selections"),
}
"""The service that deletes a resource, and the page to show afterwards."""
_GRAPH_TABS = {"collections": "/collections", "selections": "/selections"}
router = APIRouter()


@router.get("/styles")
def list_styles(request: Request, store: SessionStore) -> Response:
    return render_page(
        request,
        "styles",
        styles=catalog.list_trained_models(store, "styles", MAX_PAGE_SIZE, None).items,
        layout_models=catalog.list_trained_models(store, "layout-models", MAX_PAGE_SIZE, None).items,
        bundled_names=list_bundled_model_names(store),
    )


@router.get("/styles/{name:path}")
def show_style(request: Request, store: SessionStore, name: Name) -> Response:
    cards = {
        entry.name: entry.metadata for entry in catalog.list_trained_models(store, "styles", MAX_PAGE_SIZE, None).items
    }
    if name not in cards:
        raise NotFound(f"there is no style {name!r}; it may have been deleted")
    return render_page(
        request,
        "style",
        name=name,
        card=cards[name],
        colors=get_display_colors(LabelSet.model_validate(cards[name]["labels"])),
        is_bundled=name in list_bundled_model_names(store)["styles"],
        batch_form_url=make_job_form_url("batch", {"capture": {"count": 300}, "generate": {"style": name}}),
        style_form_url=make_job_form_url("style", {"name": f"{name}-2", "start_from": name}),
    )


@router.get("/collections")
def list_collections(request: Request, store: SessionStore, cursor: Cursor = None) -> Response:
    page = catalog.list_collections(store, DEFAULT_PAGE_SIZE, cursor)
    return render_page(request, "collections", page=page, tabs=_make_tabs("collections"))


@router.get("/collections/{name:path}")
def show_collection(request: Request, store: SessionStore, name: Name, cursor: Cursor = None) -> Response:
    return render_page(
        request,
        "collection",
        statistics=catalog.get_collection(store, name),
        page=catalog.list_graph_ids(store, name, DEFAULT_PAGE_SIZE, cursor),
        batch_form_url=make_job_form_url("batch", {"collection": [name]}),
        selection_form_url=make_job_form_url("sample", {"collections": [name]}),
    )


@router.get("/selections")
def list_selections(request: Request, store: SessionStore, cursor: Cursor = None) -> Response:
    page = catalog.list_selections(store, DEFAULT_PAGE_SIZE, cursor)
    return render_page(request, "selections", page=page, tabs=_make_tabs("selections"))


@router.get("/selections/{name:path}")
def show_selection(request: Request, store: SessionStore, name: Name) -> Response:
    summary = catalog.get_selection(store, name)
    settings = {key: summary[key] for key in ("collections", "count", "strategy", "require", "unused", "seed")}
    return render_page(
        request,
        "selection",
        name=name,
        summary=summary,
        batch_form_url=make_job_form_url("batch", {"selection": name}),
        selection_form_url=make_job_form_url(
            "sample", settings | {"focus": list(summary["focus"]), "save": f"{name}-2"}
        ),
    )


@router.post("/delete/{kind}")
def delete_resource(store: SessionStore, kind: _ResourceKind, name: Annotated[Name, Form()]) -> Response:
    remove_resource, list_path = _REMOVERS[kind]
    remove_resource(store, name)
    return redirect_to(list_path)


def _make_tabs(current_name: str) -> list[tuple[str, str, bool]]:
    return [(name, path, name == current_name) for name, path in _GRAPH_TABS.items()]
