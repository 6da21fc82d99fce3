"""Evaluates an OpenDRIVE map's geometry with `carla.Map`. CARLA negates OpenDRIVE's y axis; this module restores it."""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from sim_bridge.carla_client.library import load_carla


def iter_map_samples(
    xodr_text: str, lane_queries: list[tuple[int, int, np.ndarray]]
) -> Generator[dict[str, Any], None, None]:
    """Yield one message. Each query has a road id, a lane id and (N,) distances along the road.

    `lanes` has each query's (N, 4) centre points and widths, which are NaN where the lane does not exist. A map
    that CARLA rejects gives only `error`.
    """
    try:
        carla_map = load_carla().Map("map", xodr_text)
        samples: dict[str, Any] = {
            "lanes": [_sample_lane(carla_map, *query) for query in lane_queries],
            "crosswalk_points": [_convert_location(location) for location in carla_map.get_crosswalks()],
            "landmarks": [
                (landmark.type, *_convert_location(transform.location), -math.radians(transform.rotation.yaw))
                for landmark in carla_map.get_all_landmarks()
                for transform in [landmark.transform]
            ],
        }
    except (IndexError, RuntimeError, ValueError) as error:
        samples = {"error": str(error)}
    yield samples


def _sample_lane(carla_map: Any, road_id: int, lane_id: int, distances_N: np.ndarray) -> np.ndarray:
    samples_N4 = np.full((len(distances_N), 4), np.nan)
    for index, distance in enumerate(distances_N.tolist()):
        if waypoint := carla_map.get_waypoint_xodr(road_id, lane_id, distance):
            samples_N4[index] = (*_convert_location(waypoint.transform.location), waypoint.lane_width)
            if not np.isfinite(samples_N4[index]).all():
                raise ValueError(f"lane {lane_id} of road number {road_id + 1} has a non-finite coordinate")
    return samples_N4


def _convert_location(location: Any) -> tuple[float, float, float]:
    return location.x, -location.y, location.z
