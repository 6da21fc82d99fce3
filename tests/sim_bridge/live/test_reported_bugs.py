"""One test per bug that CARLA's users have reported. Tests that involve a server use the real client."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from unittest.mock import MagicMock

import numpy as np
import pytest
from PIL import Image

from devtools.carla_standin.control import start_stand_in
from devtools.carla_standin.scene import BUILDING, CAR, PERSON, TERRAIN
from devtools.carla_standin.server import FREE_RUNNING
from devtools.servers import wait_until
from scenemill.core.graph import Node, SceneGraph
from scenemill.core.source_classes import SOURCE_CLASSES
from sim_bridge.carla_client.actors import classify_actor
from sim_bridge.carla_client.drivers import TrafficManagerDriver
from sim_bridge.carla_tags import get_tag_table
from sim_bridge.live.decoding import FrameDecoder
from tests.fakes import save_image
from tests.sim_bridge.carla_helpers import (
    assert_graph_matches_truth,
    assert_server_restored,
    make_actor,
    make_pose_ahead,
    write_dump,
)

STREET_ACTORS = [
    make_actor("car", "saloon", 12, 3),
    make_actor("bus", "coach", 25, -4),
    make_actor("walker", "walker", 7, -2),
]
NO_TRAFFIC_OPTIONS = "--set", "traffic=manager", "--set", "vehicles=0", "--set", "walkers=0"


@dataclass
class CapturedScene:
    nodes: dict[str, Node]
    """People and vehicles, by their names in the stand-in."""
    graph: SceneGraph
    result: dict
    server_state: dict


@pytest.fixture
def make_command(tmp_path):
    """Builds the command that captures one frame from a stationary camera."""
    camera_path = tmp_path / "camera.yaml"
    camera_path.write_text("{height: 1.4, pitch: 0, fov: 90, yaw: 0}")
    options = "--count", 1, "--size", "320x160", "--camera", camera_path, *NO_TRAFFIC_OPTIONS
    return lambda server: ("capture", server.url, "--collection", server.port, *options)


@pytest.fixture
def capture_scene(cli, make_command, read_stored_graphs):
    """Captures one frame of a scene, and asserts that its graph matches the ground truth."""

    def capture_scene(**config):
        with start_stand_in(**config) as server:
            result = cli.run_json(*make_command(server))
            (graph,) = read_stored_graphs(str(server.port))
            server_state = server.get_state()
        return CapturedScene(assert_graph_matches_truth(graph, server_state), graph, result, server_state)

    return capture_scene


def test_01_both_tag_tables_give_the_same_graph(cli, tmp_path, read_stored_graphs):
    for version in ("0.9.13", "0.9.14"):
        write_dump(tmp_path / version, STREET_ACTORS, old_tags=version == "0.9.13")
        cli.run_json("capture", f"carla-dump:{tmp_path / version}", "--carla-version", version, "--collection", version)
    graphs = read_stored_graphs("0.9.13")
    assert graphs == read_stored_graphs("0.9.14")
    assert {"car", "bus", "person", "terrain"} <= {node.class_name for node in graphs[0].nodes}
    assert SOURCE_CLASSES[get_tag_table((0, 9, 13)).class_indices[10]] == "car"
    assert SOURCE_CLASSES[get_tag_table((0, 9, 14)).class_indices[10]] == "terrain"


def test_02_boxes_match_masks_when_ids_are_scrambled(capture_scene):
    assert capture_scene(actors=STREET_ACTORS, scramble_ids=True).nodes.keys() == {"car", "bus", "walker"}


def test_03_boxes_match_masks_when_ids_are_swapped_collide_or_overflow(capture_scene):
    actors = [
        make_actor("first", "saloon", 10, -3, mask_id=65538),
        make_actor("second", "saloon", 14, 3, mask_id=65537),
        make_actor("colliding", "saloon", 24, 0, mask_id=2),
    ]
    assert capture_scene(actors=actors, first_id=65537).nodes.keys() == {"first", "second", "colliding"}


def test_04_invalid_bike_extents_are_repaired(capture_scene):
    extents = [(0.85, 0, 0.5), (-0.85, -0.3, 0.5), (250, 0.3, 0.5), (float("nan"), float("inf"), 0.5)]
    actors = [make_actor(index, "bike", 9, 2.5 * index - 4, reported=extent) for index, extent in enumerate(extents)]
    scene = capture_scene(actors=actors)
    assert len(scene.nodes) == scene.result["notes"]["repaired boxes"] == 4
    assert all(0.3 < length < 2 for node in scene.nodes.values() for length in node.box3d.size)


def test_05_parked_car_that_is_not_an_actor_has_a_box(capture_scene):
    car = {"name": "parked", "tag": CAR, "pose": make_pose_ahead(11, 4, 0.75, yaw=40), "extent": [2, 0.9, 0.75]}
    (node,) = capture_scene(scenery=[car]).nodes.values()
    assert node.box3d.center == pytest.approx((4, 0.65, 11), abs=0.02)
    assert node.box3d.rotation == pytest.approx((0, np.radians(40), 0), abs=0.01)


def test_06_late_and_stale_images_do_not_misalign_boxes_of_moving_cars(capture_scene):
    actors = [make_actor("fast", "saloon", 9, 3, speed=30)]
    expected_graph = capture_scene(actors=actors).graph
    scene = capture_scene(actors=actors, late_camera="depth", stale_camera="instance_segmentation")
    assert scene.graph == expected_graph


def test_07_fully_occluded_car_has_no_node_and_partly_occluded_car_has_its_visible_box(capture_scene):
    wall = {"tag": BUILDING, "pose": make_pose_ahead(10, -3, 2), "extent": [0.3, 3, 2]}
    actors = [make_actor("occluded", "saloon", 20, -5), make_actor("partly occluded", "saloon", 20, 0)]
    nodes = capture_scene(scenery=[wall], actors=actors).nodes
    assert nodes.keys() == {"partly occluded"}
    assert nodes["partly occluded"].box[0] == 160


def test_08_box_that_crosses_the_camera_plane_is_not_mirrored(capture_scene):
    actors = [make_actor("passing", "coach", 1, -3.5), make_actor("behind", "saloon", -12, 3)]
    nodes = capture_scene(actors=actors).nodes
    assert nodes.keys() == {"passing"}
    assert nodes["passing"].box[0] == 0
    assert nodes["passing"].box[2] < 160


def test_09_depth_is_planar_at_the_image_edges(capture_scene):
    # With radial depth, the points of the two outer walkers would be metres outside their boxes.
    nodes = capture_scene(actors=[make_actor(side, "walker", 10, 9.5 * side) for side in (-1, 0, 1)]).nodes
    assert [node.distance for node in nodes.values()] == pytest.approx([9.9] * 3, abs=0.15)


def test_10_raw_images_are_decoded_as_bgra():
    raw_frame = {
        "images": [np.array([[[1, 2, 14, 255]]], np.uint8)] * 3,
        "camera": {"height": 1.4, "pitch": 0, "fov": 90},
        "camera_pose": [0] * 6,
        "new_actors": [],
        "actor_ids": [],
        "actor_poses_N6": np.zeros((0, 6)),
        "diagnostics": {},
    }
    frame = FrameDecoder({"version": [0, 9, 16], "scenery": []}, Counter()).decode_frame(raw_frame)
    assert SOURCE_CLASSES[frame.semantic_HW.item()] == "car"
    # Instance ids start at 1, because 0 means no instance.
    assert frame.instance_HW.item() == 1 + 258


def test_11_png_labels_round_trip_exactly_and_jpeg_is_rejected(cli, tmp_path, read_stored_graphs):
    tags_HW = np.random.default_rng(0).integers(1, 29, (32, 32), np.uint8)
    save_image(tmp_path / "semantic/1.png", np.dstack([tags_HW, 0 * tags_HW, 0 * tags_HW]))
    command = "capture", f"carla-dump:{tmp_path}", "--carla-version", "0.9.15", "--collection"
    cli.run_json(*command, "png")
    assert (read_stored_graphs("png")[0].to_layout(SOURCE_CLASSES.index).mask_HW == tags_HW - 1).all()
    Image.open(tmp_path / "semantic/1.png").save(tmp_path / "semantic/0.jpg")
    exit_code, _, message = cli(*command, "jpeg")
    assert exit_code == 2
    assert "0.jpg: JPEG" in message


def test_12_car_behind_terrain_that_only_the_instance_camera_renders_has_no_node(capture_scene):
    hill = {"tag": TERRAIN, "pose": make_pose_ahead(15, 0, 0), "extent": [2, 5, 4]}
    assert capture_scene(scenery=[hill], actors=[make_actor("occluded", "saloon", 25)]).nodes == {}


def test_13_depth_through_glass_changes_neither_the_depth_bin_nor_the_mask(capture_scene):
    actors = [
        make_actor("with glass", "saloon", 8, glass=True),
        make_actor("background", "coach", 25),
        make_actor("occluded", "saloon", 14),
    ]
    scene = capture_scene(actors=actors)
    assert scene.nodes.keys() == {"with glass", "background"}
    assert scene.nodes["with glass"].depth == 1
    assert scene.server_state["calls"]["set_annotations_traverse_translucency"] == 1


def test_14_vehicles_without_a_valid_base_type_are_classified(capture_scene):
    kinds_by_base_type = {"": "saloon", None: "ninja", "TRUCK": "lorry"}
    actors = [
        make_actor(kind, kind, 14, 5 * index - 5, tags=[], attributes={"base_type": base_type})
        for index, (base_type, kind) in enumerate(kinds_by_base_type.items())
    ]
    class_names = {name: node.class_name for name, node in capture_scene(actors=actors).nodes.items()}
    assert class_names == {"saloon": "car", "ninja": "motorcycle", "lorry": "truck"}
    cases = {"base_type": ""}, {"number_of_wheels": "2"}, {"base_type": "Bus"}, {"base_type": "van"}
    assert [classify_actor("vehicle.any", attributes) for attributes in cases] == ["car", "motorcycle", "bus", "car"]


def test_15_traffic_light_tagged_as_a_person_is_ignored(capture_scene):
    light = {"type": "traffic.traffic_light", "pose": make_pose_ahead(8, 1.5), "tag": PERSON, "extent": [3, 3, 3]}
    nodes = capture_scene(actors=[light, make_actor("walker", "walker", 8)]).nodes
    assert nodes.keys() == {"walker"}
    assert nodes["walker"].box3d.size == (0.4, 1.8, 0.4)


def test_16_overlapping_part_boxes_are_merged_into_one_node(capture_scene):
    parts = [
        {"pose": make_pose_ahead(9.6, 4, 0.75), "extent": [1.6, 0.9, 0.75]},
        {"pose": make_pose_ahead(10.9, 4, 0.75), "extent": [1.1, 0.9, 0.75]},
    ]
    car = {
        "name": "parked",
        "tag": CAR,
        "pose": make_pose_ahead(10, 4, 0.75),
        "extent": [2, 0.9, 0.75],
        "parts": [*parts, parts[0]],
    }
    assert capture_scene(scenery=[car]).nodes["parked"].box3d.size == (1.8, 1.5, 4)


def test_17_offset_boxes_and_masks_larger_than_their_boxes_are_matched(capture_scene):
    actors = [
        make_actor("offset", "saloon", 12, -3, yaw=90, offset=[1.2, 0.7, 0.75]),
        make_actor("arms extended", "walker", 6, 2, extent=[0.35, 0.8, 0.9], reported=[0.19, 0.19, 0.9]),
    ]
    assert capture_scene(actors=actors).nodes["offset"].box3d.center == pytest.approx((-1.8, 0.65, 11.3), abs=0.02)


def test_18_dropped_first_image_is_tolerated_and_silent_camera_is_reported(
    capture_scene, cli, make_command, short_carla_timeout
):
    assert len(capture_scene(actors=STREET_ACTORS, drops_first_frame="depth").nodes) == 3
    with start_stand_in(silent_camera="instance_segmentation") as server:
        exit_code, _, message = cli(*make_command(server))
        assert exit_code == 1
        assert "sensor.camera.instance_segmentation sent no image" in message
        assert_server_restored(server.get_state())


def test_19_version_mismatch_is_rejected_before_get_world(cli, make_command):
    with start_stand_in(version="0.9.15-dirty") as server:
        message = cli.expect_input_error(*make_command(server))
        assert "is CARLA 0.9.15-dirty but the installed client is 0.9.16" in message
        assert server.get_state()["calls"].keys() == {"version", "get_state"}
    with start_stand_in(version="4f2a9c1") as server:
        assert "--carla-version" in cli.expect_input_error(*make_command(server))
        assert cli.run_json(*make_command(server), "--carla-version", "0.9.16")["added"] == 1


@pytest.mark.parametrize(
    "failing_call",
    [
        ("tick_cue", 1),
        ("get_map_data", 1),
        ("get_environment_objects", 1),
        ("apply_batch", 1),
        ("spawn_actor_with_parent", 2),
        ("tick_cue", 5),
    ],
    ids=str,
)
def test_20_server_is_restored_after_a_failed_call(cli, make_command, failing_call):
    with start_stand_in(fail=failing_call) as server:
        exit_code, _, _ = cli(*make_command(server))
        assert exit_code == 1
        assert_server_restored(server.get_state())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_20_server_is_restored_after_an_interrupted_capture(signal_number):
    # A shell's background job ignores SIGINT, and its children would inherit that.
    script = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "from frontend.cli import main; sys.exit(main())"
    with start_stand_in(spawn_points=4) as server:
        command = [sys.executable, "-c", script, "capture", server.url, "--collection", "town", "--size", "128x64"]
        with subprocess.Popen(command, start_new_session=True) as process:
            while server.get_state()["calls"].get("tick_cue", 0) < 8:
                assert process.poll() is None
                time.sleep(0.05)
            os.killpg(process.pid, signal_number)
        assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
        wait_until(lambda: server.get_state()["settings"][:3] == FREE_RUNNING[:3], timeout_s=30)
        assert_server_restored(server.get_state())


def test_20_traffic_manager_port_is_passed_to_every_call():
    client = MagicMock()
    vehicles = [MagicMock(), MagicMock()]
    driver = TrafficManagerDriver(client, 8123, np.random.default_rng(0))
    driver.start(vehicles, None)
    driver.stop()
    client.get_trafficmanager.assert_called_once_with(8123)
    assert [vehicle.set_autopilot.call_args.args for vehicle in vehicles] == [(True, 8123)] * 2
    manager = client.get_trafficmanager.return_value
    assert [call.args for call in manager.set_synchronous_mode.call_args_list] == [(True,), (False,)]


def test_21_no_rendering_mode_is_disabled_during_a_capture_and_then_restored(capture_scene):
    state = capture_scene(settings=[False, True, *FREE_RUNNING[2:]]).server_state
    assert state["render_settings"][:3] == [True, False, [True, 0.1]]
    assert state["settings"][:3] == [False, True, [False]]
