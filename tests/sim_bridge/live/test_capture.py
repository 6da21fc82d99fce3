import json
import os

import numpy as np
import pytest

from devtools.carla_standin.control import start_stand_in
from devtools.carla_standin.scene import pose_to_matrix
from devtools.carla_standin.server import FREE_RUNNING
from scenemill.config.recipe import CaptureConfig
from scenemill.errors import InputError
from sim_bridge.carla_boxes import poses_to_matrices
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig
from tests.sim_bridge.carla_helpers import assert_graph_matches_truth, assert_server_restored, make_actor

SYNCHRONOUS_SETTINGS = [True, False, [True, 0.05], *FREE_RUNNING[3:]]


def make_capture_command(server, count, *options, collection="town"):
    return "capture", server.url, "--collection", collection, "--count", count, "--size", "256x128", *options


def test_pose_matrices_match_the_carla_client():
    pose = [1, 2, 3, 10, 20, 30]
    # From `carla.Transform.get_matrix` of the 0.9.16 client.
    expected = [
        (0.925417, -0.214610, -0.312325, 1),
        (0.336824, 0.843493, 0.418412, 2),
        (0.173648, -0.492404, 0.852868, 3),
        (0, 0, 0, 1),
    ]
    for actual in (poses_to_matrices(pose)[0], pose_to_matrix(pose)):
        assert actual == pytest.approx(np.array(expected), abs=1e-6)


def test_capture_in_traffic_matches_ground_truth_and_is_deterministic(cli, read_stored_graphs):
    options = "--town", "town03", "--seed", 3, "--mix", "cyclist=4"
    for collection in ("first", "second"):
        with start_stand_in(spawn_points=40, scramble_ids=True) as server:
            cli.run_json(*make_capture_command(server, 25, *options, collection=collection))
            state = server.get_state()
        assert state["town"] == "Town03"
        assert state["spawned"]["controller.ai.walker"] > 20
        assert_server_restored(state)
    graphs = read_stored_graphs("first")
    assert graphs == read_stored_graphs("second")
    assert len({graph.regions for graph in graphs}) == 25
    class_names = [node.class_name for graph in graphs for node in assert_graph_matches_truth(graph, state).values()]
    assert len(class_names) > 150
    assert {"car", "person", "bicycle"} <= set(class_names)
    assert state["calls"]["get_actor_bounding_box"] < 2 * sum(state["spawned"].values())


def test_mix_changes_spawned_classes_and_unsatisfiable_options_are_rejected(cli):
    with start_stand_in(spawn_points=50, missing_blueprints=["vehicle.test.lorry"]) as server:
        cli.run_json(*make_capture_command(server, 1, "--mix", "bus=50"))
        assert server.get_state()["spawned"]["vehicle.test.coach"] > 25
        assert "no truck blueprint" in cli.expect_input_error(*make_capture_command(server, 1, "--mix", "truck=5"))
        assert "did you mean 'Town03'" in cli.expect_input_error(*make_capture_command(server, 1, "--town", "Town3"))
        assert_server_restored(server.get_state())


@pytest.mark.parametrize(("loaded_town", "options"), [("Town01", ("--town", "town12")), ("Town12", ())])
def test_large_map_is_rejected_before_the_server_is_modified(cli, loaded_town, options):
    with start_stand_in(town=loaded_town) as server:
        assert "Town12 is a large map" in cli.expect_input_error(*make_capture_command(server, 1, *options))
        assert not server.get_state()["calls"].keys() & {"load_new_episode", "set_episode_settings"}


def test_near_duplicate_frames_are_skipped_until_the_scene_changes(cli, read_stored_graphs):
    with start_stand_in(actors=[make_actor("overtaking", "coach", -25, -3.5, speed=6)]) as server:
        result = cli.run_json(*make_capture_command(server, 2, "--set", "traffic=manager", "--set", "walkers=0"))
    assert result["notes"]["skipped near-duplicates"] > 20
    has_bus = [any(node.class_name == "bus" for node in graph.nodes) for graph in read_stored_graphs("town")]
    assert has_bus == [False, True]


def test_client_crash_is_counted_and_the_capture_continues_with_a_new_drive(cli, read_stored_graphs):
    with start_stand_in(spawn_points=6, abort_client_at=6) as server:
        result = cli.run_json(*make_capture_command(server, 12, "--town", "Town03"))
        state = server.get_state()
    assert result["notes"]["client crashes"] == 1
    assert state["spawned"]["sensor.camera.depth"] == 2
    assert state["calls"]["load_new_episode"] == 1
    assert_server_restored(state)
    assert len({graph.regions for graph in read_stored_graphs("town")}) == 12


