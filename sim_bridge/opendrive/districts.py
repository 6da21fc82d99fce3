"""Crops a large map to a random district, so that the cost of building a town does not depend on the map's size."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from sim_bridge.procedural.road_network import Polyline, Pose, RoadNetwork, Strip, find_runs

_CAMERA_RADIUS_M = 55.0
_DISTRICT_RADIUS_M = 115.0
"""From the centre of the square district to its edges."""
_LOOKAHEAD_DISTANCES_M = np.array([8.0, 15.0, 22.0])
_LOOKAHEAD_ANGLES = np.radians([-15, 0, 15])
_MAX_LANE_DISTANCE_M = 2.2


def trim_dead_ends(network: RoadNetwork) -> RoadNetwork:
    """Remove the parts of the routes from which the camera would see no road ahead, unless nothing else remains."""
    kd_tree = KDTree(np.concatenate([route.points_N3[:, :2] for route in network.routes]))
    routes = []
    for route in network.routes:
        headings_NA1 = (route.headings_N[:, None] + _LOOKAHEAD_ANGLES)[..., None]
        directions_NA12 = np.stack([np.cos(headings_NA1), np.sin(headings_NA1)], axis=-1)
        probes_NAD2 = route.points_N3[:, None, None, :2] + directions_NA12 * _LOOKAHEAD_DISTANCES_M[:, None]
        is_on_road_NAD = np.isfinite(kd_tree.query(probes_NAD2, distance_upper_bound=_MAX_LANE_DISTANCE_M)[0])
        routes += [Polyline(route.points_N3[run]) for run in find_runs(is_on_road_NAD.any(axis=1).all(axis=1))]
    return replace(network, routes=routes or network.routes)


def sample_district(
    network: RoadNetwork, rng: np.random.Generator, anchors_P2: np.ndarray | None = None
) -> RoadNetwork:
    """The district is centred on a random lane, or on the lane nearest to one of `anchors_P2`."""
    lengths = np.array([route.length for route in network.routes])
    route = network.routes[rng.choice(len(lengths), p=lengths / lengths.sum())]
    center_2 = route.points_N3[rng.integers(len(route.points_N3)), :2]
    if anchors_P2 is not None:
        points_N2 = np.concatenate([route.points_N3[:, :2] for route in network.routes])
        center_2 = points_N2[np.linalg.norm(points_N2 - rng.choice(anchors_P2), axis=1).argmin()]

    def find_inside_runs(points_N3: np.ndarray, radius: float = _DISTRICT_RADIUS_M) -> list[slice]:
        is_inside_N = np.abs(points_N3[:, :2] - center_2).max(axis=1) < radius
        if is_inside_N.all():
            return [slice(None)]
        return find_runs(is_inside_N) if is_inside_N.any() else []

    def crop_lines(lines: list[Polyline], radius: float = _DISTRICT_RADIUS_M) -> list[Polyline]:
        return [Polyline(line.points_N3[run]) for line in lines for run in find_inside_runs(line.points_N3, radius)]

    def filter_poses(poses: list[Pose]) -> list[Pose]:
        return [pose for pose in poses if np.abs(pose[:2] - center_2).max() < _DISTRICT_RADIUS_M]

    strips = [
        Strip(strip.kind, strip.left_N3[run], strip.right_N3[run])
        for strip in network.strips
        for run in find_inside_runs(strip.left_N3)
    ]
    return RoadNetwork(
        network.is_right_hand_traffic,
        strips,
        crop_lines(network.frontages),
        crop_lines(network.crossings),
        filter_poses(network.signals),
        filter_poses(network.signs),
        crop_lines(network.routes, _CAMERA_RADIUS_M),
        [quads[np.abs(quads[:, 0, :2] - center_2).max(axis=1) < _DISTRICT_RADIUS_M] for quads in network.markings],
    )
