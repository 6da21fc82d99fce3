import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from scenemill.batches.exports import open_batch
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.datasets import open_dataset
from tests.fakes import save_image, write_pairs
from tests.sim_bridge.carla_helpers import assert_graph_matches_truth, make_actor, write_dump
from tests.sim_bridge.recording_builders import RECORDING_BUILDERS

ACTORS = [
    make_actor("car", "saloon", 12, 1),
    make_actor("next", "saloon", 17, 0),
    make_actor("bike", "bike", 7, -3),
    make_actor("walker", "walker", 7, 2),
]


@pytest.fixture
def capture_graphs(cli, read_stored_graphs):
    def run_capture(source, *options):
        collection = f"{source} {options}"[-100:]
        cli.run_json("capture", source, "--collection", collection, *options)
        return read_stored_graphs(collection.strip())

    return run_capture


def find_nodes(graph, class_name):
    return [node for node in graph.nodes if node.class_name == class_name]


def project_box3d(node, camera):
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * node.box3d.size
    x, y, z = (Rotation.from_rotvec(node.box3d.rotation).apply(corners) + node.box3d.center).T
    columns, rows = camera.cx + camera.fx * x / z, camera.cy + camera.fy * y / z
    return columns.min(), rows.min(), columns.max(), rows.max()


def transform_image_file(path, transform):
    save_image(path, transform(np.asarray(Image.open(path).convert("RGB"))))


@pytest.mark.parametrize("missing_camera", [None, "semantic", "instance"])
def test_dump_with_boxes_matches_ground_truth_with_either_camera(capture_graphs, tmp_path, missing_camera):
    ground_truth = write_dump(tmp_path, ACTORS)
    if missing_camera:
        shutil.rmtree(tmp_path / missing_camera)
    (graph,) = capture_graphs(f"carla-dump:{tmp_path}", "--carla-version", "0.9.15")
    assert len(assert_graph_matches_truth(graph, ground_truth)) == 4


def test_resizing_crops_frame_and_camera_consistently(capture_graphs, tmp_path):
    write_dump(tmp_path, ACTORS[:1])
    (graph,) = capture_graphs(f"carla-dump:{tmp_path}", "--carla-version", "0.9.15", "--size", "300x300")
    (car,) = find_nodes(graph, "car")
    assert car.box == pytest.approx(project_box3d(car, graph.camera), abs=2.5)


@pytest.mark.parametrize(
    ("corrupt_dump", "expected_message"),
    [
        (
            lambda root: transform_image_file(
                root / "semantic/000123.png", lambda rgb: rgb[..., :1] * np.uint8([9, 4, 9])
            ),
            "contains colours",
        ),
        (
            lambda root: transform_image_file(root / "depth/000123.png", lambda rgb: rgb[..., 2]),
            "greyscale visualisation of depth",
        ),
        (lambda root: transform_image_file(root / "depth/000123.png", lambda rgb: rgb[:100]), "is 320x100"),
        (lambda root: (root / "depth/000123.png").rename(root / "depth/1.png"), "no file for frame 000123"),
        (lambda root: shutil.rmtree(root / "depth"), "add depth/"),
        (lambda root: (root / "boxes/000123.json").write_text('{"boxes": []}'), "camera: missing"),
    ],
)
def test_corrupt_dump_is_rejected(cli, tmp_path, corrupt_dump, expected_message):
    write_dump(tmp_path, ACTORS)
    corrupt_dump(tmp_path)
    command = "capture", f"carla-dump:{tmp_path}", "--carla-version", "0.9.15", "--collection", "a"
    assert expected_message in cli.expect_input_error(*command)


@pytest.mark.parametrize(
    ("kind", "primary_directory", "other_directory"),
    [
        ("shift", "front/semseg", "front/depth"),
        ("synscapes", "img/class", "img/instance"),
        ("viper", "train/cls", "train/inst"),
    ],
)
def test_dropped_frames_are_skipped_and_counted_up_to_a_limit(cli, tmp_path, kind, primary_directory, other_directory):
    source = RECORDING_BUILDERS[kind](tmp_path, 6)["source"]
    paths = sorted(shutil.copytree(tmp_path / primary_directory, tmp_path / other_directory).rglob("*.png"))
    paths[1].unlink()
    result = cli.run_json("capture", source, "--collection", "a")
    assert (result["added"], result["notes"]) == (5, {"skipped incomplete frames": 1})
    for path in paths[2:4]:
        path.unlink()
    assert "more than 10% of the frames are incomplete" in cli.expect_input_error(
        "capture", source, "--collection", "b"
    )


