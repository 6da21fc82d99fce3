import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphgen.graphs import build_scene_graph, count_classes
from scenemill import edits
from scenemill.core.camera import Box3D
from scenemill.core.frame import Annotation
from scenemill.core.graph import SceneGraph
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.core.layout import Layout
from scenemill.core.relations import compute_depth_bins, compute_spatial_relations
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.errors import InputError
from scenemill.graph_files import parse_graph, read_graph, write_graph
from tests.fakes import make_flat_frame

BOXES = st.builds(
    lambda x, y, width, height: (x, y, x + width, y + height),
    st.integers(0, 150),
    st.integers(0, 90),
    st.integers(1, 60),
    st.integers(1, 60),
)
SCENES = st.lists(st.tuples(st.sampled_from(SOURCE_CLASSES), st.integers(0, 9), BOXES, st.floats(1, 99)), max_size=25)


def test_nodes_have_cell_depth_and_box():
    frame = make_flat_frame(("car", 1, (10, 50, 50, 80), 6.0), ("person", 2, (100, 40, 104, 56), 30.0))
    graph = build_scene_graph(frame)
    nodes = {node.class_name: node for node in graph.nodes}
    assert nodes.keys() == {"road", "sky", "car", "person"}
    car = nodes["car"]
    assert (car.cell, car.depth, car.box, car.distance) == ((3, 10), 1, (10, 50, 50, 80), 6)
    assert (nodes["sky"].depth, nodes["sky"].distance) == (7, None)
    expected_edges = {("person-1", "right of", "car-1"), ("person-1", "behind", "car-1"), ("car-1", "inside", "road-1")}
    assert expected_edges <= set(graph.edges)


def test_split_object_has_one_node_and_fully_occluded_object_has_none():
    occluded_car = ("car", 1, (60, 50, 64, 60), 20.0)
    split_car = ("car", 2, (40, 45, 90, 70), 10.0)
    pole = ("pole", 3, (60, 0, 66, 90), 5.0)
    graph = build_scene_graph(make_flat_frame(occluded_car, split_car, pole))
    assert [node.box for node in graph.nodes if node.class_name == "car"] == [split_car[2]]


def test_depth_bins_have_documented_boundaries():
    distances = np.array([0, 4.99, 5, 8, 12, 18, 27, 40, 60, np.inf])
    assert compute_depth_bins(distances).tolist() == [0, 0, 1, 2, 3, 4, 5, 6, 7, 7]


@given(BOXES, BOXES)
def test_swapping_boxes_gives_opposite_relation(first, second):
    relations = set(compute_spatial_relations(np.array([first, second]), np.array([second, first])))
    is_concentric = np.array_equal(np.add(first[:2], first[2:]), np.add(second[:2], second[2:]))
    assert is_concentric or relations in ({"left of", "right of"}, {"above", "below"}, {"inside", "surrounding"})


@given(SCENES)
def test_graph_round_trip_preserves_class_of_every_pixel(objects):
    frame = make_flat_frame(*objects)
    graph = build_scene_graph(frame)
    assert graph.pack().unpack() == graph == SceneGraph.model_validate_json(graph.model_dump_json())
    layout = graph.to_layout(SOURCE_CLASSES.index)
    assert (layout.mask_HW == frame.semantic_HW).all()
    for class_name, count in count_classes(graph).classes.items():
        assert count.pixel_count == (frame.semantic_HW == SOURCE_CLASSES.index(class_name)).sum()
    for node in graph.nodes:
        median_depth = np.median(frame.depth_HW[layout.regions_HW == node.region])
        assert (np.inf if node.distance is None else node.distance) == pytest.approx(median_depth, abs=0.006)


def test_crowded_frame_preserves_masks_and_has_linear_edge_count():
    people = []
    for index in range(400):
        row, column = divmod(index, 40)
        people.append(("person", 1 + index, (column * 4, row * 9, column * 4 + 3, row * 9 + 8), 5.0 + index))
    graph = build_scene_graph(make_flat_frame(*people))
    count = count_classes(graph).classes["person"]
    assert (count.pixel_count, count.instance_count) == (400 * 24, 400)
    assert len(graph.nodes) <= len(graph.edges) <= 8 * len(graph.nodes)


