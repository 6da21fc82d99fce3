"""Per-class statistics of a collection.

Shapes: N graphs, C classes.
"""

from typing import Any

import numpy as np
import pydantic

from scenemill.core.labels import IGNORE
from workers.context import JobContext, ServiceContext
from workers.services.views import ServiceResult
from workers.store.collections import find_collection, get_stored_byte_count, list_captures
from workers.store.counts import scan_counts
from workers.store.store import Store


class CollectionClassStatistics(ServiceResult):
    fraction: float = pydantic.Field(alias="share")
    node_count: int = pydantic.Field(alias="nodes")
    graph_count: int = pydantic.Field(alias="graphs")


class CollectionStatistics(ServiceResult):
    collection: str
    graph_count: int = pydantic.Field(alias="graphs")
    bytes_per_graph: int = pydantic.Field(alias="bytes_a_graph")
    captures: list[dict[str, Any]]
    """The settings of each capture, which depend on its source, and its number of `frames`."""
    classes: dict[str, CollectionClassStatistics]


def get_collection_statistics(name: str, labels: str | None = None, store: Store | None = None) -> CollectionStatistics:
    """Group by the classes of the label set `labels`, or without one by the source class names."""
    context = ServiceContext(store, labels=labels) if store else JobContext(labels=labels)
    collection = find_collection(context.store, name)
    class_names = context.labels.names if context.labels else sorted(collection.classes)

    def get_class_index(class_name: str) -> int:
        if context.labels:
            return context.labels.get_class_index(class_name)
        return class_names.index(class_name) if class_name in class_names else IGNORE

    graph_count = 0
    pixels_C = np.zeros(len(class_names))
    node_counts_C = np.zeros(len(class_names))
    graph_counts_C = np.zeros(len(class_names))
    for chunk in scan_counts(context.store, collection):
        node_counts_NC = chunk.sum_by_class("instances", get_class_index, len(class_names))
        pixels_C += chunk.sum_by_class("pixels", get_class_index, len(class_names)).sum(axis=0)
        node_counts_C += node_counts_NC.sum(axis=0)
        graph_counts_C += (node_counts_NC > 0).sum(axis=0)
        graph_count += len(node_counts_NC)
    fractions_C = pixels_C / (pixels_C.sum() or 1)
    captures = list_captures(context.store, collection)
    return CollectionStatistics(
        collection=name,
        graph_count=graph_count,
        bytes_per_graph=round(get_stored_byte_count(context.store, collection) / (graph_count or 1)),
        captures=[capture.settings | {"frames": capture.frame_count} for capture in captures],
        classes={
            class_name: CollectionClassStatistics(
                fraction=float(fractions_C[index]),
                node_count=int(node_counts_C[index]),
                graph_count=int(graph_counts_C[index]),
            )
            for index, class_name in enumerate(class_names)
        },
    )