def test_crash_whenever_walkers_navigate_ends_in_a_drive_with_stationary_walkers(cli):
    with start_stand_in(spawn_points=6, abort_client_with="controller.ai.walker") as server:
        notes = cli.run_json(*make_capture_command(server, 2, "--set", "walkers=5"))["notes"]
        assert_server_restored(server.get_state())
    assert (notes["client crashes"], notes["stationary walkers"]) == (2, 5)


def test_crash_in_every_drive_fails_the_capture_and_each_drive_has_another_seed(cli):
    with start_stand_in(spawn_points=50, abort_client_with="vehicle.test.saloon") as server:
        exit_code, _, message = cli(*make_capture_command(server, 2, "--set", "vehicles=0", "--set", "walkers=0"))
        state = server.get_state()
    assert exit_code == 1
    assert "4 times in a row" in message
    assert len(state["spawn_poses"]) == 4
    assert len({tuple(pose) for pose in state["spawn_poses"]}) > 2
    assert_server_restored(state)


def test_server_exit_preserves_frames(cli, read_stored_graphs, short_carla_timeout):
    with start_stand_in(exit_at=6) as server:
        exit_code, _, message = cli(*make_capture_command(server, 12))
    assert exit_code == 1
    assert "time-out" in message
    assert len(read_stored_graphs("town")) == 4


def test_concurrent_capture_on_one_server_is_rejected(cli, tmp_path):
    with start_stand_in() as server:
        source = open_source(SourceConfig(CaptureConfig(source=server.url, size="64x32"), 0, None, tmp_path))
        assert source.exclusive_resource == f"simulator {server.url}"
        frames = source.iter_frames(range(99))
        next(frames)
        assert "another capture" in cli.expect_input_error(*make_capture_command(server, 1))
        frames.close()
        assert_server_restored(server.get_state())


def test_server_ticked_by_another_client_is_not_modified(cli):
    with start_stand_in(settings=SYNCHRONOUS_SETTINGS, external_ticks=True) as server:
        exit_code, _, message = cli(*make_capture_command(server, 1))
        assert exit_code == 1
        assert "another client" in message
        assert "set_episode_settings" not in server.get_state()["calls"]


def test_idle_synchronous_server_is_used_and_existing_actors_are_preserved(cli):
    with start_stand_in(settings=SYNCHRONOUS_SETTINGS, actors=[make_actor("existing", "lorry", 20, -3.5)]) as server:
        assert cli.run_json(*make_capture_command(server, 2))["added"] == 2
        state = server.get_state()
    assert state["settings"][:3] == SYNCHRONOUS_SETTINGS[:3]
    assert state["actors"] == ["vehicle.test.lorry"]


def test_doctor_describes_a_server_without_modifying_it(cli):
    with start_stand_in(spawn_points=7) as server:
        checks = cli.run_json("doctor", server.url)["checks"]
        assert "CARLA 0.9.16, free; map Carla/Maps/Town01 with 7 spawn points" in checks["carla server"]["detail"]
        assert not server.get_state()["calls"].keys() & {"set_episode_settings", "tick_cue", "apply_batch"}
    with start_stand_in(version="0.9.13") as server:
        exit_code, output, _ = cli("doctor", server.url, "--json")
    assert exit_code == 1
    assert [name for name, check in json.loads(output)["checks"].items() if not check["ok"]] == ["carla server"]


@pytest.mark.parametrize("url", ["carla:", "carla://", "carla://host:port", "carla:host", "carla://host/town"])
def test_invalid_url_is_rejected(url, tmp_path):
    with pytest.raises(InputError, match="carla://HOST:PORT"):
        open_source(SourceConfig(CaptureConfig(source=url), 0, None, tmp_path))


@pytest.mark.skipif("SCENEMILL_TEST_CARLA" not in os.environ, reason="set SCENEMILL_TEST_CARLA to a real server's URL")
def test_a_real_server(cli, read_stored_graphs):
    url = os.environ["SCENEMILL_TEST_CARLA"]
    initial_check = cli.run_json("doctor", url)["checks"]["carla server"]
    cli.run_json("capture", url, "--collection", "real", "--count", 40)
    assert cli.run_json("doctor", url)["checks"]["carla server"] == initial_check
    graphs = read_stored_graphs("real")
    assert all({"road", "road line"} & {node.class_name for node in graph.nodes} for graph in graphs)
    nearby_cars = [node for graph in graphs for node in graph.nodes if node.class_name == "car" and node.distance < 40]
    matched_cars = [node for node in nearby_cars if node.box3d and abs(node.box3d.center[2] - node.distance) < 4]
    assert len(matched_cars) > 0.9 * len(nearby_cars) > 0
