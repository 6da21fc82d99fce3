import pytest

from graphgen.graphs import build_scene_graph
from scenemill.config.recipe import CaptureConfig
from scenemill.core.labels import LabelSet
from scenemill.errors import InputError
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig

CALIBRATION = "P2: 700 0 620.5 0 0 700 186.5 0 0 0 1 0"
BOX_FIELDS = "0 0 -10 500 180 639 259"
CAR_3D_FIELDS = "1.5 2 4 0 1.5 12 -1.5708"


def read_graph(root, *lines, calibration=None, labels=None):
    """Return the graph of one label file, and the source's diagnostics."""
    for directory, text in (("label_2", "\r\n".join(lines)), ("calib", calibration)):
        if text:
            (root / directory).mkdir(exist_ok=True)
            (root / directory / "000001.txt").write_text(text)
    source = open_source(SourceConfig(CaptureConfig(source=f"kitti:{root}"), 0, labels, root))
    (frame,) = source.iter_frames(range(1))
    assert {annotation.class_name for annotation in frame.objects.values()} <= set(source.class_names)
    return build_scene_graph(frame), source.diagnostics


@pytest.mark.parametrize(
    "fields",
    ["-1 -1 -1 -1 -1 -1 -1 1.0", "0 0 0 0 0 0 0", "-1 -1 -1 -1000 -1000 -1000 -10", "1.5 2 4 -1000 -1000 -1000 0", ""],
)
def test_placeholder_3d_fields_are_absent(tmp_path, fields):
    (node,) = read_graph(tmp_path, f"car {BOX_FIELDS} {fields}")[0].nodes
    assert (node.box, node.box3d, node.distance, node.depth) == ((500, 180, 640, 260), None, None, None)


@pytest.mark.parametrize("placeholder", ["0 0 0 0", "-1 -1 -1 -1"])
def test_placeholder_2d_box_is_projected_from_the_3d_box(tmp_path, placeholder):
    lines = [f"Car 0 0 0 {placeholder} {fields}" for fields in (CAR_3D_FIELDS, "1.5 2 4 0 1.5 -12 0")]
    with pytest.raises(InputError, match=r"calib/000001\.txt, from which it is computed"):
        read_graph(tmp_path, *lines)
    (node,) = read_graph(tmp_path, *lines, calibration=CALIBRATION)[0].nodes
    # The rear face is 10 m away, 2 m wide and 1.5 m high, with its top at the camera's height.
    assert (node.box, node.distance) == ((551, 187, 691, 292), 12)


def test_placeholder_rotation_is_computed_from_alpha(tmp_path):
    (node,) = read_graph(tmp_path, "Car 0 0 0.5 500 180 639 259 1.5 2 4 6 1.5 12 -10")[0].nodes
    assert node.box3d.observation_angle == pytest.approx(0.5, abs=0.002)


def test_other_class_names_are_mapped_and_unknown_ones_are_counted(tmp_path):
    expected_classes = {
        "Bus": "bus",
        "bicycle": "bicycle",
        "Motorcycle": "motorcycle",
        "construction_vehicle": "truck",
        "vehicle.bus.rigid": "bus",
        "human.pedestrian.adult": "person",
        "TYPE_VEHICLE": "car",
        "Person_sitting": "person",
        "Cyclist": "rider",
        "traffic light": "traffic light",
    }
    type_names = [*expected_classes, "traffic_cone", "traffic_cone", "DontCare"]
    graph, diagnostics = read_graph(tmp_path, *(f"{name} {BOX_FIELDS} {CAR_3D_FIELDS}" for name in type_names))
    assert [node.class_name for node in graph.nodes] == list(expected_classes.values())
    assert diagnostics == {"skipped objects of unknown type traffic_cone": 2}


def test_label_set_defines_types_that_are_otherwise_rejected(tmp_path):
    line = f"Lkw {BOX_FIELDS} {CAR_3D_FIELDS}"
    with pytest.raises(InputError, match=r"none of its types \(Lkw\)"):
        read_graph(tmp_path, line)
    labels = LabelSet(classes=[{"name": "lkw", "covers": ["truck"]}])
    assert read_graph(tmp_path, line, labels=labels)[0].nodes[0].class_name == "truck"


def test_frame_size_without_images_contains_the_boxes(tmp_path):
    line = "car 0 0 0 1400 600 1499 699"
    assert read_graph(tmp_path, line)[0].nodes[0].box == (1400, 600, 1500, 700)
    assert read_graph(tmp_path, line, calibration="P2: 1200 0 799.5 0 0 1200 449.5 0 0 0 1 0")[0].size == (1600, 900)


def test_malformed_line_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"000001\.txt.*'0 0.5 0.5 0.1 0.1' is not a type followed by 14 numbers"):
        read_graph(tmp_path, "0 0.5 0.5 0.1 0.1")
