"""Minimal adjustment of predicted boxes and distances so that a graph's relations hold.

Each relation is a set of linear constraints on the centres and sizes of two boxes, solved by iterative projection.

Shapes: N nodes, E edges, Q constraints per edge, B violated constraints.
"""

import graphlib

import numpy as np

from generator.layout.features import GraphFeatures
from generator.layout.heads import DEPTH_BIN_EDGES
from scenemill.core.relations import DEPTH_MARGIN, GRID, RELATIONS, compute_box_centers

_STRICT_ITERATIONS = 60
_RELAXED_ITERATIONS = 15
_ORDER_MARGIN = 0.7
"""Pixels by which an ordering must hold to survive rounding."""
# Coefficients of the subject's (x, y, width, height) minus the object's. A direction's first row is its relaxed form.
_INSIDE = np.array([(1, 0, -0.5, 0), (-1, 0, -0.5, 0), (0, 1, 0, -0.5), (0, -1, 0, -0.5)])
_LEFT = np.array([(-1, 0, 0, 0), (-1, 1, 0, 0), (-1, -1, 0, 0), (0, 0, 0, 0)])
_ABOVE = _LEFT[:, [1, 0, 2, 3]]
_COEFFICIENTS = np.array([_LEFT, -_LEFT, _ABOVE, -_ABOVE, _INSIDE, -_INSIDE])
_FIRST_CONTAINMENT_RELATION = RELATIONS.index("inside")


def solve_distances(features: GraphFeatures, predicted_N: np.ndarray) -> np.ndarray:
    """Every distance stays in its depth bin, and specified distances do not change."""
    bin_edges = np.array((0.1, *DEPTH_BIN_EDGES[1:-1], np.inf))
    margin = DEPTH_MARGIN + 0.02
    lower_bounds_N = bin_edges[np.nan_to_num(features.depths_N, nan=0).astype(int)]
    upper_bounds_N = bin_edges[np.nan_to_num(features.depths_N, nan=-2).astype(int) + 1] - 0.01
    is_unspecified_N = np.isnan(features.distances_N)
    lower_bounds_N = np.where(is_unspecified_N, lower_bounds_N, features.distances_N)
    upper_bounds_N = np.where(is_unspecified_N, upper_bounds_N, features.distances_N)

    nearer_nodes: dict[int, list[int]] = {node: [] for node in range(len(features))}
    for near, far in features.get_related_pairs("in front of").tolist():
        nearer_nodes[far].append(near)
    order = list(graphlib.TopologicalSorter(nearer_nodes).static_order())
    for far in reversed(order):
        for near in nearer_nodes[far]:
            upper_bounds_N[near] = max(lower_bounds_N[near], min(upper_bounds_N[near], upper_bounds_N[far] - margin))
    distances_N = predicted_N.astype(float)
    for far in order:
        ordering_bounds = [distances_N[near] + margin for near in nearer_nodes[far]]
        min_distance = max([lower_bounds_N[far], distances_N[far], *ordering_bounds])
        distances_N[far] = min(min_distance, upper_bounds_N[far])
    return distances_N.round(2)


