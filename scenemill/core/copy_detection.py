"""Finding mirrored and cropped copies of images of which only the perceptual hash is known.

A hash holds the signs of an image's lowest DCT coefficients, and the DCT is linear. So the spectrum of a query image
predicts the hash of any other view of the same photo, exactly where the query contains that view and approximately
where it does not. The search correlates the predictions for a grid of views with every hash, refines the best views,
and accepts a view if a plausible completion of the query reproduces the hash.

A view is four margins (top, bottom, left, right) in units of 1/80 of the union of both images. A positive margin is
missing from the query, and a negative one from the reference.

Shapes: F frequencies of a spectrum, K frequencies of a hash, P positions, M margins, V views, R references.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from scenemill.core.perceptual_hash import HASH_FREQUENCIES, SPECTRUM_FREQUENCIES, THUMBNAIL_SIZE, unpack_hash_bits

_MARGIN_UNITS = 80
_MAX_MARGIN = 40
_GRID_STEP = 5
_MIN_GRID_AREA = 0.52
_GRID_FREQUENCIES = 12
"""The grid is too coarse for higher frequencies."""
_CANDIDATE_COUNT = 16
_REFERENCE_CHUNK_SIZE = 256
_MOVES = np.array(list(itertools.product((0, -1, 1), repeat=2)))
_EXTRAPOLATION_LENGTH = 0.15
_COEFFICIENT_NOISE = 0.15
_MAX_DISTANCES = {0.4: 0.0, 0.55: 35, 0.62: 65, 0.67: 100, 0.9: 100, 1.0: 50}
"""By overlap. A small overlap is weak evidence, and a full one leaves little to predict. See benchmarks/leakage.py."""
_ZOOM_DISTANCE_FACTORS = {0.075: 1.0, 0.1: 0.55, 0.175: 0.35}
"""By the fraction that the query lacks of both axes. Driving forward gives such views too, so they must fit better."""
_MIN_AMBIGUOUS_COUNT = 3
_MIN_AMBIGUOUS_FRACTION = 0.05

# Frequency 0 of each axis is omitted, because its coefficients are alike in all street scenes.
_FREQUENCIES_K = np.arange(1, HASH_FREQUENCIES)
_WHITENING_KK = (np.hypot(_FREQUENCIES_K[:, None], _FREQUENCIES_K) ** 1.3).astype(np.float32)
_MIRROR_SIGNS_K = ((-1) ** _FREQUENCIES_K).astype(np.float32)
_POSITIONS_P = (np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE
_DCT_KP = np.cos(np.pi * _FREQUENCIES_K[:, None] * _POSITIONS_P) * (2 / THUMBNAIL_SIZE) ** 0.5


def find_copies(
    spectra: Sequence[np.ndarray], reference_hashes: Sequence[str], contained_only: bool = False
) -> Iterator[tuple[int, int]]:
    """Yield (query index, reference index) for the pairs that are views of one photo, mirrored or not.

    With `contained_only`, search only for references that are a crop of the query, which is exact and faster.
    A pair that may also be two frames of a drive is yielded only if a substantial part of the queries has one.
    """
    if not reference_hashes:
        return
    signs_RKK = unpack_hash_bits(reference_hashes)[:, 1:, 1:].astype(np.float32) * 2 - 1
    grid = _ViewGrid(signs_RKK, contained_only)
    ambiguous_pairs = []
    for index, spectrum in enumerate(spectra):
        spectrum_FF = spectrum.astype(np.float32)
        reference_indices, views_R4, is_mirrored_R = grid.find_candidates(spectrum_FF)
        if not len(reference_indices):
            continue
        oriented_RKK = signs_RKK[reference_indices] * np.where(is_mirrored_R[:, None, None], _MIRROR_SIGNS_K, 1)
        views_R4, correlations_R = _refine_views(spectrum_FF, oriented_RKK, views_R4)
        for candidate in np.flatnonzero(correlations_R >= _compute_min_correlation(views_R4)):
            view_4 = views_R4[candidate]
            distance = _compute_hash_distance(spectrum_FF, oriented_RKK[candidate], view_4)
            max_distance = _interpolate(_MAX_DISTANCES, _compute_overlap(view_4))
            zoom = view_4.clip(0).reshape(2, 2).sum(axis=1).min() / _MARGIN_UNITS
            if distance < max_distance * _interpolate(_ZOOM_DISTANCE_FACTORS, zoom):
                yield index, int(reference_indices[candidate])
            elif distance < max_distance:
                ambiguous_pairs.append((index, int(reference_indices[candidate])))
    if len(dict(ambiguous_pairs)) >= max(_MIN_AMBIGUOUS_COUNT, _MIN_AMBIGUOUS_FRACTION * len(spectra)):
        yield from ambiguous_pairs


class _ViewGrid:
    """The exhaustive stage of the search: every view of a coarse grid against every reference."""

    def __init__(self, signs_RKK: np.ndarray, contained_only: bool) -> None:
        crops_V4 = np.array(list(itertools.product(range(0, _MAX_MARGIN, _GRID_STEP), repeat=4)))
        crops_V4 = crops_V4[_compute_overlap(crops_V4) >= _MIN_GRID_AREA]
        self._views_V4 = -crops_V4 if contained_only else np.concatenate([-crops_V4, crops_V4[1:]])
        self._rows_VKF = _get_transforms(self._views_V4[:, :2])[:, :_GRID_FREQUENCIES].copy()
        self._columns_VFK = _get_transforms(self._views_V4[:, 2:])[:, :_GRID_FREQUENCIES].mT.copy()
        self._odd_signs, self._even_signs = self._split_by_parity(signs_RKK)

    def find_candidates(self, spectrum_FF: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices of the most similar references, the best view of each, and whether it is mirrored."""
        odd_weights, even_weights = self._split_by_parity(_whiten(self._rows_VKF @ spectrum_FF @ self._columns_VFK))

        def correlate(references: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # Mirroring negates the odd horizontal frequencies, so one product covers both orientations.
            odd_RV = self._odd_signs[references] @ odd_weights.T
            correlations_RV = self._even_signs[references] @ even_weights.T
            correlations_RV += np.abs(odd_RV)
            return correlations_RV, odd_RV

        starts = range(0, len(self._odd_signs), _REFERENCE_CHUNK_SIZE)
        best_R = np.concatenate([correlate(slice(start, start + starts.step))[0].max(axis=1) for start in starts])
        indices = np.argsort(-best_R, kind="stable")[:_CANDIDATE_COUNT]
        correlations_RV, odd_RV = correlate(indices)
        view_indices = correlations_RV.argmax(axis=1)
        views_R4 = self._views_V4[view_indices]
        is_mirrored_R = odd_RV[np.arange(len(indices)), view_indices] < 0
        # Refinement adds at most about 0.2.
        is_promising_R = best_R[indices] >= _compute_min_correlation(views_R4) - 0.2
        return indices[is_promising_R], views_R4[is_promising_R], is_mirrored_R[is_promising_R]

    @staticmethod
    def _split_by_parity(values_NKK: np.ndarray) -> list[np.ndarray]:
        """Return the flattened coefficients of the odd horizontal frequencies, and those of the even ones."""
        low_NKK = values_NKK[:, :_GRID_FREQUENCIES, :_GRID_FREQUENCIES]
        return [np.ascontiguousarray(low_NKK[..., start::2]).reshape(len(low_NKK), -1) for start in (0, 1)]


def _refine_views(
    spectrum_FF: np.ndarray, signs_RKK: np.ndarray, views_R4: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Maximize each view's correlation by coordinate ascent. Return the views and their correlations."""
    for step, axis in itertools.product((2, 1, 1), (0, 1)):
        trials_RV4 = np.repeat(views_R4[:, None], len(_MOVES), axis=1)
        trials_RV4[..., 2 * axis : 2 * axis + 2] += _MOVES * step
        trials_RV4 = trials_RV4.clip(-_MAX_MARGIN, _MAX_MARGIN)
        correlations_RV = np.einsum("rvij,rij->rv", _whiten(_predict_coefficients(spectrum_FF, trials_RV4)), signs_RKK)
        views_R4 = trials_RV4[np.arange(len(views_R4)), correlations_RV.argmax(axis=1)]
    return views_R4, correlations_RV.max(axis=1)


def _compute_hash_distance(spectrum_FF: np.ndarray, signs_KK: np.ndarray, view_4: np.ndarray) -> float:
    """Return the squared Mahalanobis distance from the predicted coefficients to the nearest that have `signs_KK`.

    Content in the margins that the query lacks is cheap, and a change within the query is expensive. This separates a
    crop from another frame of the same drive, which correlation alone does not.
    """
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    signs = signs_KK.ravel()
    coefficients = (_predict_coefficients(spectrum_FF, view_4) * _WHITENING_KK).ravel().astype(float)
    coefficients = (coefficients / (1.48 * np.median(np.abs(coefficients)) + 1e-6)).clip(-2.5, 2.5)
    is_covered_2P = [(positions >= 0) & (positions <= 1) for positions in _map_positions(view_4.reshape(2, 2))]
    identity = np.eye(len(signs))
    missing_projection = identity - np.kron(*((_DCT_KP * is_covered) @ _DCT_KP.T for is_covered in is_covered_2P))
    covariance = (missing_projection @ missing_projection + _COEFFICIENT_NOISE**2 * identity) * np.outer(signs, signs)
    # The dual of the projection onto an orthant is a non-negative least-squares problem.
    cholesky = np.linalg.cholesky(covariance)
    multipliers, _ = nnls(cholesky.T, -solve_triangular(cholesky, coefficients * signs, lower=True))
    return float(multipliers @ covariance @ multipliers)


def _interpolate(values: dict[float, float], position: np.ndarray) -> float:
    return float(np.interp(position, list(values), list(values.values())))


def _compute_overlap(views_4: np.ndarray) -> np.ndarray:
    """Return the fraction of the reference's area that the query covers."""
    missing_4 = views_4.clip(0) / _MARGIN_UNITS
    return (1 - missing_4[..., :2].sum(axis=-1)) * (1 - missing_4[..., 2:].sum(axis=-1))


def _compute_min_correlation(views_4: np.ndarray) -> np.ndarray:
    """Return the correlation that a copy reaches, which is lower the less of the reference it covers."""
    return 0.12 + 0.73 * _compute_overlap(views_4)


def _whiten(coefficients_KK: np.ndarray) -> np.ndarray:
    """Return weights whose dot product with the coefficients' own signs is 1."""
    size = coefficients_KK.shape[-1]
    weights_KK = coefficients_KK * _WHITENING_KK[:size, :size]
    limit = 2 * np.abs(weights_KK).mean(axis=(-2, -1), keepdims=True)
    weights_KK = weights_KK.clip(-limit, limit)
    return weights_KK / (np.abs(weights_KK).sum(axis=(-2, -1), keepdims=True) + 1e-6)


def _predict_coefficients(spectrum_FF: np.ndarray, views_4: np.ndarray) -> np.ndarray:
    return _get_transforms(views_4[..., :2]) @ spectrum_FF @ _get_transforms(views_4[..., 2:]).mT


def _get_transforms(margins_2: np.ndarray) -> np.ndarray:
    """Return (..., K, F) matrices from the query's frequencies to the reference's, along one axis."""
    return _build_transform_table()[margins_2[..., 0] + _MAX_MARGIN, margins_2[..., 1] + _MAX_MARGIN]


@cache
def _build_transform_table() -> np.ndarray:
    margins_M = range(-_MAX_MARGIN, _MAX_MARGIN + 1)
    frequencies_F = np.arange(SPECTRUM_FREQUENCIES, dtype=np.float32)
    rows = []
    for start_margin in margins_M:
        margins_M2 = np.array([(start_margin, end_margin) for end_margin in margins_M])
        positions_MP1 = _map_positions(margins_M2).astype(np.float32)[..., None]
        clipped_MP1 = positions_MP1.clip(0, 1)
        # Beyond the query's edge, its last pixel decays to the mean.
        decay_MP1 = np.exp(-np.abs(positions_MP1 - clipped_MP1) / _EXTRAPOLATION_LENGTH)
        basis_MPF = np.cos(np.pi * frequencies_F * clipped_MP1) * decay_MP1
        basis_MPF[..., 0] = 0.5**0.5
        rows.append(_DCT_KP.astype(np.float32) @ basis_MPF)
    return np.stack(rows)


def _map_positions(margins_N2: np.ndarray) -> np.ndarray:
    """Return the (N, P) positions of the reference's pixels along one axis of the query, which spans 0 to 1."""
    query_N2, reference_N2 = margins_N2.clip(0) / _MARGIN_UNITS, (-margins_N2).clip(0) / _MARGIN_UNITS
    union_NP = reference_N2[:, :1] + _POSITIONS_P * (1 - reference_N2.sum(axis=1, keepdims=True))
    return (union_NP - query_N2[:, :1]) / np.maximum(1 - query_N2.sum(axis=1, keepdims=True), 0.1)
