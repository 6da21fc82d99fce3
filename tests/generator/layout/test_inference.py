import numpy as np
import pytest

from devtools.layout_metrics import measure_agreement, measure_edit_control
from graphgen.graphs import build_scene_graph
from scenemill import edits
from scenemill.config.recipe import CaptureConfig
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.size import DEFAULT_SIZE
from scenemill.graph_files import parse_graph
from sim_bridge.procedural.source import FRAMES_PER_TOWN
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig
from tests.fakes import make_flat_frame


@pytest.fixture(scope="module")
def held_out_graphs(tmp_path_factory):
    """60 graphs of five towns, from a seed that the bundled model was not trained on."""
    source = open_source(SourceConfig(CaptureConfig(), 9005, None, tmp_path_factory.mktemp("work")))
    ranges = [range(start, start + 12) for start in range(0, 5 * FRAMES_PER_TOWN, FRAMES_PER_TOWN)]
    return [build_scene_graph(frame) for indices in ranges for frame in source.iter_frames(indices)]


def test_predicted_layouts_agree_with_exact_layouts(layout_predictor, held_out_graphs):
    metrics = measure_agreement(layout_predictor, held_out_graphs)
    assert metrics["relations, placed boxes"] >= 0.95
    assert metrics["pixels, cityscapes19"] >= 0.8
    assert metrics["box IoU"] >= 0.45


def test_depth_order_and_class_edits_control_the_layout(layout_predictor, held_out_graphs):
    pass_rates = measure_edit_control(layout_predictor, held_out_graphs)
    assert min(pass_rates.values()) >= 0.95, pass_rates


@pytest.mark.parametrize("seed", range(8))
def test_user_written_graph_gets_a_complete_layout_that_satisfies_its_edges(layout_predictor, seed):
    nodes = [{"id": name, "class": name} for name in ("bus", "person", "car", "tree")]
    edges = [["person", "left of", "bus"], ["car", "in front of", "bus"], ["tree", "right of", "car"]]
    input_graph = parse_graph({"nodes": nodes, "edges": edges})
    graph = layout_predictor.predict_layout(input_graph, DEFAULT_SIZE, np.random.default_rng(seed)).graph
    assert list(map(list, graph.edges)) == edges
    mask_HW = graph.to_layout(CITYSCAPES19.get_class_index).mask_HW
    assert len(np.unique(mask_HW)) >= 5
    assert mask_HW.max() < 19
    left, _, right, bottom = next(node.box for node in graph.nodes if node.id == "car")
    classes_below_car = mask_HW[min(255, bottom + 1), left:right]
    assert np.isin(classes_below_car, (0, 1, 9, 11, 13)).mean() > 0.5


@pytest.mark.parametrize(("depth", "is_visible"), [(1, True), (6, False)])
def test_existing_object_occludes_a_new_node_only_if_it_is_nearer(layout_predictor, depth, is_visible):
    street = build_scene_graph(make_flat_frame(("bus", 1, (40, 20, 120, 80), 10.0)))
    input_graph = edits.add(street, "person", (8, 9), depth)
    graph = layout_predictor.predict_layout(input_graph, DEFAULT_SIZE, np.random.default_rng(0)).graph
    assert any(node.class_name == "person" for node in graph.nodes) == is_visible


def test_kitti_boxes_get_masks_within_those_boxes(layout_predictor, cli, real_data, read_stored_graphs, tmp_path):
    cli.run_json("capture", f"kitti:{real_data}/kitti", "--collection", "kitti")
    for graph in read_stored_graphs("kitti")[:3]:
        prediction = layout_predictor.predict_layout(graph, DEFAULT_SIZE, np.random.default_rng(0))
        boxes_by_id = {node.id: node.box for node in prediction.graph.nodes}
        nearest = min(graph.nodes, key=lambda node: node.distance)
        assert boxes_by_id[nearest.id] == pytest.approx(nearest.box, abs=0.2 * (nearest.box[2] - nearest.box[0]))
    manifest = cli.run_json("generate", "kitti", "--count", 2, "--out", tmp_path / "out")["batch"]
    assert manifest["classes"]["road"]["samples"] == 2
