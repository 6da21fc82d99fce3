"""Sampling of the grid columns and depth bins that a graph leaves unspecified.

Regression would put all such nodes at the same mean location, where they occlude each other.

Shapes: N nodes, P node pairs, V values that an attribute can take.
"""

from dataclasses import replace

import numpy as np

from generator.layout.features import GraphFeatures
from scenemill.core.relations import DEPTH_BINS, GRID

_INVERSE_TEMPERATURE = 1.5
_REPULSION_WEIGHT = 6.0
_REPULSION_RANGE = 14.0
"""Scales the number of cells over which objects repel each other, which decreases with depth."""
_ALIGNMENT_WEIGHT = 4.0
_OBJECT_DEPTH_PRIOR = np.array((-4, -0.5, 0, 0, 0, -0.5, -2, -4))
"""Logit by depth bin. It discourages objects that are tiny or that fill the frame."""


def has_unspecified_attributes(features: GraphFeatures) -> bool:
    return bool(_find_unspecified_depths(features).any() or np.isnan(features.cells_N2[:, 0]).any())


def sample_unspecified_attributes(
    features: GraphFeatures, column_logits_NV: np.ndarray, depth_logits_NV: np.ndarray, rng: np.random.Generator
) -> GraphFeatures:
    def sample_value(logits_V: np.ndarray) -> int:
        return int(np.argmax(_INVERSE_TEMPERATURE * logits_V + rng.gumbel(size=len(logits_V))))

    depths_N = features.depths_N.copy()
    cells_N2 = features.cells_N2.copy()
    depth_pairs_P2 = features.get_related_pairs("in front of")
    for node in np.flatnonzero(_find_unspecified_depths(features)).tolist():
        logits_V = depth_logits_NV[node] + _compute_order_penalty(node, depths_N, depth_pairs_P2, DEPTH_BINS)
        uses_prior = features.is_object_N[node] & np.isnan(cells_N2[node, 1])
        depths_N[node] = sample_value(logits_V + _OBJECT_DEPTH_PRIOR * uses_prior)

    columns_N = cells_N2[:, 0]
    columns_V = np.arange(GRID)
    horizontal_pairs_P2 = features.get_related_pairs("left of")
    aligned_pairs_P2 = np.concatenate([features.get_related_pairs(relation) for relation in ("above", "inside")])
    for node in np.flatnonzero(np.isnan(columns_N)).tolist():
        logits_V = column_logits_NV[node] + _compute_order_penalty(node, columns_N, horizontal_pairs_P2, GRID)
        offsets_NV = np.abs(columns_N[:, None] - columns_V)
        aligned_nodes = aligned_pairs_P2[(aligned_pairs_P2 == node).any(axis=1)].ravel()
        if len(aligned_nodes):
            logits_V -= _ALIGNMENT_WEIGHT * np.nansum(offsets_NV[aligned_nodes], axis=0)
        elif features.is_object_N[node]:
            ranges_N1 = _REPULSION_RANGE / (2 + np.fmin(depths_N, depths_N[node]))[:, None]
            repulsions_NV = (1 - offsets_NV / ranges_N1).clip(0)
            logits_V -= _REPULSION_WEIGHT * np.nansum(repulsions_NV[features.is_object_N], axis=0)
        columns_N[node] = sample_value(logits_V)
    return replace(features, cells_N2=cells_N2, depths_N=depths_N)


def _find_unspecified_depths(features: GraphFeatures) -> np.ndarray:
    return np.isnan(features.depths_N) & np.isnan(features.boxes_N4[:, 0])


def _compute_order_penalty(
    node: int, values_N: np.ndarray, ordered_pairs_P2: np.ndarray, value_count: int
) -> np.ndarray:
    """Return (V,) logits that reserve a value for every node on a chain of edges and never contradict a set value."""
    penalty_V = np.zeros(value_count)
    values_V = np.arange(value_count)
    for sign, pairs_P2, bound in ((1, ordered_pairs_P2[:, ::-1], -1), (-1, ordered_pairs_P2, value_count)):
        frontier = np.array([node])
        for hop_count in range(1, len(values_N) + 1):
            frontier = np.unique(pairs_P2[np.isin(pairs_P2[:, 0], frontier), 1])
            if not len(frontier):
                break
            slack_PV = sign * (values_V - np.nan_to_num(values_N[frontier, None], nan=bound + sign))
            penalty_V -= 30 * (hop_count - slack_PV).clip(0).max(axis=0) + 1e4 * (slack_PV < 0).any(axis=0)
            frontier = frontier[np.isnan(values_N[frontier])]
    return penalty_V
