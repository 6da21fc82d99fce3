"""Completion of an image from a graph: which nodes it already contains, and constraints on inserting the others.

Shapes: K candidate boxes, R regions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import find_objects

from generator.insertion.placement import PlacementProposal, PlacementRequest
from generator.insertion.scene_encoding import INSERTABLE_CLASSES
from generator.style.image_regions import find_connected_regions
from scenemill.config.recipe import MAX_ADDITIONS
from scenemill.core.graph import Node, SceneGraph
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.relations import (
    Relation,
    compute_box_centers,
    compute_depth_bins,
    compute_grid_cells,
    get_opposite_relation,
)
from scenemill.core.size import Size
from scenemill.core.source_classes import OBJECTS
from scenemill.errors import InputError

_MIN_REGION_PIXELS = 12
_EDGE_VIOLATION_COST = 3


@dataclass(frozen=True)
class GraphCompletion:
    graph: SceneGraph
    size: Size
    existing_boxes: dict[str, np.ndarray]
    """The boxes of the nodes that the image contains, by node id."""
    missing_nodes: list[Node]

    @classmethod
    def from_mask(cls, graph: SceneGraph, mask_HW: np.ndarray, labels: LabelSet) -> "GraphCompletion":
        """A person or vehicle already exists if its cell or box falls on a region of its class."""
        size = Size.from_array(mask_HW)
        layout = find_connected_regions(mask_HW, _MIN_REGION_PIXELS)
        extents = (extent or np.s_[0:0, 0:0] for extent in find_objects(layout.regions_HW + 1, len(layout.classes_R)))
        boxes_R4 = np.array([(x.start, y.start, x.stop, y.stop) for y, x in extents])
        areas_R = np.bincount(layout.regions_HW.ravel(), minlength=len(boxes_R4))
        existing_boxes = {}
        missing_nodes = []
        for node in graph.nodes:
            class_index = labels.get_class_index(node.class_name)
            cell_2 = _get_node_cell(node, graph)
            is_match_R = (layout.classes_R == class_index) & (class_index != IGNORE)
            if node.class_name in OBJECTS and np.isfinite(cell_2).any():
                # One connected region may be several adjacent objects, so the cell only has to lie within its box.
                min_cells_R2 = compute_grid_cells(np.tile(boxes_R4[:, :2], 2), size)
                max_cells_R2 = compute_grid_cells(np.tile(boxes_R4[:, 2:], 2), size)
                is_match_R &= ~((cell_2 < min_cells_R2) | (cell_2 > max_cells_R2)).any(axis=1)
            elif node.class_name in INSERTABLE_CLASSES:
                is_match_R[:] = False
            if is_match_R.any():
                existing_boxes[node.id] = boxes_R4[(areas_R * is_match_R).argmax()]
            elif node.class_name in INSERTABLE_CLASSES:
                missing_nodes.append(node)
        if len(missing_nodes) > MAX_ADDITIONS:
            raise InputError(
                f"the graph adds {len(missing_nodes)} objects to the image; remove all but {MAX_ADDITIONS}"
            )
        return cls(graph, size, existing_boxes, missing_nodes)

    @property
    def unsupported_node_ids(self) -> list[str]:
        """Nodes that are neither in the image nor of an insertable class."""
        missing_ids = {node.id for node in self.missing_nodes}
        return sorted({node.id for node in self.graph.nodes} - self.existing_boxes.keys() - missing_ids)

    @property
    def requests(self) -> list[PlacementRequest]:
        related_ids = {node_id for edge in self.graph.edges for node_id in edge[::2]}
        requests = []
        for node in self.missing_nodes:
            is_constrained = _has_location(node) or node.id in related_ids
            cost_function = partial(self._compute_cost, node) if is_constrained else None
            requests.append(PlacementRequest(node.class_name, cost_function))
        return requests

    def find_unmet_constraints(self, proposals: Sequence[PlacementProposal]) -> list[str]:
        """Describe the graph's cells, depths and edges that the inserted objects violate."""
        descriptions = []
        for index, (node, proposal) in enumerate(zip(self.missing_nodes, proposals, strict=True)):
            violations = self._compute_violations(
                node, _get_box_corners(proposal)[None], np.array([proposal.distance]), proposals[:index]
            )
            descriptions += [description for description, cost_1 in violations.items() if cost_1[0]]
        return descriptions

    def _compute_cost(
        self, node: Node, boxes_K4: np.ndarray, distances_K: np.ndarray, previous_proposals: Sequence[PlacementProposal]
    ) -> np.ndarray:
        violations = self._compute_violations(node, boxes_K4, distances_K, previous_proposals)
        return sum(violations.values(), np.zeros(len(boxes_K4)))

    def _compute_violations(
        self, node: Node, boxes_K4: np.ndarray, distances_K: np.ndarray, previous_proposals: Sequence[PlacementProposal]
    ) -> dict[str, np.ndarray]:
        """Return the (K,) cost of each constraint on `node`, by description."""
        cell_errors_K2 = np.abs(compute_grid_cells(boxes_K4, self.size) - _get_node_cell(node, self.graph))
        violations = {f"the cell of {node.id}": np.nansum(cell_errors_K2, 1)}
        depth = node.depth if node.distance is None else compute_depth_bins(np.array(node.distance))
        if depth is not None:
            violations[f"the depth of {node.id}"] = np.abs(compute_depth_bins(distances_K) - depth)
        boxes_by_id = self.existing_boxes | {
            inserted_node.id: _get_box_corners(proposal)
            for inserted_node, proposal in zip(self.missing_nodes, previous_proposals, strict=False)
        }
        for edge in self.graph.edges:
            for subject_id, relation, object_id in (edge, (edge[2], get_opposite_relation(edge[1]), edge[0])):
                if subject_id == node.id and object_id in boxes_by_id:
                    is_satisfied_K = _evaluate_relation(relation, boxes_K4, boxes_by_id[object_id])
                    violations[" ".join(edge)] = _EDGE_VIOLATION_COST * ~is_satisfied_K
        return violations


