"""Poses on a map's roads, sidewalks and crossings."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sim_bridge.carla_client.actors import get_pose
from sim_bridge.carla_client.library import load_carla

SAMPLE_SPACING_M = 1.0
_KERB_HEIGHT_M = 0.15
"""A sidewalk's waypoints are at the height of the road."""
_MAX_LANES_TO_SIDEWALK = 8


def sample_surface_poses(carla_map: Any, surface: str) -> np.ndarray:
    """Returns (N, 6) poses along the lanes' centre lines. A crossing has those of the lanes that it crosses."""
    waypoints = carla_map.generate_waypoints(SAMPLE_SPACING_M)
    if surface == "sidewalk":
        waypoints = filter(None, map(_find_sidewalk, waypoints))
    poses_N6 = np.reshape([get_pose(waypoint.transform) for waypoint in waypoints], (-1, 6))
    if surface == "sidewalk":
        return np.unique(poses_N6, axis=0) + np.array([0, 0, _KERB_HEIGHT_M, 0, 0, 0])
    if surface == "crossing":
        is_inside_N = np.zeros(len(poses_N6), bool)
        for outline in split_crossing_outlines((point.x, point.y) for point in carla_map.get_crosswalks()):
            is_inside_N |= _detect_inside_points(poses_N6, np.array([*outline, outline[0]]))
        return poses_N6[is_inside_N]
    return poses_N6


def _find_sidewalk(waypoint: Any) -> Any:
    """Searches away from the road's centre line, which is to the left under left-hand traffic."""
    for step_name in ("get_right_lane", "get_left_lane"):
        lane = waypoint
        for _ in range(_MAX_LANES_TO_SIDEWALK):
            lane = getattr(lane, step_name)()
            if lane is None or lane.lane_id * waypoint.lane_id < 0:
                break
            if lane.lane_type == load_carla().LaneType.Sidewalk:
                return lane
    return None


def split_crossing_outlines(points: Iterable[Sequence[float]]) -> Iterator[list[Sequence[float]]]:
    """CARLA returns all outlines as one point list; an outline ends where its first point repeats."""
    outline: list[Sequence[float]] = []
    for point in points:
        if len(outline) > 2 and point == outline[0]:
            yield outline
            outline = []
        else:
            outline.append(point)


def _detect_inside_points(poses_N6: np.ndarray, outline_V2: np.ndarray) -> np.ndarray:
    """By the winding number of the closed outline."""
    offsets_NV2 = outline_V2 - poses_N6[:, None, :2]
    angles_NV = np.arctan2(offsets_NV2[..., 1], offsets_NV2[..., 0])
    unwrapped_NV = np.unwrap(angles_NV)
    return np.abs(unwrapped_NV[:, -1] - unwrapped_NV[:, 0]) > np.pi
