"""Collections of graphs, and the captures that populate them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from scenemill.core.class_counts import GraphCounts
from scenemill.core.graph import PackedGraph
from scenemill.core.schema import compute_digest
from scenemill.errors import Conflict, TransientError
from workers.store.counts import pack_counts
from workers.store.models import (
    BatchRow,
    CaptureRow,
    CollectionRow,
    GraphRow,
    GraphSummaryRow,
    SelectedGraphRow,
    SelectionRow,
)
from workers.store.store import Store, get_or_create

_GRAPHS_PER_QUERY = 500


def format_graph_id(digest: int) -> str:
    return f"{digest:015x}"


def find_collection(store: Store, name: str) -> CollectionRow:
    return store.get_by_name(CollectionRow, name, "scenemill capture")


def open_capture(
    store: Store, collection_name: str, settings: dict[str, Any], is_temporary: bool = False
) -> CaptureRow:
    """Get the collection's capture with these `settings`, as an earlier run left it, or create it."""
    with store.begin_write() as session:
        collection_key = {"team_id": store.team_id, "name": collection_name}
        collection = get_or_create(session, CollectionRow, collection_key, classes=[], is_temporary=is_temporary)
        if collection.is_temporary and not is_temporary:  # It is now needed beyond the run that created it.
            collection.is_temporary = False
        capture_key = {"collection_id": collection.id, "digest": compute_digest(settings)}
        return get_or_create(session, CaptureRow, capture_key, settings=settings, frame_count=0)


def add_graphs(store: Store, capture: CaptureRow, graphs: list[tuple[PackedGraph, GraphCounts]]) -> int:
    """Store the capture's next graphs and advance its `frame_count` in one transaction.

    Returns the number of new graphs.
    """
    with store.begin_write() as session:
        collection = store.lock_row(session, CollectionRow, capture.collection_id)
        update = (
            sa.update(CaptureRow)
            .filter_by(id=capture.id, frame_count=capture.frame_count)
            .values(frame_count=capture.frame_count + len(graphs))
        )
        if not session.scalar(update.returning(CaptureRow.id)):
            raise TransientError(
                f"another run is writing the same capture to collection {collection.name!r}; wait for it to finish"
            )
        # A recording that was repaired or extended is read again, and must not duplicate its earlier graphs.
        duplicates = (
            sa.select(GraphSummaryRow.digest, GraphSummaryRow.collection_id, GraphRow.capture_id)
            .join(GraphRow)
            .where(GraphSummaryRow.digest.in_([int(graph.id, 16) for graph, _ in graphs]))
        )
        existing_digests = {
            row.digest
            for row in session.execute(duplicates)
            if row.collection_id == collection.id and row.capture_id != capture.id
        }
        new_graphs = [(graph, counts) for graph, counts in graphs if int(graph.id, 16) not in existing_digests]
        if new_graphs:
            _insert_graphs(session, collection, capture, new_graphs)
    capture.frame_count += len(graphs)
    return len(new_graphs)


def _insert_graphs(
    session: Session, collection: CollectionRow, capture: CaptureRow, graphs: list[tuple[PackedGraph, GraphCounts]]
) -> None:
    class_names = (name for _, counts in graphs for name in counts.classes)
    collection.classes = list(dict.fromkeys([*collection.classes, *class_names]))
    row_ids = session.scalars(
        sa.insert(GraphRow).returning(GraphRow.id, sort_by_parameter_order=True),
        [{"capture_id": capture.id, "document": graph.document, "regions": graph.regions} for graph, _ in graphs],
    )
    summaries = [
        {
            "graph_id": row_id,
            "collection_id": collection.id,
            "digest": int(graph.id, 16),
            "frame_pixels": counts.frame_pixel_count,
            "counts": pack_counts(counts, collection.classes),
        }
        for row_id, (graph, counts) in zip(row_ids, graphs, strict=True)
    ]
    session.execute(sa.insert(GraphSummaryRow), summaries)


def list_captures(store: Store, collection: CollectionRow) -> list[CaptureRow]:
    query = sa.select(CaptureRow).filter_by(collection_id=collection.id).order_by(CaptureRow.id)
    with store.begin_read() as session:
        return list(session.scalars(query))