def solve_boxes(features: GraphFeatures, boxes_N4: np.ndarray, is_fixed_N: np.ndarray) -> np.ndarray:
    """Input and output boxes are in pixels. Centres stay in their grid cells, and boxes stay in the frame."""
    frame_size_2 = np.array(features.size)
    cell_size_2 = frame_size_2 / GRID
    sizes_N2 = boxes_N4[:, 2:] - boxes_N4[:, :2]
    values_N4 = np.hstack([compute_box_centers(boxes_N4), sizes_N2]).astype(float)
    min_centers_N2 = np.nan_to_num(features.cells_N2 * cell_size_2, nan=0) + 0.5
    max_centers_N2 = (np.nan_to_num(features.cells_N2, nan=GRID - 1) + 1) * cell_size_2 - 0.6
    # Each value moves in proportion to the variance of its prediction.
    center_deviations_N2 = cell_size_2 * np.where(np.isnan(features.cells_N2), 1.5, 0.3)
    deviations_N4 = np.hstack([center_deviations_N2, 2 + 0.25 * values_N4[:, 2:]])
    variances_N4 = deviations_N4**2 * ~is_fixed_N[:, None]

    edges_E3 = features.edges_E3
    edges_E3 = edges_E3[(edges_E3[:, 1] < len(_COEFFICIENTS)) & ~is_fixed_N[edges_E3[:, ::2]].all(axis=1)]
    subjects_E, relations_E, objects_E = edges_E3.T
    coefficients_EQ4 = _COEFFICIENTS[relations_E]
    is_directional_E = relations_E < _FIRST_CONTAINMENT_RELATION
    variances_E4 = variances_N4[subjects_E] + variances_N4[objects_E]
    bounds_EQ = np.where(is_directional_E[:, None], (0, _ORDER_MARGIN, _ORDER_MARGIN, 0), 0)

    for iteration in range(_STRICT_ITERATIONS + _RELAXED_ITERATIONS):
        differences_E4 = values_N4[subjects_E] - values_N4[objects_E]
        if iteration < _STRICT_ITERATIONS:
            coefficients_EQ4[is_directional_E, 3], bounds_EQ[is_directional_E, 3] = (
                _compute_non_containment_constraints(differences_E4[is_directional_E], variances_E4[is_directional_E])
            )
        else:
            # Cells or other edges make the strict form infeasible; "left of" must still be further left.
            coefficients_EQ4[is_directional_E, 1:] = 0
            bounds_EQ[is_directional_E] = (_ORDER_MARGIN, 0, 0, 0)
        residuals_EQ = bounds_EQ - np.einsum("eqv,ev->eq", coefficients_EQ4, differences_E4)
        edge_indices_B, constraint_indices_B = np.nonzero(residuals_EQ > 0.05)
        if iteration and not len(edge_indices_B):
            break
        coefficients_B4 = coefficients_EQ4[edge_indices_B, constraint_indices_B]
        norms_B = (coefficients_B4**2 * variances_E4[edge_indices_B]).sum(axis=1)
        corrections_B4 = coefficients_B4 * (residuals_EQ[edge_indices_B, constraint_indices_B] / norms_B)[:, None]
        corrections_N4, counts_N4 = np.zeros_like(values_N4), np.zeros_like(values_N4)
        for nodes_B, sign in ((subjects_E[edge_indices_B], 1), (objects_E[edge_indices_B], -1)):
            np.add.at(corrections_N4, nodes_B, sign * corrections_B4)
            np.add.at(counts_N4, nodes_B, corrections_B4 != 0)
        updated_N4 = values_N4 + 1.3 * corrections_N4 * variances_N4 / counts_N4.clip(1) ** 0.8
        updated_N4[:, :2] = updated_N4[:, :2].clip(min_centers_N2, max_centers_N2)
        max_sizes_N2 = 2 * np.minimum(updated_N4[:, :2], frame_size_2 - updated_N4[:, :2])
        updated_N4[:, 2:] = updated_N4[:, 2:].clip(1, max_sizes_N2)
        values_N4[~is_fixed_N] = updated_N4[~is_fixed_N]

    starts_N2 = np.floor(values_N4[:, :2] - values_N4[:, 2:] / 2 + 0.5).clip(0, frame_size_2 - 1)
    stops_N2 = np.floor(values_N4[:, :2] + values_N4[:, 2:] / 2 + 0.5).clip(starts_N2 + 1, frame_size_2)
    return np.hstack([starts_N2, stops_N2]).astype(int)


def _compute_non_containment_constraints(
    differences_E4: np.ndarray, variances_E4: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A direction holds only if neither box contains the other. Return each edge's cheapest constraint for that."""
    margins_E4 = differences_E4 @ _INSIDE.T
    signs_E1 = np.where(margins_E4.min(axis=1) > -margins_E4.max(axis=1), -1, 1)[:, None]
    costs_E4 = (1 - signs_E1 * margins_E4) / np.sqrt(variances_E4 @ _INSIDE.T**2)
    return signs_E1 * _INSIDE[costs_E4.argmin(axis=1)], np.ones(len(differences_E4))
