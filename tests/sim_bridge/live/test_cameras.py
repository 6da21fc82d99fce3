"""Camera mounts, rigs and staged objects."""

import numpy as np
import pytest
import shapely

from devtools.carla_standin.control import start_stand_in
from devtools.carla_standin.ground_truth import find_staged_objects, get_truth
from devtools.carla_standin.scene import BUILDING, CAR, MIDDLE_Y, ROAD, SIDEWALK
from devtools.carla_standin.town import StandInTown
from scenemill.config.recipe import CaptureConfig
from scenemill.config.staging import UNPLACED_DIAGNOSTIC
from scenemill.errors import InputError
from tests.sim_bridge.carla_helpers import assert_server_restored, make_actor, make_pose_ahead, read_live_frames

NO_TRAFFIC = {"vehicles": 0, "walkers": 0}


def test_camera_does_not_see_its_own_car_at_any_yaw(tmp_path):
    rig = [{"yaw": yaw, "fov": 130, "pitch": -20, "height": 1.1} for yaw in (0, 30, 90, 120, 180, -45, -90, -160)]
    with start_stand_in() as server:
        frames, _ = read_live_frames(server, tmp_path, len(rig), size="64x32", rig=rig, **NO_TRAFFIC)
    assert not any((frame.semantic_HW == CAR - 1).any() for frame in frames)


def test_rig_gives_one_frame_per_camera_from_one_tick(tmp_path):
    actors = [
        make_actor("ahead", "lorry", 15),
        make_actor("behind", "coach", -20),
        make_actor("left", "walker", -2, -6),
    ]
    rig = [{"yaw": 0, "fov": 60}, {"yaw": 180, "fov": 90}, {"yaw": -90, "fov": 50, "height": 2}]
    with start_stand_in(actors=actors) as server:
        frames, _ = read_live_frames(server, tmp_path, 3, size="128x64", rig=rig, traffic="manager", **NO_TRAFFIC)
        state = server.get_state()
    assert [[item.class_name for item in frame.objects.values()] for frame in frames] == [
        ["truck"],
        ["bus"],
        ["person"],
    ]
    for frame in frames:
        ((annotation,), (rendered,)) = frame.objects.values(), get_truth(frame, state)
        assert annotation.box3d.center == pytest.approx(rendered["center"], abs=0.02)
    assert (frames[1].camera.fx, frames[2].camera.height) == (64, 2)
    assert state["rendered_ticks"] == 2  # The first warms up the streams.
    assert state["actors"] == [actor["type"] for actor in actors]


def test_rig_and_camera_together_are_rejected(cli, tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text("capture: {source: 'carla://127.0.0.1:1', camera: {fov: 60}, rig: [{yaw: 90}]}")
    assert "`rig` replaces `camera`" in cli.expect_input_error("run", path, "--out", tmp_path / "out")


def test_rig_accepts_yaws_and_is_absent_from_the_settings_when_unset(cli):
    assert CaptureConfig(rig="0, 180") == CaptureConfig(rig=[0, {"yaw": [180, 180]}])
    assert "rig" not in CaptureConfig(rig=[]).model_dump()
    command = "capture", "carla://127.0.0.1:1", "--collection", "town", "--set"
    assert "-180 to 180" in cli.expect_input_error(*command, "rig=0,270")
    assert "at most 8" in cli.expect_input_error(*command, "rig=" + "0," * 9)


@pytest.mark.parametrize(
    "stage",
    [
        [
            {"class": "rider", "distance": [5, 20], "where": "road"},
            {"class": "person", "distance": [8, 14], "where": "sidewalk"},
        ],
        [
            {"class": "person", "distance": [5, 15], "where": "crossing"},
            {"class": "bus", "distance": [10, 30], "where": "road"},
        ],
    ],
    ids=["rider and person", "crossing and bus"],
)
def test_staged_objects_are_visible_at_their_distances_on_their_surfaces(junction_map, tmp_path, stage):
    frame_count, town = 30, StandInTown(junction_map)
    with start_stand_in(opendrive=junction_map) as server:
        options = {"size": "128x64", "stage": stage, "vehicles": 25, "walkers": 10}
        frames, _ = read_live_frames(server, tmp_path, frame_count, **options)
        state = server.get_state()

    def is_on_surface(location, surface):
        if surface == "crossing":
            return town.crossings.distance(shapely.Point(location[:2])) < 0.6
        return town.get_ground_tags(*np.array(location[:2])) == {"road": ROAD, "sidewalk": SIDEWALK}[surface]

    for entry in stage:
        matches = [
            any(is_on_surface(item["location"], entry["where"]) for item in find_staged_objects(frame, state, entry))
            for frame in frames
        ]
        assert sum(matches) >= 0.9 * frame_count, entry
    assert state["hit_walkers"] == 0
    assert_server_restored(state)


def test_fraction_limits_the_staged_frames(tmp_path):
    entry = {"class": "truck", "distance": [8, 20], "fraction": 0.5}
    with start_stand_in() as server:
        frames, diagnostics = read_live_frames(server, tmp_path, 40, size="64x32", stage=[entry], **NO_TRAFFIC)
        state = server.get_state()
    assert 12 <= sum(bool(find_staged_objects(frame, state, entry)) for frame in frames) <= 28
    assert UNPLACED_DIAGNOSTIC not in diagnostics


def test_object_behind_scenery_is_retried_and_then_counted(tmp_path):
    wall = {"tag": BUILDING, "pose": make_pose_ahead(4), "extent": [0.2, abs(MIDDLE_Y), 9]}
    with start_stand_in(scenery=[wall]) as server:
        options = {"size": "64x32", "stage": [{"class": "rider", "distance": [8, 20]}], "traffic": "manager"}
        _, diagnostics = read_live_frames(server, tmp_path, 1, **options, **NO_TRAFFIC)
    assert diagnostics == {"skipped frames with an occluded staged object": 3, UNPLACED_DIAGNOSTIC: 1}


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [({"class": "person", "where": "crossing"}, "has no crossing"), ({"class": "train"}, "no train blueprint")],
)
def test_unsatisfiable_stage_is_rejected(tmp_path, entry, expected_message):
    with start_stand_in() as server:
        with pytest.raises(InputError, match=expected_message):
            read_live_frames(server, tmp_path, 1, stage=[entry])
        assert_server_restored(server.get_state())
