"""The array representation of a graph, which is the layout network's only input.

Shapes: N nodes, E edges, P node pairs. Boxes are normalized to [0, 1]. Unspecified attributes are NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scenemill.core.graph import SceneGraph
from scenemill.core.relations import (
    GRID,
    RELATIONS,
    Relation,
    compute_depth_bins,
    compute_grid_cells,
    get_opposite_relation,
)
from scenemill.core.size import Size
from scenemill.core.source_classes import OBJECTS

_FLIPPED_RELATIONS = np.array(
    [RELATIONS.index({"left of": "right of", "right of": "left of"}.get(name, name)) for name in RELATIONS]
)


@dataclass(frozen=True)
class GraphFeatures:
    size: Size
    classes_N: np.ndarray
    is_object_N: np.ndarray
    """People, vehicles and fixtures have individual outlines. The other nodes form the background."""
    cells_N2: np.ndarray
    depths_N: np.ndarray
    distances_N: np.ndarray
    boxes_N4: np.ndarray
    edges_E3: np.ndarray
    """Subject node, index into RELATIONS, object node."""

    @classmethod
    def from_graph(cls, graph: SceneGraph, size: Size, get_class_index: Callable[[str], int]) -> "GraphFeatures":
        nodes = graph.nodes
        boxes_N4 = np.array([node.box or [None] * 4 for node in nodes], np.float32).reshape(-1, 4)
        cells_N2 = np.array([node.cell or [None] * 2 for node in nodes], np.float32).reshape(-1, 2)
        depths_N = np.array([node.depth for node in nodes], np.float32)
        distances_N = np.array([node.distance for node in nodes], np.float32)
        has_box_N = ~np.isnan(boxes_N4[:, 0])
        cells_N2[has_box_N] = compute_grid_cells(boxes_N4[has_box_N], size)
        has_distance_N = ~np.isnan(distances_N)
        depths_N[has_distance_N] = compute_depth_bins(distances_N[has_distance_N])
        node_indices = {node.id: index for index, node in enumerate(nodes)}
        edges = [
            (node_indices[subject_id], RELATIONS.index(relation), node_indices[object_id])
            for subject_id, relation, object_id in graph.edges
        ]
        return cls(
            size,
            np.array([get_class_index(node.class_name) for node in nodes], np.int64),
            np.array([node.class_name in OBJECTS for node in nodes], bool),
            cells_N2,
            depths_N,
            distances_N,
            boxes_N4 / np.array(size * 2, np.float32),
            np.array(edges, np.int32).reshape(-1, 3),
        )

    def __len__(self) -> int:
        return len(self.classes_N)

    def get_related_pairs(self, relation: Relation) -> np.ndarray:
        """Return the (P, 2) node pairs in `relation`, including reversed edges with the opposite relation."""
        relations_E, endpoints_E2 = self.edges_E3[:, 1], self.edges_E3[:, ::2]
        return np.concatenate(
            [
                endpoints_E2[relations_E == RELATIONS.index(relation)],
                endpoints_E2[relations_E == RELATIONS.index(get_opposite_relation(relation)), ::-1],
            ]
        )

    def get_nodes_in_front(self, node: int) -> np.ndarray:
        pairs_P2 = self.get_related_pairs("in front of")
        return pairs_P2[pairs_P2[:, 1] == node, 0]

    def flip_horizontally(self) -> "GraphFeatures":
        cells_N2, boxes_N4, edges_E3 = self.cells_N2.copy(), self.boxes_N4.copy(), self.edges_E3.copy()
        cells_N2[:, 0] = GRID - 1 - cells_N2[:, 0]
        boxes_N4[:, ::2] = 1 - self.boxes_N4[:, 2::-2]
        edges_E3[:, 1] = _FLIPPED_RELATIONS[edges_E3[:, 1]]
        return replace(self, cells_N2=cells_N2, boxes_N4=boxes_N4, edges_E3=edges_E3)

    def select_nodes(self, is_selected_N: np.ndarray) -> "GraphFeatures":
        """Return the subgraph induced by `is_selected_N`."""
        edges_E3 = self.edges_E3[is_selected_N[self.edges_E3[:, ::2]].all(axis=1)]
        edges_E3[:, ::2] = (np.cumsum(is_selected_N) - 1)[edges_E3[:, ::2]]
        return GraphFeatures(
            self.size,
            self.classes_N[is_selected_N],
            self.is_object_N[is_selected_N],
            self.cells_N2[is_selected_N],
            self.depths_N[is_selected_N],
            self.distances_N[is_selected_N],
            self.boxes_N4[is_selected_N],
            edges_E3,
        )
