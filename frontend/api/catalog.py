"""Routes for graphs, selections, trained models and registered sources."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from frontend.api.authentication import TeamStore
from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, PageSize, ResourceId
from scenemill.config.sampling import SelectionConfig
from scenemill.core.fields import Name
from workers.services import catalog, retention
from workers.services.views import CatalogEntry, Page

router = APIRouter()


@router.get("/collections")
def list_collections(
    store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None
) -> Page[CatalogEntry]:
    return catalog.list_collections(store, limit, cursor)


@router.get("/collections/{name:path}")
def show_collection(store: TeamStore, name: Name) -> dict[str, Any]:
    return catalog.get_collection(store, name).model_dump(mode="json")


@router.delete("/collections/{name:path}", status_code=204)
def delete_collection(store: TeamStore, name: Name) -> None:
    retention.remove_collection(store, name)


@router.get("/graphs")
def list_graphs(
    store: TeamStore, collection: Name, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None
) -> Page[str]:
    return catalog.list_graph_ids(store, collection, limit, cursor)


@router.post("/graphs", status_code=201)
def add_graph(store: TeamStore, collection: Name, graph: Annotated[dict[str, Any], Body()]) -> dict[str, str]:
    """The body follows `graph.schema.json`."""
    return {"id": catalog.add_graph(store, collection, graph)}


@router.get("/graphs/{graph_id}")
def show_graph(store: TeamStore, graph_id: ResourceId) -> dict[str, Any]:
    return catalog.get_graph(store, graph_id)


@router.post("/selections", status_code=201)
def create_selection(store: TeamStore, config: SelectionConfig) -> dict[str, Any]:
    return catalog.create_selection(store, config).to_json()


@router.get("/selections")
def list_selections(store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None) -> Page[CatalogEntry]:
    return catalog.list_selections(store, limit, cursor)


@router.get("/selections/{name:path}")
def show_selection(store: TeamStore, name: Name) -> dict[str, Any]:
    return catalog.get_selection(store, name)


@router.delete("/selections/{name:path}", status_code=204)
def delete_selection(store: TeamStore, name: Name) -> None:
    retention.remove_selection(store, name)


@router.get("/styles")
def list_styles(store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None) -> Page[CatalogEntry]:
    return catalog.list_trained_models(store, "styles", limit, cursor)


@router.delete("/styles/{name:path}", status_code=204)
def delete_style(store: TeamStore, name: Name) -> None:
    retention.remove_style(store, name)


@router.delete("/layout-models/{name:path}", status_code=204)
def delete_layout_model(store: TeamStore, name: Name) -> None:
    retention.remove_layout_model(store, name)


@router.get("/layout-models")
def list_layout_models(
    store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None
) -> Page[CatalogEntry]:
    return catalog.list_trained_models(store, "layout-models", limit, cursor)


@router.get("/datasets")
def list_datasets(store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None) -> Page[CatalogEntry]:
    return catalog.list_registered_sources(store, "datasets", limit, cursor)


@router.get("/simulators")
def list_simulators(store: TeamStore, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: Cursor = None) -> Page[CatalogEntry]:
    return catalog.list_registered_sources(store, "simulators", limit, cursor)
