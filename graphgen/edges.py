"""Sparse edges: every node is related to a few neighbours, so the edge count is linear in the node count."""

from collections.abc import Sequence

import numpy as np

from scenemill.core.graph import Edge, Node
from scenemill.core.relations import compute_box_centers, compute_depth_relation, compute_spatial_relations
from scenemill.core.source_classes import GROUND, THINGS

_MAX_ADJACENT_NEIGHBORS = 4
"""The maximum number of edges from a node to adjacent regions. They tell the layout model where regions end."""


def build_sparse_edges(nodes: Sequence[Node], regions_HW: np.ndarray | None = None) -> list[Edge]:
    """Relate at most seven pairs per node. Every node must have a box, and `nodes[i]` is region i + 1."""
    if len(nodes) < 2:
        return []
    boxes_N4 = np.array([node.box for node in nodes])
    centers_N2 = compute_box_centers(boxes_N4)
    distances_NN = np.linalg.norm(centers_N2[:, None] - centers_N2, axis=2)
    np.fill_diagonal(distances_NN, np.inf)
    is_thing_N = np.array([node.class_name in THINGS for node in nodes])
    is_ground_N = np.array([node.class_name in GROUND for node in nodes])

    unique_pairs: dict[frozenset[int], tuple[int, int]] = {}
    all_nodes_N = np.ones(len(nodes), bool)
    for subjects_N, objects_N in ((all_nodes_N, all_nodes_N), (is_thing_N, is_thing_N), (is_thing_N, is_ground_N)):
        masked_distances_NN = np.where(subjects_N[:, None] & objects_N, distances_NN, np.inf)
        for subject_index in np.flatnonzero(np.isfinite(masked_distances_NN).any(axis=1)).tolist():
            object_index = int(masked_distances_NN[subject_index].argmin())
            unique_pairs.setdefault(frozenset((subject_index, object_index)), (subject_index, object_index))
    if regions_HW is not None:
        for subject_index, object_index in _find_adjacent_pairs(regions_HW, len(nodes)):
            unique_pairs.setdefault(frozenset((subject_index, object_index)), (subject_index, object_index))

    pairs = sorted(unique_pairs.values())
    subjects_P4, objects_P4 = boxes_N4[np.array(pairs).T]
    relations = compute_spatial_relations(subjects_P4, objects_P4)
    edges: list[Edge] = []
    for (subject_index, object_index), relation in zip(pairs, relations, strict=True):
        subject_node, object_node = nodes[subject_index], nodes[object_index]
        edges.append((subject_node.id, relation, object_node.id))
        # Ground extends from the camera to the horizon, so it is neither in front of nor behind anything.
        if subject_node.class_name in GROUND or object_node.class_name in GROUND:
            continue
        if subject_node.distance and object_node.distance:
            depth_relation = compute_depth_relation(subject_node.distance, object_node.distance)
            if depth_relation:
                edges.append((subject_node.id, depth_relation, object_node.id))
    return edges


def _find_adjacent_pairs(regions_HW: np.ndarray, node_count: int) -> list[list[int]]:
    """Return index pairs of every node and the neighbours with which it has the longest common borders."""
    pixels = regions_HW.ravel()
    width = regions_HW.shape[1]
    region_count = node_count + 1
    pair_keys = []
    for stride in (1, width):
        pixel_indices = np.flatnonzero(pixels[:-stride] != pixels[stride:])
        pixel_indices = pixel_indices[(stride > 1) | (pixel_indices % width < width - 1)]
        pair_keys.append(pixels[pixel_indices].astype(int) * region_count + pixels[pixel_indices + stride])
    border_lengths_RR = np.bincount(np.concatenate(pair_keys), minlength=region_count**2).reshape(region_count, -1)
    border_lengths_NN = (border_lengths_RR + border_lengths_RR.T)[1:, 1:]
    neighbors_NK = np.argsort(-border_lengths_NN, axis=1, kind="stable")[:, :_MAX_ADJACENT_NEIGHBORS]
    node_indices_P, ranks_P = np.nonzero(np.take_along_axis(border_lengths_NN, neighbors_NK, axis=1))
    return np.column_stack([node_indices_P, neighbors_NK[node_indices_P, ranks_P]]).tolist()
