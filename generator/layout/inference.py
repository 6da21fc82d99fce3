"""Layout prediction with a trained layout model.

Inference always runs on the CPU, one graph at a time: the network is small, and layouts do not depend on the device.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import torch

from generator.layout.attribute_sampling import has_unspecified_attributes, sample_unspecified_attributes
from generator.layout.background_decoder import CANVAS_SIZE, warp_masks_to_boxes
from generator.layout.background_templates import is_background_missing, sample_template
from generator.layout.composition import (
    HOLE,
    UNLABELLED,
    assign_background_pixels,
    draw_objects,
    find_reassignable_pixels,
)
from generator.layout.constraint_solver import solve_boxes, solve_distances
from generator.layout.encoder import GraphFeatureBatch
from generator.layout.features import GraphFeatures
from generator.layout.heads import sample_outlines
from generator.layout.model import LayoutModel
from generator.layout.network import LayoutNetwork
from generator.layout.targets import SUPERSAMPLED_SIZE, compute_canvas_fractions
from scenemill.core.graph import Edge, Node, SceneGraph, encode_regions, make_node_id
from scenemill.core.graph_validation import filter_feasible_edges
from scenemill.core.images import decode_image, resize_mask
from scenemill.core.region_maps import RegionRuns
from scenemill.core.relations import compute_depth_bins, compute_grid_cells
from scenemill.core.size import Size

_CPU = torch.device("cpu")
_MAX_ATTEMPTS = 6
_MIN_VISIBLE_FRACTION = 0.15
"""Unspecified columns and depths are resampled until each new object covers this fraction of its box."""


@dataclass(frozen=True)
class LayoutPrediction:
    graph: SceneGraph
    """Every node has a mask. Generated background regions are added as nodes, and fully occluded nodes are removed."""
    boxes_N4: np.ndarray
    """The boxes of the input graph's nodes, before occlusion."""
    distances_N: np.ndarray
    violation_count: int
    """Among the nodes that had no mask: insufficiently visible nodes plus unsatisfied edges."""


