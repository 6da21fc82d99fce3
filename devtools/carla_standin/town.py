"""A flat town on the road network of an OpenDRIVE file. The product's reader supplies the lanes' outlines."""

import gzip
import math
from pathlib import Path

import cv2
import numpy as np
import shapely

from devtools.carla_standin.navigation import build_navigation_mesh
from devtools.carla_standin.scene import BUILDING, ROAD, SIDEWALK, TERRAIN, Solid, pose_to_matrix
from sim_bridge.opendrive.files import read_network

_CELL_SIZE_M = 0.25
_SPAWN_SPACING_M = 14
_BUILDING_SPACING_M = 16
_TO_CARLA_AXES = np.array([1, -1])


class StandInTown:
    def __init__(self, path):
        path = Path(path)
        self.opendrive = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
        network = read_network(path)
        outlines_by_tag = {
            tag: [strip.outline_N3[:, :2] * _TO_CARLA_AXES for kind in kinds for strip in network.get_strips(kind)]
            for tag, kinds in {ROAD: ("driving", "asphalt", "parking"), SIDEWALK: ("sidewalk",)}.items()
        }
        roads, sidewalks = (
            shapely.union_all([shapely.Polygon(outline).buffer(0.05, quad_segs=1) for outline in outlines])
            for outlines in outlines_by_tag.values()
        )
        self.crossings = shapely.union_all(
            [
                shapely.LineString(line.points_N3[:, :2] * _TO_CARLA_AXES).buffer(1.5, cap_style="square")
                for line in network.crossings
            ]
            or [shapely.Polygon()]
        ).buffer(0)
        # Recast also erodes the walkable area by the walker's radius.
        self.navigation_mesh = build_navigation_mesh(sidewalks.buffer(-0.35).simplify(0.1), self.crossings)

        paved_area = roads | sidewalks
        self._origin_2, end_2 = np.reshape(paved_area.bounds, (2, 2)) + np.array([[-30], [30]])
        self._tags_HW = np.full(((end_2 - self._origin_2) / _CELL_SIZE_M).astype(int)[::-1], TERRAIN, np.uint8)
        for tag, outlines in outlines_by_tag.items():
            for outline in outlines:
                cv2.fillPoly(self._tags_HW, [((outline - self._origin_2) / _CELL_SIZE_M).astype(np.int32)], tag)

        grid_N2 = np.mgrid[tuple(map(slice, self._origin_2, end_2, [_BUILDING_SPACING_M] * 2))].reshape(2, -1).T
        distances_N = shapely.distance(shapely.points(grid_N2), paved_area.simplify(0.5))
        self.buildings = [
            Solid(None, BUILDING, pose_to_matrix([x, y, 0, 0, 0, 0]), np.array([5, 5, 8 + index % 9]), 40000 + index)
            for index, (x, y) in enumerate(grid_N2[(distances_N > 7.5) & (distances_N < 22)])
        ]

        self.spawn_points = []
        for route in network.routes:
            for distance in np.arange(_SPAWN_SPACING_M / 2, route.length - _SPAWN_SPACING_M / 2, _SPAWN_SPACING_M):
                x, y, z, heading = route.interpolate_pose(distance)
                if all(math.hypot(x - other[0], -y - other[1]) > 3 for other in self.spawn_points):
                    self.spawn_points.append([x, -y, z, 0, -math.degrees(heading), 0])

    def get_ground_tags(self, x_HW, y_HW):
        rows_HW, columns_HW = (
            ((values_HW - origin) / _CELL_SIZE_M).clip(0, size - 1).astype(int)
            for values_HW, origin, size in zip((y_HW, x_HW), self._origin_2[::-1], self._tags_HW.shape, strict=True)
        )
        return self._tags_HW[rows_HW, columns_HW]
