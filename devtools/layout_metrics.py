"""Agreement of predicted layouts with exact ones, and their response to edits. Used by tests and benchmarks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from generator.layout.inference import LayoutPredictor
from scenemill import edits
from scenemill.core.graph import Edge, Node, SceneGraph
from scenemill.core.graph_validation import filter_feasible_edges
from scenemill.core.images import decode_image
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.core.relations import DEPTH_BINS, compute_depth_relation, compute_spatial_relations
from scenemill.core.seeds import make_rng
from scenemill.core.source_classes import OBJECTS
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.training.device import partition_torch_threads


class MedianBoxBaseline:
    """Predicts the median box of each class, cell and depth, falling back to the class and cell, then the cell."""

    def __init__(self, graphs: Iterable[SceneGraph]) -> None:
        boxes_by_key = defaultdict(list)
        for graph in graphs:
            for node in graph.nodes:
                for key in self._get_keys(node):
                    boxes_by_key[key].append(np.divide(node.box, graph.size * 2))
        self._medians = {key: np.median(boxes, axis=0) for key, boxes in boxes_by_key.items()}

    def predict_boxes(self, graph: SceneGraph) -> np.ndarray:
        keys = [next((key for key in self._get_keys(node) if key in self._medians), ()) for node in graph.nodes]
        return np.array([self._medians[key] for key in keys]) * (graph.size * 2)

    @staticmethod
    def _get_keys(node: Node) -> tuple[tuple[Any, ...], ...]:
        return (node.cell, node.class_name, node.depth), (node.cell, node.class_name), (node.cell,), ()


def compute_box_ious(boxes_N4: np.ndarray, other_boxes_N4: np.ndarray) -> np.ndarray:
    overlaps_N2 = np.minimum(boxes_N4, other_boxes_N4)[:, 2:] - np.maximum(boxes_N4, other_boxes_N4)[:, :2]
    intersections_N = overlaps_N2.clip(0).prod(axis=1)
    areas_N = (boxes_N4[:, 2:] - boxes_N4[:, :2]).prod(axis=1)
    other_areas_N = (other_boxes_N4[:, 2:] - other_boxes_N4[:, :2]).prod(axis=1)
    return intersections_N / (areas_N + other_areas_N - intersections_N)


def is_edge_satisfied(edge: Edge, geometry_by_id: dict[str, tuple[Any, Any]]) -> bool:
    """Apply the graph builder's rule to (box, distance) pairs. An edge to a missing node is not satisfied."""
    subject_id, relation, object_id = edge
    if subject_id not in geometry_by_id or object_id not in geometry_by_id:
        return False
    subject_box, subject_distance = geometry_by_id[subject_id]
    object_box, object_distance = geometry_by_id[object_id]
    if relation in ("in front of", "behind"):
        return compute_depth_relation(subject_distance, object_distance) == relation
    return compute_spatial_relations(np.array([subject_box]), np.array([object_box])) == [relation]


def measure_agreement(
    predictor: LayoutPredictor, graphs: list[SceneGraph], baseline: MedianBoxBaseline | None = None
) -> dict[str, float]:
    """Predict each graph's layout from only its classes, cells, depth bins and edges, and compare with the truth."""
    metrics = defaultdict(list)
    for index, graph in enumerate(graphs):
        prediction = predictor.predict_layout(graph.strip_geometry(), graph.size, make_rng("layout", 0, index))
        solved_geometry = {
            node.id: (box_4, distance)
            for node, box_4, distance in zip(graph.nodes, prediction.boxes_N4, prediction.distances_N, strict=True)
        }
        visible_geometry = {node.id: (node.box, node.distance) for node in prediction.graph.nodes}
        true_boxes_N4 = np.array([node.box for node in graph.nodes])
        metrics["relations, placed boxes"] += [is_edge_satisfied(edge, solved_geometry) for edge in graph.edges]
        metrics["relations, drawn pixels"] += [is_edge_satisfied(edge, visible_geometry) for edge in graph.edges]
        metrics["nodes drawn"] += [node.id in visible_geometry for node in graph.nodes]
        metrics["box IoU"] += list(compute_box_ious(prediction.boxes_N4, true_boxes_N4))
        if baseline:
            baseline_ious_N = compute_box_ious(baseline.predict_boxes(graph), true_boxes_N4)
            metrics["box IoU of the median table"] += list(baseline_ious_N)
        for labels in (CITYSCAPES19, CAMVID11):
            exact_HW = graph.to_layout(labels.get_class_index).mask_HW
            predicted_HW = prediction.graph.to_layout(labels.get_class_index).mask_HW
            metrics[f"pixels, {labels.name}"].append((exact_HW == predicted_HW).mean())
    return {name: float(np.mean(values)) for name, values in metrics.items()}


