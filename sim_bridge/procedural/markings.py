"""Road paint as (Q, 4, 3) arrays of quadrilaterals on the road surface."""

from typing import NamedTuple

import numpy as np

from sim_bridge.procedural.road_network import Polyline, Pose

_CROSSING_HALF_WIDTH_M = 1.5
_ZEBRA_PERIOD_M = 1.1


class DashPattern(NamedTuple):
    dash_length: float
    gap_length: float


def make_line_marking(points_N3: np.ndarray, width: float, dashes: DashPattern | None = None) -> np.ndarray:
    line = Polyline(points_N3)
    if dashes:
        starts_Q = np.arange(0, line.length, sum(dashes))
        ends_Q = np.minimum(starts_Q + dashes.dash_length, line.length)
    else:
        starts_Q, ends_Q = line.distances_N[:-1], line.distances_N[1:]
    left_N3, right_N3 = line.compute_offset_points(-width / 2), line.compute_offset_points(width / 2)
    corners = [
        [np.interp(distances_Q, line.distances_N, column_N) for column_N in edge_N3.T]
        for edge_N3, distances_Q in ((left_N3, starts_Q), (left_N3, ends_Q), (right_N3, ends_Q), (right_N3, starts_Q))
    ]
    return np.transpose(corners, (2, 0, 1))


def make_crossing_marking(start_3: np.ndarray, end_3: np.ndarray, is_zebra: bool = True) -> np.ndarray:
    """Stripes, or else two lines, between the kerb points `start_3` and `end_3`."""
    line = Polyline(np.linspace(start_3, end_3, 12))
    if is_zebra:
        return make_line_marking(line.points_N3, 2 * _CROSSING_HALF_WIDTH_M, DashPattern(0.5, _ZEBRA_PERIOD_M - 0.5))
    offsets = (-_CROSSING_HALF_WIDTH_M, _CROSSING_HALF_WIDTH_M)
    return np.concatenate([make_line_marking(line.compute_offset_points(offset), 0.25) for offset in offsets])


def make_arrow_marking(pose: Pose, turn: int) -> np.ndarray:
    """An arrow that points left (`turn` is -1), ahead (0) or right (1)."""
    shaft = [(-1.5, -0.1), (0.6, -0.1), (0.6, 0.1), (-1.5, 0.1)]
    head = [(0.5, -0.4), (1.8, 0), (1.8, 0), (0.5, 0.4)]
    if turn:
        head = [(-0.3, 0.1 * turn), (0.5, 0.9 * turn), (0.5, 0.9 * turn), (1.3, 0.1 * turn)]
    return np.array([[pose.apply_offset(*corner)[:3] for corner in corners] for corners in (shaft, head)])
