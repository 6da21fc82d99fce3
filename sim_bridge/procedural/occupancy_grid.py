"""A top-down grid of bit flags: the surface type of each cell, and whether an object occupies it."""

import math
from functools import lru_cache

import cv2
import numpy as np

from sim_bridge.procedural.road_network import SURFACES, Pose, RoadNetwork, Strip

ROAD, SIDEWALK, BUILDING, OCCUPIED = 1, 2, 4, 8
_CELL_SIZE_M = 0.33
MARGIN_M = 90.0
"""Terrain beyond the outermost road."""


class OccupancyGrid:
    def __init__(self, network: RoadNetwork) -> None:
        points = np.concatenate([strip.left_N3[:, :2] for strip in network.strips])
        self.min_corner = points.min(axis=0) - MARGIN_M
        self.max_corner = points.max(axis=0) + MARGIN_M
        self._cells = np.zeros(np.ceil((self.max_corner - self.min_corner) / _CELL_SIZE_M).astype(int)[::-1], np.uint8)
        # Raised strips lie on top of the asphalt.
        for strip in sorted(network.strips, key=lambda strip: SURFACES[strip.kind] != "road"):
            self._rasterize_strip(strip, {"road": ROAD, "sidewalk": SIDEWALK, "terrain": 0}[SURFACES[strip.kind]])

    def try_reserve(
        self, pose: Pose, length: float, width: float, blocking_flags: int, set_flags: int = OCCUPIED
    ) -> bool:
        """Set `set_flags` in a rectangle centred on `pose`. Returns False if a cell in it has a blocking flag."""
        east, north = math.cos(pose.heading), math.sin(pose.heading)
        lattice = _make_centered_lattice(math.ceil(length / _CELL_SIZE_M), math.ceil(width / _CELL_SIZE_M))
        offsets = lattice @ ((east, north), (-north, east))
        columns, rows = (offsets + (pose[:2] - self.min_corner) / _CELL_SIZE_M).astype(np.intp).T
        cell_indices = rows * self._cells.shape[1] + columns
        flags = self._cells.take(cell_indices, mode="clip")
        if (flags & blocking_flags).any():
            return False
        self._cells.put(cell_indices, flags | set_flags, mode="clip")
        return True

    def get_flags(self, points_N3: np.ndarray) -> np.ndarray:
        columns, rows = ((points_N3[:, :2] - self.min_corner) / _CELL_SIZE_M).astype(np.intp).T
        return self._cells[rows, columns]

    def _rasterize_strip(self, strip: Strip, flag: int) -> None:
        cv2.fillPoly(self._cells, [((strip.outline_N3[:, :2] - self.min_corner) / _CELL_SIZE_M).astype(np.int32)], flag)


@lru_cache(256)
def _make_centered_lattice(length_cells: int, width_cells: int) -> np.ndarray:
    return np.indices((length_cells, width_cells)).reshape(2, -1).T - ((length_cells - 1) / 2, (width_cells - 1) / 2)