def test_dump_requires_carla_version_and_rejects_unsupported_options(cli, tmp_path):
    save_image(tmp_path / "semantic/1.png", np.full((40, 40, 3), (24, 0, 0), np.uint8))
    command = "capture", f"carla-dump:{tmp_path}", "--collection", "a"
    assert "--carla-version" in cli.expect_input_error(*command)
    assert "has tag 24" in cli.expect_input_error(*command, "--carla-version", "0.9.13")
    assert "does not support `mix`" in cli.expect_input_error(*command, "--carla-version", "0.9.15", "--mix", "bus=2")
    assert "has 1 frames, not 2" in cli.expect_input_error(*command, "--carla-version", "0.9.15", "--count", 2)


def test_real_instance_images_separate_riders_from_bikes(capture_graphs, real_data, tmp_path):
    paths = sorted((real_data / "carla_instance_ucr").rglob("*.png"))
    (tmp_path / "instance").mkdir()
    for index, path in enumerate(paths):
        shutil.copy(path, tmp_path / f"instance/{index}.png")
    rider_pixel_counts = []
    for path, graph in zip(paths, capture_graphs(f"carla-dump:{tmp_path}", "--carla-version", "0.9.14"), strict=True):
        raw_image = np.asarray(Image.open(path))
        regions_HW = graph.to_layout(SOURCE_CLASSES.index).regions_HW
        assert regions_HW.shape == raw_image.shape[:2]
        assert len(find_nodes(graph, "car")) == len(np.unique(raw_image[raw_image[..., 0] == 14], axis=0))
        if riders := find_nodes(graph, "rider"):
            is_rider_HW = np.isin(regions_HW, [node.region for node in riders])
            assert (is_rider_HW == (raw_image[..., 0] == 13)).all()
            assert find_nodes(graph, "motorcycle") + find_nodes(graph, "bicycle")
            rider_pixel_counts.append(is_rider_HW.sum())
    assert sorted(rider_pixel_counts) == [13, 16, 232]


def test_real_shift_frame_is_identical_zipped_and_extracted(capture_graphs, real_data, tmp_path):
    front_graph, side_graph = capture_graphs(f"shift:{real_data / 'carla_shift'}")
    (person,) = [node for node in front_graph.nodes if node.box3d and node.box3d.center[2] == 22.31]
    assert (person.class_name, person.distance, person.depth) == ("person", 22.21, 4)
    assert person.box == pytest.approx((609, 394, 624, 445), abs=1)
    assert str(side_graph.size) == "1280x800"

    view_directory = real_data / "carla_shift/discrete/images/val/front"
    for modality in ("semseg", "depth"):
        zipfile.ZipFile(view_directory / f"{modality}.zip").extractall(tmp_path / modality)
    shutil.copy(view_directory / "det_3d.json", tmp_path)
    assert capture_graphs(f"shift:{tmp_path}") == [front_graph]


def test_synscapes_3d_box_projects_onto_published_2d_box(capture_graphs, tmp_path):
    import OpenEXR

    classes_HW = np.full((720, 1440), 7, np.uint8)
    classes_HW[294:474, 475:530] = 24
    instances_HW3 = np.zeros((720, 1440, 3), np.uint8)
    instances_HW3[294:474, 475:530] = list((2400004).to_bytes(3, "little"))
    save_image(tmp_path / "img/class/1.png", classes_HW)
    save_image(tmp_path / "img/instance/1.png", instances_HW3)
    for directory in ("img/depth", "meta"):
        (tmp_path / directory).mkdir()
    OpenEXR.File({}, {"Z": np.full((720, 1440), 15.25, np.float32)}).write(str(tmp_path / "img/depth/1.exr"))
    box = {
        "origin": [17.45311, 2.8416, 0.13857],
        "x": [-0.51131, 0.25348, 0.00786],
        "y": [-0.31006, -0.62552, 0.00219],
        "z": [0.02309, -0.00556, 1.68086],
    }
    camera = {
        "extrinsic": {"x": 1.7, "y": 0.1, "z": 1.22, "pitch": 0.038, "roll": 0, "yaw": -0.0195},
        "intrinsic": {"fx": 1590.83437, "fy": 1592.79032, "u0": 771.31406, "v0": 360.79945, "resx": 1440, "resy": 720},
    }
    instance = {"bbox3d": {"2400004": box}, "class": {"2400004": 24}, "occluded": {"2400004": 0.25}}
    (tmp_path / "meta/1.json").write_text(json.dumps({"camera": camera, "instance": instance}))

    (graph,) = capture_graphs(f"synscapes:{tmp_path}")
    (person,) = find_nodes(graph, "person")
    assert (person.distance, person.visible) == (15.25, 0.75)
    left, top, right, bottom = project_box3d(person, graph.camera)
    # The 2D box bounds the silhouette, which is narrower than the 3D box. With angles in radians, rows are off by 60.
    assert (top, bottom) == pytest.approx((0.40874 * 720, 0.65853 * 720), abs=1.5)
    assert (left, right) == pytest.approx((0.32987 * 1440, 0.36819 * 1440), abs=25)


