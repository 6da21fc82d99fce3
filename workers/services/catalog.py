"""A team's graphs, selections, trained models and registered sources, as the API returns them."""

import threading
from collections.abc import Callable
from typing import Any

from scenemill.config.jobs import SampleJobConfig
from scenemill.config.sampling import SelectionConfig
from scenemill.errors import NotFound
from scenemill.graph_files import parse_graph
from workers.context import ServiceContext
from workers.jobs.base import JobResult
from workers.jobs.local_executor import execute_job
from workers.jobs.sample.kind import SampleJobKind
from workers.model_registry import LAYOUT_MODELS, STYLES, ModelRegistry
from workers.services.collection_statistics import CollectionStatistics, get_collection_statistics
from workers.services.graph_files import store_graph
from workers.services.views import CatalogEntry, Page, make_page
from workers.store.collections import find_collection, find_graph, format_graph_id, list_graph_digests
from workers.store.models import CollectionRow, DatasetRow, NamedRow, RegistrationRow, SelectionRow, SimulatorRow
from workers.store.selections import find_selection
from workers.store.store import Store

_SAMPLING_SEMAPHORE = threading.BoundedSemaphore(2)
"""Each sampling request holds the class counts of a whole graph pool in memory."""
_MODEL_REGISTRIES: dict[str, ModelRegistry[Any]] = {"styles": STYLES, "layout-models": LAYOUT_MODELS}
_PUBLIC_REGISTRATION_KEYS = ("format", "splits", "labels")
"""Paths and hosts are omitted: only operators may see them."""


def list_collections(store: Store, limit: int, cursor: int | None) -> Page[CatalogEntry]:
    rows = store.list_page(CollectionRow, limit, cursor)
    return _make_catalog_page(rows, limit, lambda row: {"classes": row.classes})


def get_collection(store: Store, name: str) -> CollectionStatistics:
    return get_collection_statistics(name, store=store)


def list_graph_ids(store: Store, name: str, limit: int, cursor: int | None) -> Page[str]:
    digests = list_graph_digests(store, find_collection(store, name), limit, cursor or 0)
    return make_page([format_graph_id(digest) for digest in digests.values()], list(digests), limit)


def get_graph(store: Store, graph_id: str) -> dict[str, Any]:
    """Return the graph in its file format."""
    if packed_graph := find_graph(store, graph_id):
        return packed_graph.unpack().model_dump(mode="json", exclude_none=True)
    raise NotFound(f"there is no graph {graph_id!r}; a collection lists its graphs")


def add_graph(store: Store, collection_name: str, values: Any) -> str:
    return store_graph(parse_graph(values), collection_name, store)


def create_selection(store: Store, config: SelectionConfig) -> JobResult:
    job_config = SampleJobConfig(kind="sample", **dict(config))
    SampleJobKind().require_resources(store, job_config)
    with _SAMPLING_SEMAPHORE:
        return execute_job(job_config, ServiceContext(store, labels=config.labels))


def list_selections(store: Store, limit: int, cursor: int | None) -> Page[CatalogEntry]:
    rows = store.list_page(SelectionRow, limit, cursor, SelectionRow.name.is_not(None))
    return _make_catalog_page(rows, limit, lambda row: row.summary)


def get_selection(store: Store, name: str) -> dict[str, Any]:
    """Return the summary as it was stored, with the selection's name."""
    return {"selection": name} | find_selection(store, name).summary


def list_trained_models(store: Store, kind: str, limit: int, cursor: int | None) -> Page[CatalogEntry]:
    """`kind` is "styles" or "layout-models". The bundled models are appended to the last page."""
    registry = _MODEL_REGISTRIES[kind]
    rows = store.list_page(registry.row_class, limit, cursor, registry.row_class.name.is_not(None))
    page = _make_catalog_page(rows, limit, lambda row: row.card)
    if page.next is None:
        page.items += [
            CatalogEntry(name=name, metadata=registry.load_bundled(name).card.model_dump(mode="json"))
            for name in registry.bundled_names
            if not store.find(registry.row_class, name=name)
        ]
    return page


def list_registered_sources(store: Store, kind: str, limit: int, cursor: int | None) -> Page[CatalogEntry]:
    """`kind` is "datasets" or "simulators"."""
    row_class: type[RegistrationRow] = DatasetRow if kind == "datasets" else SimulatorRow
    return _make_catalog_page(store.list_page(row_class, limit, cursor), limit, _get_public_description)


def _get_public_description(row: RegistrationRow) -> dict[str, Any]:
    return {key: row.description[key] for key in _PUBLIC_REGISTRATION_KEYS if key in row.description}


def _make_catalog_page[RowT: NamedRow](
    rows: list[RowT], limit: int, get_metadata: Callable[[RowT], dict[str, Any]]
) -> Page[CatalogEntry]:
    entries = [CatalogEntry(name=row.name or "", metadata=get_metadata(row)) for row in rows]
    return make_page(entries, [row.id for row in rows], limit)