class LayoutPredictor:
    def __init__(self, model: LayoutModel) -> None:
        self._card = model.card
        self._network = LayoutNetwork(model.card.classes)
        self._network.load_state_dict({name: torch.tensor(weights) for name, weights in model.weights.items()})
        self._network.to(memory_format=torch.channels_last).eval()
        self._templates_THW = model.templates_THW
        self._background_classes = [model.card.classes[index] for index in self._network.background_classes_C.tolist()]

    @torch.inference_mode()
    def predict_layout(self, graph: SceneGraph, size: Size, rng: np.random.Generator) -> LayoutPrediction:
        """`size` applies if the graph has none. Existing masks change only where a new node occludes them."""
        if not graph.nodes:
            graph = graph.model_copy(update={"nodes": (Node(id="road-1", class_name="road"),)})
        self._card.validate_classes(node.class_name for node in graph.nodes if not node.region)
        features = GraphFeatures.from_graph(graph, graph.size or size, self._card.get_class_index)
        if not has_unspecified_attributes(features):
            return self._compose_layout(graph, features, rng)
        graphs = GraphFeatureBatch.from_features([features], _CPU)
        box_prediction = self._network.boxes(self._network.encoder(graphs), graphs)
        column_logits_NG = box_prediction.column_logits_NG.numpy()
        depth_logits_NZ = box_prediction.depth_logits_NZ.numpy()
        attempts = []
        for _ in range(_MAX_ATTEMPTS):
            sampled_features = sample_unspecified_attributes(features, column_logits_NG, depth_logits_NZ, rng)
            attempts.append(self._compose_layout(graph, sampled_features, rng))
            if not attempts[-1].violation_count:
                break
        return min(attempts, key=lambda attempt: attempt.violation_count)

    def _compose_layout(self, graph: SceneGraph, features: GraphFeatures, rng: np.random.Generator) -> LayoutPrediction:
        needs_mask_N = np.array([not node.region for node in graph.nodes], bool)
        has_box_N = ~np.isnan(features.boxes_N4[:, 0])
        frame_size_4 = np.array(features.size * 2, np.float32)
        graphs = GraphFeatureBatch.from_features([features], _CPU)
        nodes_ND = self._network.encoder(graphs)
        box_prediction = self._network.boxes(nodes_ND, graphs)
        distances_N = solve_distances(features, box_prediction.log_distances_N.exp().numpy())
        distances_N[np.isnan(features.depths_N)] = np.nan
        boxes_N4 = solve_boxes(features, box_prediction.boxes_N4.numpy() * frame_size_4, has_box_N)
        features = replace(features, boxes_N4=(boxes_N4 / frame_size_4).astype(np.float32), distances_N=distances_N)
        node_map_HW = _decode_node_map(graph, features.size)
        node_map_HW = self._fill_background(node_map_HW, features, graphs, nodes_ND, needs_mask_N, rng)

        objects_O = torch.from_numpy(np.flatnonzero(needs_mask_N & features.is_object_N))
        logits_OKSS, hypothesis_logits_OK = self._network.outlines(
            nodes_ND[objects_O],
            graphs.classes_N[objects_O],
            torch.from_numpy(features.boxes_N4)[objects_O],
            graphs.aspect_ratios_N[objects_O],
        )
        logits_OSS = sample_outlines(logits_OKSS, hypothesis_logits_OK, rng)
        draw_objects(node_map_HW, features, boxes_N4, dict(zip(objects_O.tolist(), logits_OSS, strict=True)))

        output_graph = self._build_graph(graph, node_map_HW, distances_N)
        areas_N = np.bincount(node_map_HW[node_map_HW >= 0], minlength=len(features))[: len(features)]
        min_areas_N = _MIN_VISIBLE_FRACTION * (boxes_N4[:, 2:] - boxes_N4[:, :2]).prod(axis=1) * features.is_object_N
        occlusion_count = (needs_mask_N & (areas_N <= min_areas_N)).sum() + (needs_mask_N & (areas_N == 0)).sum()
        unsatisfied_edges = _get_incident_edges(graph, needs_mask_N) - set(output_graph.edges)
        return LayoutPrediction(output_graph, boxes_N4, distances_N, int(occlusion_count) + len(unsatisfied_edges))

    def _fill_background(
        self,
        node_map_HW: np.ndarray,
        features: GraphFeatures,
        graphs: GraphFeatureBatch,
        nodes_ND: torch.Tensor,
        needs_mask_N: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        decoder = self._network.backdrop
        classes_C = self._network.background_classes_C.numpy()
        masks_NSS = decoder.masks(nodes_ND).sigmoid()
        coverage_Nhw = warp_masks_to_boxes(masks_NSS, torch.from_numpy(features.boxes_N4), CANVAS_SIZE).numpy()

        def predict_logits(context_HW: np.ndarray) -> np.ndarray:
            context_1HW = torch.from_numpy(resize_mask(context_HW.astype(np.int16), SUPERSAMPLED_SIZE))[None]
            context_1hwC = compute_canvas_fractions(context_1HW, self._network.background_classes_C)
            logits_1Chw = decoder(
                nodes_ND, graphs, torch.from_numpy(coverage_Nhw), context_1hwC, self._network.background_classes_C
            )
            return logits_1Chw[0].numpy()

        if (node_map_HW == HOLE).all() and is_background_missing(features, coverage_Nhw):
            node_classes = [self._card.classes[index] for index in features.classes_N]
            logits_Chw = predict_logits(node_map_HW)
            node_map_HW = sample_template(
                self._templates_THW, features, node_classes, logits_Chw, coverage_Nhw, self._background_classes, rng
            )
        is_hole_HW = node_map_HW == HOLE
        is_assignable_HW = is_hole_HW
        if not is_hole_HW.all():
            is_assignable_HW = is_hole_HW | find_reassignable_pixels(node_map_HW, features, coverage_Nhw, needs_mask_N)
        if not is_assignable_HW.any():
            return node_map_HW
        # Indexed by node map value: nodes, background classes, then UNLABELLED and HOLE.
        classes_K = np.concatenate([features.classes_N, classes_C, (-1, -1)]).astype(np.int16)
        logits_Chw = predict_logits(np.where(is_assignable_HW, -1, classes_K[node_map_HW]))
        background_HW = assign_background_pixels(
            features, logits_Chw, classes_C, coverage_Nhw, needs_mask_N, is_assignable_HW
        )
        is_new_node_HW = np.append(needs_mask_N, np.zeros(len(classes_C), bool))[background_HW]
        return np.where(is_hole_HW | (is_assignable_HW & is_new_node_HW), background_HW, node_map_HW)

    def _build_graph(self, graph: SceneGraph, node_map_HW: np.ndarray, distances_N: np.ndarray) -> SceneGraph:
        """Existing nodes retain their region ids, and therefore their generated appearance."""
        node_ids = {node.id for node in graph.nodes}
        used_region_ids = {node.region for node in graph.nodes}
        free_region_ids = (region_id for region_id in itertools.count(1) if region_id not in used_region_ids)
        size = Size.from_array(node_map_HW)
        region_ids_K = np.zeros(len(graph.nodes) + len(self._background_classes) + 2, np.uint16)
        nodes = []
        runs = RegionRuns((node_map_HW + 1).clip(0))
        for index in np.flatnonzero(runs.areas_R[1:]).tolist():
            box = tuple(runs.boxes_R4[index + 1].tolist())
            if index < len(graph.nodes):
                node = graph.nodes[index]
                distance = float(distances_N[index])
                if not node.region and not np.isnan(distance):
                    depth = int(compute_depth_bins(np.array(distance)))
                    node = node.model_copy(update={"distance": distance, "depth": depth})
            else:
                class_name = self._background_classes[index - len(graph.nodes)]
                node = Node(id=make_node_id(class_name, node_ids), class_name=class_name)
            region_id = node.region or next(free_region_ids)
            region_ids_K[index] = region_id
            cell = tuple(compute_grid_cells(np.array([box]), size)[0].tolist())
            nodes.append(node.model_copy(update={"box": box, "cell": cell, "region": region_id}))
        return graph.model_copy(
            update={
                "nodes": tuple(nodes),
                "size": size,
                "regions": encode_regions(region_ids_K[node_map_HW]),
                "edges": filter_feasible_edges(nodes, graph.edges),
            }
        )


def _get_incident_edges(graph: SceneGraph, is_selected_N: np.ndarray) -> set[Edge]:
    node_ids = {node.id for node, is_selected in zip(graph.nodes, is_selected_N, strict=True) if is_selected}
    return {edge for edge in graph.edges if edge[0] in node_ids or edge[2] in node_ids}


def _decode_node_map(graph: SceneGraph, size: Size) -> np.ndarray:
    if graph.regions is None:
        return np.full(size[::-1], HOLE, np.int16)
    nodes_R = np.full(1 << 16, HOLE, np.int16)
    nodes_R[[node.region or 0 for node in graph.nodes]] = np.arange(len(graph.nodes))
    nodes_R[0] = UNLABELLED
    return nodes_R[decode_image(graph.regions)]
