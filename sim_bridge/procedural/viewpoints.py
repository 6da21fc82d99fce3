"""Samples camera poses in driving lanes, at locations that no object occupies."""

import math
from dataclasses import dataclass

import numpy as np

from scenemill.core.camera import Camera, CameraRanges
from scenemill.core.size import Size
from scenemill.errors import JobError
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED
from sim_bridge.procedural.road_network import Polyline
from sim_bridge.procedural.town import Town

_MAX_ATTEMPTS = 500


@dataclass(frozen=True)
class Viewpoint:
    size: Size
    camera: Camera
    origin_3: np.ndarray
    axes_33: np.ndarray
    """Rows: the camera's right, down and forward, in world coordinates."""

    def transform_to_camera(self, points_N3: np.ndarray) -> np.ndarray:
        return (points_N3 - self.origin_3) @ self.axes_33.T


def sample_viewpoint(town: Town, size: Size, ranges: CameraRanges, rng: np.random.Generator) -> Viewpoint:
    routes = town.network.routes
    # Long lanes are main roads, where a vehicle spends most of its time.
    weights = np.array([route.length for route in routes]) ** 1.5
    following_probability = town.parameters.road_type.following_probability
    for _ in range(_MAX_ATTEMPTS):
        route = routes[rng.choice(len(routes), p=weights / weights.sum())]
        distance = rng.uniform(0, route.length)
        if following_probability and rng.random() < following_probability:
            distance = _approach_lead_vehicle(town, route, distance, gap=3 + rng.gamma(2, 3.5))
        pose = route.interpolate_pose(distance).apply_offset(right=rng.normal(0, 0.3))
        if town.occupancy.try_reserve(
            pose.apply_offset(forward=1.8), 5.5, 1.6, blocking_flags=OCCUPIED | BUILDING, set_flags=0
        ):
            break
    else:
        raise JobError(f"found no unoccupied location for the camera in {_MAX_ATTEMPTS} attempts; try another seed")

    height, pitch, fov, yaw = ranges.sample_parameters(rng)
    heading = pose.heading - math.radians(yaw)
    elevation_angle = math.radians(pitch) + math.atan2(
        route.interpolate_pose(distance + 2).z - route.interpolate_pose(distance - 2).z, 4
    )
    forward = np.array(
        [
            math.cos(heading) * math.cos(elevation_angle),
            math.sin(heading) * math.cos(elevation_angle),
            math.sin(elevation_angle),
        ]
    )
    right = np.array([math.sin(heading), -math.cos(heading), 0])
    origin = np.array([pose.x, pose.y, pose.z + height])
    return Viewpoint(
        size, Camera.from_fov(size, fov, height, pitch), origin, np.array([right, np.cross(forward, right), forward])
    )


def _approach_lead_vehicle(town: Town, route: Polyline, distance: float, gap: float) -> float:
    """Return the distance along `route` that is at most `gap` metres behind the first object after `distance`."""
    is_ahead_N = (town.occupancy.get_flags(route.points_N3) & OCCUPIED > 0) & (route.distances_N > distance)
    return max(distance, route.distances_N[is_ahead_N.argmax()] - gap) if is_ahead_N.any() else distance