def _predict_graph(predictor: LayoutPredictor, graph: SceneGraph, index: int) -> SceneGraph:
    return predictor.predict_layout(graph, graph.size, make_rng("layout", 0, index)).graph


def _get_node_mask(graph: SceneGraph, node_id: str) -> np.ndarray:
    """Return an (H, W) mask, which is empty if the node is fully occluded."""
    return decode_image(graph.regions) == next((node.region for node in graph.nodes if node.id == node_id), -1)


def _find_largest_node(graph: SceneGraph, *class_names: str) -> Node | None:
    areas_R = np.bincount(decode_image(graph.regions).ravel())
    nodes = [node for node in graph.nodes if node.class_name in class_names]
    return max(nodes, key=lambda node: areas_R[node.region], default=None)


def remove_objects(graph: SceneGraph) -> SceneGraph:
    """Return the empty street, as in the paper's figures. With traffic, areas would mostly measure occlusion."""
    nodes = tuple(node for node in graph.nodes if node.class_name not in OBJECTS)
    return graph.model_copy(update={"nodes": nodes, "edges": filter_feasible_edges(nodes, graph.edges)})


def check_depth_edit(predictor: LayoutPredictor, graph: SceneGraph, index: int) -> bool:
    """Figure 6: move an added car through all eight depth bins. Its area must decrease at each step."""
    graph = edits.add(remove_objects(graph), "car", cell=(4 + index % 8, None), depth=0, id="new")
    areas = [
        _get_node_mask(_predict_graph(predictor, edits.change(graph, "new", depth=depth), index), "new").sum()
        for depth in range(DEPTH_BINS)
    ]
    return bool((np.diff(areas) < 0).all() and areas[-1])


def _is_larger_and_lower(graph: SceneGraph, near_id: str, far_id: str) -> bool:
    near_rows, _ = np.nonzero(_get_node_mask(graph, near_id))
    far_rows, _ = np.nonzero(_get_node_mask(graph, far_id))
    return len(near_rows) > len(far_rows) > 0 and near_rows.max() > far_rows.max()


def check_order_edit(predictor: LayoutPredictor, graph: SceneGraph, index: int) -> bool:
    """Figure 7: add two cars without depths, one in front of the other, then reverse that edge in the result."""
    graph = edits.add(remove_objects(graph), "car", (3 + index % 3, None), id="a")
    graph = edits.add(graph, "car", (10 + index % 2, None), id="b")
    graph = _predict_graph(predictor, edits.relate(graph, "a", "in front of", "b"), index)
    if not _is_larger_and_lower(graph, "a", "b"):
        return False
    reversed_graph = _predict_graph(predictor, edits.relate(graph, "a", "behind", "b"), index)
    return _is_larger_and_lower(reversed_graph, "b", "a")


def check_class_edit(predictor: LayoutPredictor, graph: SceneGraph, index: int) -> bool | None:
    """Figure 8: swap the class of the largest building or vegetation node.

    Over half of its pixels must change, and none outside its box. Return None if the graph has no such node.
    """
    node = _find_largest_node(graph, "building", "vegetation")
    if node is None:
        return None
    new_class = "building" if node.class_name == "vegetation" else "vegetation"
    edited_graph = _predict_graph(predictor, edits.change(graph, node.id, new_class), index)
    old_mask_HW = graph.to_layout(CITYSCAPES19.get_class_index).mask_HW
    new_mask_HW = edited_graph.to_layout(CITYSCAPES19.get_class_index).mask_HW
    left, top, right, bottom = node.box
    is_changed_outside_HW = old_mask_HW != new_mask_HW
    is_changed_outside_HW[top:bottom, left:right] = False
    new_fraction = (new_mask_HW[_get_node_mask(graph, node.id)] == CITYSCAPES19.get_class_index(new_class)).mean()
    return new_fraction > 0.5 and not is_changed_outside_HW.any()


def measure_edit_control(predictor: LayoutPredictor, graphs: list[SceneGraph]) -> dict[str, float]:
    """Return the fraction of `graphs` that pass each edit check."""
    checks = {
        "shrinks_with_depth": check_depth_edit,
        "follows_order": check_order_edit,
        "takes_new_class": check_class_edit,
    }

    def run_checks(index: int) -> list[bool | None]:
        return [check(predictor, graphs[index], index) for check in checks.values()]

    with partition_torch_threads(THREAD_COUNT):
        results = list(map_with_prefetch(run_checks, range(len(graphs)), prefetch_count=THREAD_COUNT))
    return dict(zip(checks, np.nanmean(np.array(results, float), axis=0).tolist(), strict=True))