def list_graph_row_ids(
    store: Store, collection: CollectionRow, limit: int | None = None, offset: int = 0
) -> Sequence[int]:
    row_id = GraphSummaryRow.graph_id
    query = sa.select(row_id).filter_by(collection_id=collection.id).order_by(row_id).limit(limit).offset(offset)
    with store.begin_read() as session:
        return session.scalars(query).all()


def list_graph_digests(store: Store, collection: CollectionRow, limit: int, after: int) -> dict[int, int]:
    """Map row id to digest, for up to `limit` graphs whose row id is greater than `after`."""
    row_id = GraphSummaryRow.graph_id
    query = sa.select(row_id, GraphSummaryRow.digest).filter_by(collection_id=collection.id)
    with store.begin_read() as session:
        return dict(iter(session.execute(query.where(row_id > after).order_by(row_id).limit(limit))))


def load_graphs(store: Store, row_ids: Iterable[int]) -> Iterator[PackedGraph]:
    """Yield the graphs in the order of `row_ids`."""
    query = sa.select(GraphRow.id, GraphSummaryRow.digest, GraphRow.document, GraphRow.regions).join(GraphSummaryRow)
    for chunk in batched(row_ids, _GRAPHS_PER_QUERY):
        with store.begin_read() as session:
            graphs_by_row_id = {
                row_id: PackedGraph(format_graph_id(digest), document, regions)
                for row_id, digest, document, regions in session.execute(query.where(GraphRow.id.in_(chunk)))
            }
        for row_id in chunk:
            yield graphs_by_row_id[row_id]


def find_graph(store: Store, graph_id: str) -> PackedGraph | None:
    """Search all of the team's collections."""
    if not re.fullmatch("[0-9a-fA-F]{15}", graph_id):
        return None
    query = sa.select(GraphSummaryRow.graph_id).filter_by(digest=int(graph_id, 16)).join(CollectionRow)
    with store.begin_read() as session:
        row_id = session.scalar(query.where(CollectionRow.team_id == store.team_id).limit(1))
    return next(load_graphs(store, [row_id])) if row_id else None


def get_stored_byte_count(store: Store, collection: CollectionRow) -> int:
    graph_bytes = sa.func.length(GraphRow.document) + sa.func.coalesce(sa.func.length(GraphRow.regions), 0)
    query = (
        sa.select(sa.func.sum(graph_bytes + sa.func.length(GraphSummaryRow.counts)))
        .select_from(GraphSummaryRow)
        .join(GraphRow)
        .where(GraphSummaryRow.collection_id == collection.id)
    )
    with store.begin_read() as session:
        return session.scalar(query) or 0


def delete_collection(store: Store, collection: CollectionRow) -> None:
    """Raises Conflict while a saved selection, or a batch that is not deleted, refers to any of its graphs."""
    graph_ids = sa.select(GraphSummaryRow.graph_id).filter_by(collection_id=collection.id)
    capture_ids = sa.select(CaptureRow.id).filter_by(collection_id=collection.id)
    selection_ids = sa.select(SelectedGraphRow.selection_id).where(SelectedGraphRow.graph_id.in_(graph_ids))
    dependents = {
        "selection": sa.select(SelectionRow.name).where(
            SelectionRow.id.in_(selection_ids), SelectionRow.name.is_not(None)
        ),
        "batch": sa.select(BatchRow.digest).where(
            BatchRow.selection_id.in_(selection_ids), BatchRow.state != "deleted"
        ),
    }
    with store.begin_write() as session:
        store.lock_row(session, CollectionRow, collection.id)
        for noun, query in dependents.items():
            if name := session.scalar(query.limit(1)):
                raise Conflict(f"collection {collection.name!r} has graphs of {noun} {name!r}; delete that first")
        session.execute(sa.delete(SelectedGraphRow).where(SelectedGraphRow.graph_id.in_(graph_ids)))
        session.execute(sa.delete(GraphSummaryRow).filter_by(collection_id=collection.id))
        session.execute(sa.delete(GraphRow).where(GraphRow.capture_id.in_(capture_ids)))
        session.execute(sa.delete(CaptureRow).filter_by(collection_id=collection.id))
        session.execute(sa.delete(CollectionRow).filter_by(id=collection.id))
