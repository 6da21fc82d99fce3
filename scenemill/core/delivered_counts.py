"""The class counts of a graph in a delivered image, which may be cropped, resized or laid out anew."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from scenemill.core.camera import compute_crop_transform
from scenemill.core.class_counts import GraphMetric
from scenemill.core.graph import Node, SceneGraph
from scenemill.core.graph_filters import GraphFilter
from scenemill.core.layout import Layout
from scenemill.core.region_maps import meets_min_object_size
from scenemill.core.schema import StrictModel
from scenemill.core.size import Size
from scenemill.core.source_classes import THINGS


class ResolvedFilter(StrictModel):
    """A filter expression with the source classes that its class name stands for."""

    expression: str
    classes: tuple[str, ...]

    @property
    def graph_filter(self) -> GraphFilter:
        return GraphFilter.parse(self.expression)

    @property
    def metric(self) -> GraphMetric:
        return GraphMetric(self.graph_filter.quantity, frozenset(self.classes))


class DeliveredCounts:
    def __init__(
        self, graph: SceneGraph, size: Size, get_class_index: Callable[[str], int], layout: Layout | None
    ) -> None:
        """`layout` has the graph's masks at `size`. A node without a mask counts as the part of its box in the crop."""
        self._pixel_count = math.prod(size)
        self._instances: list[tuple[list[Node], int, bool]] = []
        """The nodes and area of every instance, and whether it is large enough to count. A cyclist has two nodes."""
        if layout:
            runs = layout.runs
            areas_R, is_large_R = runs.areas_R.tolist(), runs.meets_min_object_size_R.tolist()
            for region, nodes in graph.group_nodes_by_region(get_class_index).items():
                self._add_instance(nodes, areas_R[region], is_large_R[region])
        for node in graph.nodes:
            if node.region and layout:
                continue
            if not (node.box and graph.size):
                self._instances.append(([node], 0, True))
                continue
            offset_2, scale_2 = compute_crop_transform(graph.size, size)
            corners_22 = ((np.reshape(node.box, (2, 2)) - offset_2) * scale_2).round().clip(0, size)
            width, height = corners_22[1] - corners_22[0]
            self._add_instance([node], int(width * height), bool(meets_min_object_size(width * height, height)))

    @classmethod
    def from_graph(cls, graph: SceneGraph, size: Size, get_class_index: Callable[[str], int]) -> Self:
        layout = graph.to_layout(get_class_index).fit_to_size(size) if graph.regions else None
        return cls(graph, size, get_class_index, layout)

    def compute_metric(self, metric: GraphMetric) -> float:
        instances = [
            (nodes, area, is_counted)
            for nodes, area, is_counted in self._instances
            if any(node.class_name in metric.classes for node in nodes)
        ]
        if metric.quantity == "cover":
            return sum(area for _, area, _ in instances) / self._pixel_count
        counted = [nodes for nodes, _, is_counted in instances if is_counted]
        if metric.quantity == "instances":
            return len(counted)
        distances = [
            node.distance
            for nodes in counted
            for node in nodes
            if node.class_name in metric.classes and node.distance is not None
        ]
        # Stored counts hold distances as float16, and filters round their thresholds to match.
        return float(np.float16(min(*distances, 60_000))) if distances else math.inf

    def compute_coverage(self, get_class_index: Callable[[str], int], class_count: int) -> np.ndarray:
        """Return the (C,) fraction of the image that each class covers."""
        class_indices = [min(get_class_index(nodes[0].class_name), class_count) for nodes, _, _ in self._instances]
        areas = [area for _, area, _ in self._instances]
        return np.bincount(np.array(class_indices, int), areas, class_count + 1)[:-1] / self._pixel_count

    def passes_filters(self, filters: list[ResolvedFilter]) -> bool:
        return all(
            resolved.graph_filter.evaluate(np.array(self.compute_metric(resolved.metric), np.float32))
            for resolved in filters
        )

    def _add_instance(self, nodes: list[Node], area: int, is_large: bool) -> None:
        self._instances.append((nodes, area, is_large if nodes[0].class_name in THINGS else area > 0))