def test_minimal_graph_parses_and_dangling_edge_is_rejected():
    nodes = [{"id": "a", "class": "car", "cell": [5, 9], "depth": 2}, {"id": "b", "class": "car"}]
    assert SceneGraph.parse({"nodes": nodes, "edges": [["a", "in front of", "b"]]}, "test").nodes[0].cell == (5, 9)
    with pytest.raises(InputError, match="names 'c'"):
        SceneGraph.parse({"nodes": nodes, "edges": [["a", "behind", "c"]]}, "test")


def test_different_aspect_ratio_is_cropped_not_stretched():
    regions_HW = np.zeros((100, 200), np.uint16)
    regions_HW[40:60, 90:110] = 1
    rows, columns = np.nonzero(Layout(regions_HW, np.array([0, 1], np.uint8)).fit_to_size(Size(50, 50)).mask_HW)
    assert (rows.min(), rows.max()) == (columns.min(), columns.max()) == (20, 29)


def test_rider_and_bike_merge_only_if_one_class_covers_both():
    bike = ("bicycle", 1, (50, 60, 60, 80), 9.0)
    rider = ("rider", 2, (50, 40, 60, 60), 9.4)
    distant_bike = ("bicycle", 3, (45, 40, 65, 55), 30.0)
    graph = build_scene_graph(make_flat_frame(distant_bike, bike, rider))
    for labels, expected_region_count in ((CAMVID11, 2), (CITYSCAPES19, 3)):
        regions_HW = graph.to_layout(labels.get_class_index).regions_HW
        assert len({regions_HW[70, 55], regions_HW[50, 55], regions_HW[50, 46]}) == expected_region_count
        assert regions_HW[50, 55] != regions_HW[50, 46]


def test_markings_survive_storage_export_edits_and_resizing(tmp_path):
    markings_HW = np.zeros((96, 160), bool)
    markings_HW[50:, 78:82] = True
    frame = make_flat_frame(("car", 1, (70, 40, 90, 60), 7))
    graph = build_scene_graph(replace(frame, markings_HW=markings_HW)).pack().unpack()
    write_graph(graph, tmp_path / "graph.json")
    assert read_graph(tmp_path / "graph.json") == graph
    layout = edits.add(graph, "bus").to_layout(CITYSCAPES19.get_class_index)
    markings_HW[:60] = False  # The car covers these rows.
    assert (layout.markings_HW == markings_HW).all()
    assert (layout.fit_to_size(Size(48, 48)).markings_HW == markings_HW[::2, 32:128:2]).all()
    assert layout.pad_to_multiple(64).markings_HW.sum(axis=1).tolist() == [0] * 60 + [4] * 68
    assert not edits.change(graph, "road-1", "sidewalk").to_layout(SOURCE_CLASSES.index).markings_HW.any()
    assert graph.strip_geometry().markings is None
    with pytest.raises(InputError, match="`markings` is not a PNG of the graph's size"):
        parse_graph({"nodes": [{"id": "a", "class": "road"}], "size": "64x64", "markings": graph.markings})


def test_road_line_pixels_are_markings():
    frame = make_flat_frame(("road line", 0, (78, 50, 82, 96), 9))
    markings_HW = build_scene_graph(frame).to_layout(CITYSCAPES19.get_class_index).markings_HW
    assert (markings_HW == (frame.semantic_HW == SOURCE_CLASSES.index("road line"))).all()
    assert build_scene_graph(make_flat_frame()).to_layout(CITYSCAPES19.get_class_index).markings_HW is None


@pytest.mark.parametrize(
    ("x", "yaw_degrees", "expected_degrees"), [(0, 0, -90), (0, 90, 0), (0, 180, 90), (10, 0, -135), (-10, -90, -135)]
)
def test_layout_has_observation_angles(x, yaw_degrees, expected_degrees):
    box3d = Box3D(center=(x, 1, 10), size=(2, 1.5, 4), rotation=(0, math.radians(yaw_degrees), 0))
    frame = replace(make_flat_frame(("car", 1, (70, 40, 90, 60), 10)), objects={1: Annotation("car", box3d)})
    layout = build_scene_graph(frame).to_layout(SOURCE_CLASSES.index).fit_to_size(Size(80, 48)).pad_to_multiple(32)
    assert math.degrees(layout.yaws_R[layout.regions_HW[25, 40]]) == pytest.approx(expected_degrees, abs=1e-3)
    assert np.isnan(layout.yaws_R).sum() == len(layout.classes_R) - 1
