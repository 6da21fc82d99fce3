"""Exporting stored graphs to files, and importing graph files."""

from itertools import batched
from pathlib import Path
from typing import Any

import pydantic

from graphgen.graphs import count_classes
from scenemill.core.graph import SceneGraph
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.datasets.files import list_files
from scenemill.errors import InputError
from scenemill.graph_files import EXTENSIONS, read_graph, write_graph
from scenemill.runtime.outputs import OutputDirectory
from scenemill.runtime.progress import track_progress
from workers.context import JobContext
from workers.services.access import open_store
from workers.services.views import ServiceResult
from workers.store.collections import (
    add_graphs,
    find_collection,
    find_graph,
    list_graph_row_ids,
    load_graphs,
    open_capture,
)
from workers.store.store import Store

_GRAPHS_PER_COMMIT = 160


class GraphListEntry(ServiceResult):
    id: str
    nodes: dict[str, int]
    """The number of nodes of each class."""


class GraphList(ServiceResult):
    collection: str
    graphs: list[GraphListEntry]


class GraphExportResult(ServiceResult):
    collection: str
    graph_count: int = pydantic.Field(alias="graphs")
    output_directory: str = pydantic.Field(alias="out")


class GraphImportResult(ServiceResult):
    collection: str
    file_count: int = pydantic.Field(alias="files")
    added_count: int = pydantic.Field(alias="added")


def open_graph(reference: str | Path, labels: str | None = None) -> SceneGraph:
    """`reference` is a graph file or a stored graph's id; `labels` names a label set."""
    context = JobContext(labels=labels)
    return resolve_graph(context, reference, context.labels)


def resolve_graph(context: JobContext, reference: str | Path, labels: LabelSet | None) -> SceneGraph:
    if Path(reference).expanduser().exists() or Path(reference).suffix:
        return read_graph(reference, labels)
    if packed_graph := find_graph(context.store, str(reference)):
        return packed_graph.unpack()
    raise InputError(f"{reference}: neither a file nor a stored graph's id; `scenemill graphs list` shows the ids")


def list_graphs(collection: str, limit: int) -> GraphList:
    store = open_store()
    row_ids = list_graph_row_ids(store, find_collection(store, collection), limit)
    counts_by_id = {graph.id: count_classes(graph.unpack()).classes for graph in load_graphs(store, row_ids)}
    entries = [
        GraphListEntry(id=graph_id, nodes={name: count.instance_count for name, count in class_counts.items()})
        for graph_id, class_counts in counts_by_id.items()
    ]
    return GraphList(collection=collection, graphs=entries)


def export_graphs(collection: str, output_directory: Path) -> GraphExportResult:
    output = OutputDirectory(output_directory, compute_digest("graphs", collection))
    store = open_store()
    row_ids = list_graph_row_ids(store, find_collection(store, collection))
    with output.acquire_lock(), output.stage_files() as staging_directory:
        for graph in track_progress(load_graphs(store, row_ids), "Exporting", len(row_ids)):
            write_graph(graph.unpack(), staging_directory / f"{graph.id}.json")
        graph_count = sum(1 for _ in staging_directory.iterdir())
    return GraphExportResult(collection=collection, graph_count=graph_count, output_directory=str(output.path))


def import_graphs(paths: list[Path], collection: str, labels: str | None = None) -> GraphImportResult:
    """All files are validated before any is stored. A graph that is already in the collection is not added again."""
    context = JobContext(labels=labels)
    files = [file for path in paths for file in _list_graph_files(path.expanduser())]
    files_by_graph_id: dict[str, Path] = {}
    has_masks = True
    for file in track_progress(files, "Checking", transient=True):
        graph = read_graph(file, context.labels)
        files_by_graph_id.setdefault(graph.pack().id, file)
        has_masks &= graph.is_laid_out
    capture = open_capture(context.store, collection, _make_import_settings(list(files_by_graph_id), has_masks))
    remaining_files = list(files_by_graph_id.values())[capture.frame_count :]
    added_count = 0
    for chunk in batched(track_progress(remaining_files, "Importing", transient=True), _GRAPHS_PER_COMMIT):
        graphs = [read_graph(file, context.labels) for file in chunk]
        added_count += add_graphs(context.store, capture, [(graph.pack(), count_classes(graph)) for graph in graphs])
    return GraphImportResult(collection=collection, file_count=len(files), added_count=added_count)


def store_graph(graph: SceneGraph, collection: str, store: Store | None = None) -> str:
    """Add `graph` to the collection unless it is already there. Returns the graph's id."""
    store = store or open_store()
    packed_graph = graph.pack()
    capture = open_capture(store, collection, _make_import_settings([packed_graph.id], graph.is_laid_out))
    if not capture.frame_count:
        add_graphs(store, capture, [(packed_graph, count_classes(graph))])
    return packed_graph.id


def _make_import_settings(graph_ids: list[str], has_masks: bool) -> dict[str, Any]:
    return {"source": "import", "files": compute_digest(graph_ids), "masks": has_masks}


def _list_graph_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(list_files(path, EXTENSIONS)):
        return files
    raise InputError(
        f"{path}: contains no {', '.join(EXTENSIONS)} files; pass the directory that `graphs export` wrote"
    )
