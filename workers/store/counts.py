"""Per-class counts, packed into one short binary value per graph, so that a million graphs scan in seconds.

Shapes: N graphs, K records, C classes, M metrics.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from scenemill.core.class_counts import GraphCounts, GraphMetric, GraphPool
from scenemill.runtime.parallel import map_with_prefetch
from workers.store.models import CollectionRow, GraphSummaryRow
from workers.store.store import Store

RECORD_DTYPE = np.dtype([("class", "<u2"), ("pixels", "<u4"), ("instances", "<u2"), ("min_distance", "<f2")])
_CHUNK_ROW_COUNT = 50_000


def pack_counts(counts: GraphCounts, class_names: list[str]) -> bytes:
    records = [(class_names.index(name), *count) for name, count in counts.classes.items()]
    return np.array(records, RECORD_DTYPE).tobytes()


@dataclass(frozen=True)
class ClassCountChunk:
    """The counts of a contiguous range of a collection's graphs."""

    row_ids_N: np.ndarray
    digests_N: np.ndarray
    frame_pixels_N: np.ndarray
    records_K: np.ndarray
    graph_indices_K: np.ndarray
    """For each record, the index of its graph among the N."""
    class_names: list[str]

    def sum_by_class(self, field: str, get_class_index: Callable[[str], int], class_count: int) -> np.ndarray:
        """Return the (N, C) sums of a record field, omitting classes whose index is `class_count` or greater."""
        column_count = class_count + 1  # The extra column collects the omitted classes.
        columns = np.array([min(get_class_index(name), class_count) for name in self.class_names], int)
        cells_K = self.graph_indices_K * column_count + columns[self.records_K["class"]]
        sums = np.bincount(cells_K, self.records_K[field], len(self.row_ids_N) * column_count)
        return sums.reshape(-1, column_count)[:, :-1]

    def compute_metric(self, metric: GraphMetric) -> np.ndarray:
        graph_count = len(self.row_ids_N)
        is_included_K = np.array([name in metric.classes for name in self.class_names], bool)[self.records_K["class"]]
        graph_indices = self.graph_indices_K[is_included_K]
        records = self.records_K[is_included_K]
        if metric.quantity == "nearest":
            min_distances_N = np.full(graph_count, np.inf)
            np.minimum.at(min_distances_N, graph_indices, records["min_distance"].astype(float))
            return min_distances_N
        if metric.quantity == "cover":
            return np.bincount(graph_indices, records["pixels"], graph_count) / self.frame_pixels_N
        return np.bincount(graph_indices, records["instances"], graph_count)


def scan_counts(store: Store, collection: CollectionRow) -> Iterator[ClassCountChunk]:
    """Yield chunks in row id order.

    The database concatenates each chunk into one result row, because fetching a million rows is slow in Python.
    """
    row_id = GraphSummaryRow.graph_id
    is_in_collection = GraphSummaryRow.collection_id == collection.id
    integer_columns = (
        row_id,
        GraphSummaryRow.digest,
        GraphSummaryRow.frame_pixels,
        sa.func.length(GraphSummaryRow.counts),
    )
    is_sqlite = store.engine.dialect.name == "sqlite"
    concatenate = sa.func.group_concat if is_sqlite else sa.func.string_agg
    empty_separator = "" if is_sqlite else b""
    query = sa.select(
        *(concatenate(sa.cast(column, sa.Text), ",") for column in integer_columns),
        sa.cast(concatenate(GraphSummaryRow.counts, empty_separator), sa.LargeBinary),
    )
    with store.begin_read() as session:
        first_id = session.scalar(sa.select(sa.func.min(row_id)).where(is_in_collection)) or 0
        last_id = session.scalar(sa.select(sa.func.max(row_id)).where(is_in_collection)) or -1
        # Read after `last_id`, so that the list includes every class that a concurrent capture has added.
        class_names = session.get_one(CollectionRow, collection.id).classes

    def fetch_chunk(start_id: int) -> Any:
        is_in_chunk = row_id.between(start_id, min(last_id, start_id + _CHUNK_ROW_COUNT - 1))
        with store.begin_read() as session:
            return session.execute(query.where(is_in_collection, is_in_chunk)).one()

    start_ids = range(first_id, last_id + 1, _CHUNK_ROW_COUNT)
    for *integer_texts, packed_records in map_with_prefetch(fetch_chunk, start_ids, prefetch_count=2):
        if not integer_texts[0]:
            continue
        row_ids, digests, frame_pixels, byte_counts = (np.fromstring(text, np.int64, sep=",") for text in integer_texts)
        order = row_ids.argsort(kind="stable")
        yield ClassCountChunk(
            row_ids_N=row_ids[order],
            digests_N=digests[order],
            frame_pixels_N=frame_pixels[order],
            records_K=np.frombuffer(packed_records or b"", RECORD_DTYPE),
            graph_indices_K=np.repeat(order.argsort(kind="stable"), byte_counts // RECORD_DTYPE.itemsize),
            class_names=class_names,
        )


def load_pool(
    store: Store,
    collections: list[CollectionRow],
    get_class_index: Callable[[str], int],
    class_count: int,
    metrics: Sequence[GraphMetric] = (),
) -> GraphPool:
    """A graph that is in several collections or captures appears in the pool once."""
    row_ids = [np.empty(0, int)]
    coverages = [np.empty((0, class_count), np.float32)]
    digests = [np.empty(0, int)]
    metric_values = [np.empty((0, len(metrics)), np.float32)]
    for collection in collections:
        for chunk in scan_counts(store, collection):
            pixels_NC = chunk.sum_by_class("pixels", get_class_index, class_count)
            metrics_MN = np.array([chunk.compute_metric(metric) for metric in metrics], np.float32)
            row_ids.append(chunk.row_ids_N)
            coverages.append((pixels_NC / chunk.frame_pixels_N[:, None]).astype(np.float32))
            digests.append(chunk.digests_N)
            metric_values.append(metrics_MN.reshape(-1, len(pixels_NC)).T)
    pool = GraphPool(
        row_ids_N=np.concatenate(row_ids),
        coverage_NC=np.concatenate(coverages),
        digests_N=np.concatenate(digests),
        metrics_NM=np.concatenate(metric_values),
    )
    sorted_digests = np.sort(pool.digests_N)
    if (sorted_digests[1:] == sorted_digests[:-1]).any():
        return pool.select_subset(np.sort(np.unique(pool.digests_N, return_index=True)[1]))
    return pool
