"""Positions actors in front of the stand-in's camera, and compares graphs with its ground truth."""

import json
import zlib

import numpy as np
import pytest

from devtools.carla_standin.scene import RIDER, pose_to_matrix, render_cameras
from devtools.carla_standin.server import FREE_RUNNING
from devtools.carla_standin.world import CAMERA_X, EGO_POSE, StandInWorld
from scenemill.config.recipe import CaptureConfig
from scenemill.core.relations import DEPTH_MARGIN
from scenemill.core.source_classes import SOURCE_CLASSES, THINGS
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig
from tests.fakes import save_image


def make_pose_ahead(metres, right=0.0, up=0.0, yaw=0.0):
    return [CAMERA_X + metres, EGO_POSE[1] + right, up, 0, yaw, 0]


def make_actor(name, kind, *offsets, yaw=0.0, **overrides):
    type_id = "walker.pedestrian.0001" if kind == "walker" else f"vehicle.test.{kind}"
    return {
        "name": name,
        "type": type_id,
        "pose": make_pose_ahead(*offsets, up=0.9 * (kind == "walker"), yaw=yaw),
        **overrides,
    }


def read_live_frames(server, work_directory, frame_count, **options):
    """Returns the frames and the source's diagnostics."""
    source = open_source(SourceConfig(CaptureConfig(source=server.url, **options), 0, None, work_directory))
    return list(source.iter_frames(range(frame_count))), +source.diagnostics


def assert_graph_matches_truth(graph, state):
    """Assert that the graph shows exactly what was rendered. Returns its people and vehicles by name."""
    tags = graph.to_layout(SOURCE_CLASSES.index).mask_HW + np.uint8(1)
    truth = state["truth"][zlib.crc32(tags.tobytes())]
    things = [node for node in graph.nodes if node.class_name in THINGS]
    assert sorted((node.class_name, *node.box) for node in things) == sorted(
        (SOURCE_CLASSES[expected["tag"] - 1], *expected["box"]) for expected in truth
    )
    nodes_by_name, distances = {}, {}
    for expected in truth:
        node = next(
            node
            for node in things
            if (node.class_name, list(node.box)) == (SOURCE_CLASSES[expected["tag"] - 1], expected["box"])
        )
        distances[node.id] = expected["distance"]
        if expected["tag"] != RIDER:
            assert np.linalg.norm(np.subtract(node.box3d.center, expected["center"])) < 0.5
            nodes_by_name[expected["name"]] = node
        assert node.distance == pytest.approx(expected["distance"], abs=0.02)
    for subject, relation, other in graph.edges:
        if relation in ("in front of", "behind") and {subject, other} <= distances.keys():
            assert (distances[other] - distances[subject]) * (
                1 if relation == "in front of" else -1
            ) > DEPTH_MARGIN - 0.05
    return nodes_by_name


def assert_server_restored(state):
    assert state["settings"][:3] == FREE_RUNNING[:3] and state["actors"] == []


def write_dump(directory, actors, old_tags=False):
    """One frame as `save_to_disk` writes it, with its boxes. Returns the state for `assert_graph_matches_truth`."""
    world, pose = StandInWorld({"actors": actors}), [*make_pose_ahead(0, up=1.4)[:3], 3, -8, 2]
    images, key, truth = render_cameras(world.list_solids(pose), pose_to_matrix(pose), 320, 160, 90, old_tags)
    for name, image in images.items():
        save_image(directory / name.partition("_")[0] / "000123.png", image[..., [2, 1, 0, 3]])
    boxes = [
        {
            "class": SOURCE_CLASSES[spawned.tag - 1],
            "location": np.add(spawned.pose[:3], spawned.offset).tolist(),
            "rotation": spawned.pose[3:],
            "extent": spawned.extent.tolist(),
        }
        for spawned in world.actors.values()
    ]
    (directory / "boxes").mkdir()
    camera = {"location": pose[:3], "rotation": pose[3:], "fov": 90}
    (directory / "boxes/000123.json").write_text(json.dumps({"camera": camera, "boxes": boxes}))
    return {"truth": {key: truth}}
