"""Vehicles at junctions, and walkers on a navigation mesh."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from devtools.carla_standin.control import start_stand_in
from sim_bridge.carla_client.occupancy import detect_overlaps
from tests.sim_bridge.carla_helpers import assert_server_restored, read_live_frames

FOOTPRINTS = st.tuples(
    st.floats(-6, 6), st.floats(-6, 6), st.just(0), st.floats(-7, 7), st.floats(0.2, 6), st.floats(0.2, 2)
)


def make_polygon(x, y, _, yaw, half_length, half_width):
    box = shapely.box(x - half_length, y - half_width, x + half_length, y + half_width)
    return shapely.affinity.rotate(box, yaw, use_radians=True)


@given(FOOTPRINTS, st.lists(FOOTPRINTS, min_size=5, max_size=5))
def test_overlaps_match_shapely_and_ignore_another_level(footprint, others):
    polygon = make_polygon(*footprint)
    for is_overlap, other in zip(detect_overlaps(footprint, np.array(others)), others, strict=True):
        assert polygon.buffer(1e-6 if is_overlap else -1e-6).intersects(make_polygon(*other)) == is_overlap
    assert not detect_overlaps(footprint, np.add(others, [0, 0, 6, 0, 0, 0])).any()


def assert_traffic_flows(map_path, work_directory, frame_count, **options):
    with start_stand_in(opendrive=map_path) as server:
        _, diagnostics = read_live_frames(server, work_directory, frame_count, size="64x32", **options)
        state = server.get_state()
    assert not diagnostics.keys() & {"stuck drives", "client crashes"}
    assert state["calls"]["tick_cue"] <= 1.3 * frame_count
    assert state["max_standstill_ticks"] <= 5
    assert state["walked_distance_m"] > 0.03 * frame_count * state["spawned"]["controller.ai.walker"] > 0
    assert state["hit_walkers"] == 0
    assert_server_restored(state)
    return state


def test_dense_traffic_passes_a_junction_and_walkers_on_crossings(junction_map, tmp_path):
    state = assert_traffic_flows(junction_map, tmp_path, 100, vehicles=50, walkers=60)
    assert state["walkers_on_road"] >= 3


@pytest.mark.parametrize("town", ["Town10HD", "Town03"])
def test_traffic_flows_in_a_real_town(real_data, tmp_path, town):
    assert_traffic_flows(f"{real_data}/opendrive/carla/{town}.xodr.gz", tmp_path, 50)


def test_walkers_past_the_crowd_capacity_get_no_controller(tmp_path):
    others = [{"type": "vehicle.test.saloon", "pose": [6 * index, 0, 0, 0, 0, 0]} for index in range(490)]
    with start_stand_in(actors=others, spawn_points=4) as server:
        _, diagnostics = read_live_frames(server, tmp_path, 1, size="64x32", walkers=20)
        spawned = server.get_state()["spawned"]
    assert spawned["controller.ai.walker"] == 500 - 490 - 4
    assert diagnostics["stationary walkers"] == spawned["walker.pedestrian.0001"] - 6 > 0