def test_viper_matches_published_class_table(capture_graphs, real_data, tmp_path):
    rows = [line.split(",") for line in (real_data / "viper_format/classes.csv").read_text().split()[1:]]
    classes_HW = np.tile(np.repeat(np.arange(32, dtype=np.uint8), 4), (40, 1))
    palette_image = Image.fromarray(classes_HW)
    palette_image.putpalette([int(value) for row in rows for value in row[2:5]])
    (tmp_path / "train/cls/001").mkdir(parents=True)
    palette_image.save(tmp_path / "train/cls/001/001_00010.png")
    save_image(
        tmp_path / "train/inst/001/001_00010.png",
        np.dstack([classes_HW, np.ones_like(classes_HW), np.indices(classes_HW.shape, np.uint8)[0] // 20]),
    )

    (graph,) = capture_graphs(f"viper:{tmp_path}")
    decoded_indices = graph.to_layout(SOURCE_CLASSES.index).mask_HW[0, ::4]
    indices_by_name = {name.replace(" ", ""): index for index, name in enumerate(SOURCE_CLASSES)}
    viper_ids = {name: int(viper_id) for viper_id, name, *_ in rows if name in indices_by_name}
    assert len(viper_ids) == 17
    assert all(decoded_indices[viper_id] == indices_by_name[name] for name, viper_id in viper_ids.items())
    assert [len(find_nodes(graph, name)) for name in ("person", "car")] == [2, 4]


def test_real_kitti_3d_boxes_project_onto_2d_labels(capture_graphs, real_data):
    object_graphs = capture_graphs(f"kitti:{real_data / 'kitti/object'}")
    assert [[node.class_name for node in graph.nodes] for graph in object_graphs] == [
        ["person"],
        ["truck", "car", "rider"],
        ["dynamic", "car"],
    ]
    assert str(object_graphs[0].size) == "1224x370"
    assert object_graphs[0].regions is None
    assert {("car-1", "in front of", "truck-1"), ("truck-1", "behind", "rider-1")} <= set(object_graphs[1].edges)
    tracking_graphs = capture_graphs(f"kitti:{real_data / 'kitti/tracking'}", "--count", 40)
    cars = [
        (node, graph)
        for graph in object_graphs + tracking_graphs
        for node in find_nodes(graph, "car")
        if node.distance > 20 and node.box[0] > 0 and node.box[2] < 1242
    ]
    assert len(cars) > 100
    for node, graph in cars:
        assert node.box == pytest.approx(project_box3d(node, graph.camera), abs=3)


def test_real_layouts_keep_exact_masks_and_their_images_are_rejected_for_validation(cli, camvid, tmp_path):
    cli.run_json("capture", f"camvid:{camvid}@val", "--collection", "real")
    cli.run_json("generate", "real", "--size", "96x64", "--out", tmp_path / "batch")
    generated_masks, real_masks = (
        {dataset.read_sample(index)[1].tobytes() for index in range(6)}
        for dataset in (open_batch(tmp_path / "batch").images, open_dataset(str(camvid), "val"))
    )
    assert generated_masks == real_masks
    assert "6 of 6" in cli.expect_input_error("score", tmp_path / "batch", "--val", camvid, "--out", tmp_path / "score")


def test_real_layouts_cannot_be_generated_with_finer_label_set(cli, tmp_path):
    write_pairs(tmp_path / "images", tmp_path / "masks", 2, 0, [1, 3])
    cli.run_json("capture", f"folder:{tmp_path}", "--labels", "examples/labels.yaml", "--collection", "yard")
    assert "merge into structure" in cli.expect_input_error("generate", "yard", "--out", tmp_path / "out")


def test_repaired_recording_resumes_without_duplicates_and_modified_recording_is_reread(cli, tmp_path):
    def write_frame(name, tag):
        save_image(tmp_path / f"semantic/{name}.png", np.full((40, 40, 3), (tag, 0, 0), np.uint8))

    command = "capture", f"carla-dump:{tmp_path}", "--carla-version", "0.9.15", "--collection", "a"
    write_frame("1", 1)
    (tmp_path / "semantic/2.png").write_bytes(b"")
    assert "2.png: not a readable image" in cli.expect_input_error(*command)
    write_frame("2", 2)
    assert [cli.run_json(*command)["added"] for _ in range(2)] == [1, 0]
    write_frame("2", 3)
    assert cli.run_json(*command)["added"] == 1
    assert cli.run_json("graphs", "stats", "a")["graphs"] == 3
