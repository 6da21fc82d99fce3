"""Counting graphs again from their masks. Stored counts describe the captured frame, not the delivered image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from generator.style.card import StyleCard
from scenemill.core.class_counts import GraphMetric, GraphPool
from scenemill.core.delivered_counts import DeliveredCounts, ResolvedFilter
from scenemill.core.graph import PackedGraph, SceneGraph
from scenemill.core.size import Size, parse_size
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import logger, track_progress
from workers.context import JobContext
from workers.jobs.sample.summaries import describe_class_fractions, get_fractions
from workers.jobs.sample.targets import SamplingTarget, resolve_filters, restore_target
from workers.store.collections import list_captures, load_graphs
from workers.store.models import CollectionRow, SelectionRow
from workers.store.selections import add_selection, list_selected_row_ids
from workers.store.store import Store

type LayoutCheck = Callable[[SceneGraph, int], bool]
"""Whether a graph can be given a layout that meets the filters, as the sample with that index."""


@dataclass(frozen=True)
class Recounter:
    store: Store
    size: Size
    style_card: StyleCard
    target: SamplingTarget
    metrics: Sequence[GraphMetric]

    def is_required(self, collections: list[CollectionRow], has_filters: bool) -> bool:
        """Stored instance counts include tiny objects. Stored pixel fractions hold unless a frame is cropped.

        Resizing changes them only by rounding, which matters for the threshold of a filter.
        """
        if any(metric.quantity != "cover" for metric in self.metrics):
            return True
        captures = [capture for collection in collections for capture in list_captures(self.store, collection)]
        size_texts = {capture.settings.get("size") or "" for capture in captures}
        if "" in size_texts:
            return True
        if has_filters:
            return bool(size_texts - {str(self.size)})
        sizes = map(parse_size, size_texts)
        return any(width * self.size.height != height * self.size.width for width, height in sizes)

    def update_pool(self, pool: GraphPool, indices: np.ndarray) -> None:
        """Overwrite the coverage and metrics of the graphs at `indices`."""
        graphs = load_graphs(self.store, pool.row_ids_N[indices].tolist())
        rows = map_with_prefetch(self._count_graph, graphs, prefetch_count=32)
        for index, row in zip(indices, track_progress(rows, "Counting", len(indices), transient=True), strict=True):
            pool.coverage_NC[index], pool.metrics_NM[index] = row

    def _count_graph(self, graph: PackedGraph) -> tuple[np.ndarray, list[float]]:
        counts = DeliveredCounts.from_graph(graph.unpack(), self.size, self.style_card.get_class_index)
        coverage_C = counts.compute_coverage(self.target.get_class_index, len(self.target.class_names))
        return coverage_C, [counts.compute_metric(metric) for metric in self.metrics]


def get_selection_filters(context: JobContext, summary: dict[str, Any], style_card: StyleCard) -> list[ResolvedFilter]:
    if "filters" in summary:
        return [ResolvedFilter.model_validate(values) for values in summary["filters"]]
    return resolve_filters(context, summary.get("require", []), style_card)


def drop_failing_layouts(
    store: Store, pool: GraphPool, order: np.ndarray, count: int, check_layout: LayoutCheck
) -> np.ndarray:
    """Remove indices into `pool` from `order` until the first `count` pass. Later ones are not checked."""
    passed_count = 0
    failed_positions = []
    graphs = load_graphs(store, pool.row_ids_N[order].tolist())
    for position, graph in enumerate(track_progress(graphs, "Checking layouts", len(order), transient=True)):
        if passed_count == count:
            break
        if check_layout(graph.unpack(), passed_count):
            passed_count += 1
        else:
            failed_positions.append(position)
    return np.delete(order, failed_positions)


def fit_selection_to_size(
    context: JobContext, selection: SelectionRow, size: Size, style_card: StyleCard, check_layout: LayoutCheck | None
) -> SelectionRow:
    """Return a selection whose filters and class fractions hold at `size`. Reserves replace the graphs that fail."""
    store = context.store
    summary = selection.summary
    if summary.get("size") == str(size) and not check_layout:
        return selection
    if existing_row := store.find_from_previous_attempt(SelectionRow):
        return existing_row
    filters = get_selection_filters(context, summary, style_card)
    target = restore_target(context, summary, style_card)
    row_ids_N = np.array(list_selected_row_ids(store, selection))
    graph_count = len(row_ids_N)
    pool = GraphPool(
        row_ids_N,
        coverage_NC=np.zeros((graph_count, len(target.class_names)), np.float32),
        digests_N=np.zeros(graph_count, int),
        metrics_NM=np.zeros((graph_count, len(filters)), np.float32),
    )
    metrics = [resolved.metric for resolved in filters]
    Recounter(store, size, style_card, target, metrics).update_pool(pool, np.arange(graph_count))
    is_match_N = np.ones(graph_count, bool)
    for resolved, values_N in zip(filters, pool.metrics_NM.T, strict=True):
        is_match_N &= resolved.graph_filter.evaluate(values_N)
    order = np.flatnonzero(is_match_N)
    if check_layout:
        order = drop_failing_layouts(store, pool, order, selection.count, check_layout)
    if not len(order):
        raise InputError(f"selection {selection.name!r}: no graph meets its conditions at {size}; sample with --size")
    if failure_count := selection.count - int((order < selection.count).sum()):
        message = "%d graphs of selection %r do not meet its conditions at %s, and are left out"
        logger.warning(message, failure_count, selection.name, size)
    count = min(selection.count, len(order))
    achieved_C = pool.compute_class_fractions(order[:count])
    summary = summary | {
        "size": str(size),
        "count": count,
        "reserves": len(order) - count,
        "target": target.title,
        "covers": target.list_source_classes(style_card.labels),
        **describe_class_fractions(target.class_names, target.fractions_C, achieved_C, get_fractions(summary, "pool")),
    }
    return add_selection(store, None, row_ids_N[order].tolist(), count, summary)
