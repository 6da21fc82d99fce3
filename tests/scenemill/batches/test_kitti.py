"""3D labels: in the records of any batch, and in the KITTI export."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from generator.object_labels import describe_objects
from graphgen.graphs import build_scene_graph
from scenemill.batches.exports import export_batch, open_batch
from scenemill.core.camera import Box3D, Camera
from scenemill.core.frame import Annotation
from scenemill.core.images import decode_image
from scenemill.core.label_sets import CAMVID11
from tests.fakes import make_flat_frame
from workers.services.local_jobs import run_job

CORNERS_83 = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A batch that is cropped and resized from its graphs, as `shards` and as `kitti`."""
    root = tmp_path_factory.mktemp("kitti")
    recipe = {"capture": {"count": 6, "size": "640x256"}, "generate": {"size": "384x216", "format": "shards"}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCENEMILL_HOME", str(root / "home"))
        run_job(recipe, root / "shards", "cpu")
    (root / "kitti").mkdir()
    export_batch(root / "shards", "kitti", root / "kitti")
    return root


def count_enclosed_pixels(corners_83, intrinsics_33, is_object_HW):
    """In `intrinsics_33`, pixel (0, 0) has its centre at (0, 0). The box is cut off 10 cm before the camera."""
    steps = np.linspace(0, 1, 50)[:, None, None, None]
    points_P3 = (corners_83[:, None] * steps + corners_83 * (1 - steps)).reshape(-1, 3)
    projected_P3 = points_P3[points_P3[:, 2] > 0.1] @ intrinsics_33.T
    hull = cv2.convexHull(np.float32(projected_P3[:, :2] / projected_P3[:, 2:]))
    return sum(cv2.pointPolygonTest(hull, (x, y), False) >= 0 for y, x in np.argwhere(is_object_HW).tolist())


def iter_objects(root):
    for sample in open_batch(root / "shards").images.iter_samples():
        instances_HW = decode_image(sample.instances)
        for line_index, entry in enumerate(sample.record.objects):
            yield sample.record, line_index, entry, instances_HW == entry.instance


def test_recorded_boxes_enclose_their_pixels(root):
    counts = []
    for record, _, entry, is_object_HW in iter_objects(root):
        assert entry.node and entry.distance > 0 and 0 < entry.visible <= 1
        camera, box = record.camera, entry.box3d
        intrinsics_33 = np.array([(camera.fx, 0, camera.cx - 0.5), (0, camera.fy, camera.cy - 0.5), (0, 0, 1)])
        corners_83 = Rotation.from_rotvec(box.rotation).apply(CORNERS_83 * box.size) + box.center
        counts.append((count_enclosed_pixels(corners_83, intrinsics_33, is_object_HW), entry.pixels))
    enclosed_count, pixel_count = np.sum(counts, axis=0)
    assert len(counts) > 10
    assert enclosed_count >= 0.99 * pixel_count


def test_kitti_boxes_enclose_their_pixels(root):
    counts = []
    for record, line_index, entry, is_object_HW in iter_objects(root):
        calibration, labels = (
            (root / f"kitti/training/{name}/{record.index:06d}.txt") for name in ("calib", "label_2")
        )
        projection_34 = np.array(calibration.read_text().splitlines()[2].split()[1:], float).reshape(3, 4)
        height, width, length, *location, yaw = map(float, labels.read_text().splitlines()[line_index].split()[8:])
        # The corners as KITTI's development kit computes them.
        corners_83 = (
            Rotation.from_euler("y", yaw).apply((CORNERS_83 - (0, 0.5, 0)) * (length, height, width)) + location
        )
        counts.append((count_enclosed_pixels(corners_83, projection_34[:, :3], is_object_HW), entry.pixels))
    assert all(enclosed_count >= 0.98 * pixel_count for enclosed_count, pixel_count in counts)


def test_capture_reads_the_kitti_export_back(cli, root, read_stored_graphs):
    cli.run_json("capture", f"kitti:{root / 'kitti'}", "--collection", "again")
    records = [json.loads(line) for line in (root / "kitti/samples.jsonl").read_text().splitlines()]
    size_errors = []
    for record, graph in zip(records, read_stored_graphs("again"), strict=True):
        assert graph.size == (384, 216)
        for key in ("fx", "fy", "cx", "cy"):
            assert getattr(graph.camera, key) == pytest.approx(record["camera"][key], abs=0.01)
        for entry, node in zip(record["objects"], graph.nodes, strict=True):
            box = Box3D(**entry["box3d"])
            assert (node.class_name, list(node.box)) == (entry.get("source_class", "rider"), entry["box"])
            assert node.box3d.center == pytest.approx(box.center, abs=0.021)
            assert node.box3d.size == pytest.approx(box.size, abs=0.1 * max(box.size))
            size_errors.append(np.abs(np.subtract(node.box3d.size, box.size)).max())
            assert node.box3d.axes_33[:, 2] @ box.axes_33[:, 2] > 0.99
    assert np.median(size_errors) < 0.011


def describe_car(*occluders, left=60, captured_ids=("car-1",), cutout=False):
    """A 4 x 2 m car at 10 m, which covers 40 x 20 pixels from column `left`."""
    camera = Camera(fx=100, fy=100, cx=80, cy=48)
    box = Box3D(center=((left + 20 - 80) / 10, 0.2, 10), size=(4, 2, 0.1), rotation=(0, 0, 0))
    frame = make_flat_frame(("car", 1, (max(0, left), 40, left + 40, 60), 10.0), *occluders)
    graph = build_scene_graph(replace(frame, camera=camera, objects={1: Annotation("car", box)}))
    (region,) = (node.region for node in graph.nodes if node.id == "car-1")
    layout = replace(graph.to_layout(CAMVID11.get_class_index), cutout_regions=frozenset([region] if cutout else []))
    return describe_objects(graph, captured_ids, layout, camera, CAMVID11.get_class_index)[region]


@pytest.mark.parametrize(
    ("occluders", "left", "expected"),
    [
        ([], 60, 1.0),
        ([], -16, 0.6),
        ([("bus", 2, (84, 20, 140, 70), 6.0)], 60, 0.6),
        ([("wall", 0, (0, 0, 92, 70), 12.0)], 60, 0.2),
    ],
)
def test_visible_fraction_counts_occlusion_and_truncation(occluders, left, expected):
    assert describe_car(*occluders, left=left)["visible"] == expected


def test_object_with_a_replaced_outline_has_no_3d_box():
    assert describe_car(cutout=True) == {"node": "car-1", "distance": 10.0, "source_class": "car"}
    assert describe_car(captured_ids=()) == {"node": "car-1", "distance": 10.0, "source_class": "car"}