def _has_location(node: Node) -> bool:
    return any(attribute is not None for attribute in (node.cell, node.box, node.depth, node.distance))


def _get_node_cell(node: Node, graph: SceneGraph) -> np.ndarray:
    """Return (column, row), with NaN for an unspecified coordinate."""
    if node.box and graph.size:
        return compute_grid_cells(np.array([node.box]), graph.size)[0].astype(float)
    return np.array(node.cell or (None, None), float)


def _get_box_corners(proposal: PlacementProposal) -> np.ndarray:
    rows, columns = proposal.box
    return np.array([columns.start, rows.start, columns.stop, rows.stop])


def _evaluate_relation(relation: Relation, boxes_K4: np.ndarray, object_box_4: np.ndarray) -> np.ndarray:
    """On the ground plane, the box whose bottom edge is lower in the image is nearer."""
    centers_K2 = compute_box_centers(boxes_K4)
    x_offsets_K, y_offsets_K = (centers_K2 - compute_box_centers(object_box_4[None])).T
    bottom_offsets_K = boxes_K4[:, 3] - object_box_4[3]
    ground_points_K2 = np.column_stack([centers_K2[:, 0], boxes_K4[:, 3]])
    return {
        "left of": x_offsets_K < 0,
        "right of": x_offsets_K > 0,
        "above": y_offsets_K < 0,
        "below": y_offsets_K > 0,
        "in front of": bottom_offsets_K > 0,
        "behind": bottom_offsets_K < 0,
        "inside": ((ground_points_K2 >= object_box_4[:2]) & (ground_points_K2 <= object_box_4[2:])).all(axis=1),
        "surrounding": ((boxes_K4 - object_box_4) * (1, 1, -1, -1) <= 0).all(axis=1),
    }[relation]
