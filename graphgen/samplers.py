"""Samplers. Each returns a permutation of a pool's indices that starts with the selected graphs.

Shapes: N graphs, C classes, O candidates to swap out, I candidates to swap in.
"""

import numpy as np

from scenemill.core.class_counts import GraphPool

# A swap considers few candidates, so that the selection does not fill with the pool's outliers.
_SWAP_OUT_CANDIDATES = 16
_SWAP_IN_CANDIDATES = 64
_MAX_CONSECUTIVE_FAILURES = 300
_MAX_SWAPS_PER_GRAPH = 10
_TOLERANCE = 0.002
_FRACTION_SMOOTHING = 0.005
_LABELLED_WEIGHT = 5.0


def sample_uniform(pool: GraphPool, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(pool))


def sample_matching_target(pool: GraphPool, count: int, target_C: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Start from a uniform sample, and swap graphs greedily to move its class fractions towards `target_C`."""
    permutation = rng.permutation(len(pool))
    if count >= len(pool):
        return permutation
    # Chi-square weights, so that errors in road and sky do not dominate those in a rare class.
    weights_C = 1 / np.sqrt(target_C + _FRACTION_SMOOTHING)
    mean_labelled_fraction = pool.coverage_NC.sum(dtype=np.float64) / len(pool)

    def compute_residuals(indices: np.ndarray) -> np.ndarray:
        coverage_NC = pool.coverage_NC[permutation[indices]]
        labelled_N1 = coverage_NC.sum(axis=1, keepdims=True)
        class_residuals_NC = (coverage_NC - labelled_N1 * target_C) * weights_C
        # This extra column penalises matching the target with mostly unlabelled frames.
        labelled_residuals_N1 = (labelled_N1 - mean_labelled_fraction) * _LABELLED_WEIGHT
        return np.hstack([class_residuals_NC, labelled_residuals_N1])

    error_C = compute_residuals(np.arange(count)).sum(axis=0)
    failure_count = 0
    for _ in range(_MAX_SWAPS_PER_GRAPH * count + _MAX_CONSECUTIVE_FAILURES):
        if failure_count == _MAX_CONSECUTIVE_FAILURES or np.linalg.norm(error_C) < _TOLERANCE * count:
            break
        outgoing_O = rng.integers(count, size=_SWAP_OUT_CANDIDATES)
        incoming_I = rng.integers(count, len(pool), size=_SWAP_IN_CANDIDATES)
        errors_OIC = (error_C - compute_residuals(outgoing_O))[:, None] + compute_residuals(incoming_I)
        squared_errors_OI = np.einsum("oic,oic->oi", errors_OIC, errors_OIC)
        best_out, best_in = divmod(squared_errors_OI.argmin(), _SWAP_IN_CANDIDATES)
        failure_count += 1
        if squared_errors_OI[best_out, best_in] < error_C @ error_C:
            out_index, in_index = outgoing_O[best_out], incoming_I[best_in]
            permutation[[out_index, in_index]] = permutation[[in_index, out_index]]
            error_C = errors_OIC[best_out, best_in]
            failure_count = 0
    return permutation
