import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphgen.graphs import build_scene_graph
from scenemill import edits
from scenemill.core.graph_validation import validate_graph
from scenemill.core.images import decode_image
from scenemill.core.relations import RELATIONS
from scenemill.errors import InputError
from scenemill.graph_files import read_graph, write_graph
from tests.fakes import make_flat_frame

STREET = build_scene_graph(
    make_flat_frame(
        ("building", 4, (0, 10, 60, 48), 30.0),
        ("car", 1, (10, 45, 60, 80), 6.0),
        ("car", 2, (100, 44, 120, 58), 20.0),
        ("person", 3, (140, 40, 146, 62), 14.0),
    )
)


def get_node(graph, node_id):
    return next(node for node in graph.nodes if node.id == node_id)


def get_unmasked_ids(graph):
    return {node.id for node in graph.nodes if not node.region}


def test_changing_depth_unsets_row_and_affects_no_other_node():
    graph = edits.change(STREET, "car-1", depth=5)
    assert get_unmasked_ids(graph) == {"car-1"}
    expected = {"id": "car-1", "class": "car", "cell": (3, None), "depth": 5}
    assert get_node(graph, "car-1").model_dump(exclude_none=True) == expected
    assert set(graph.edges) == {edge for edge in STREET.edges if "car-1" not in edge}


def test_reversing_relation_swaps_two_objects():
    graph = edits.relate(STREET, "car-1", "behind", "car-2")
    assert get_unmasked_ids(graph) == {"car-1", "car-2"}
    assert (get_node(graph, "car-1").distance, get_node(graph, "car-2").distance) == (20, 6)


def test_relation_to_background_moves_only_the_object():
    assert get_unmasked_ids(edits.relate(STREET, "building-1", "right of", "person-1")) == {"person-1"}


def test_already_satisfied_edit_moves_no_node():
    graph = edits.relate(STREET, "car-1", "left of", "person-1")
    assert not get_unmasked_ids(edits.change(graph, "car-1", "Car", depth=1))


def test_edit_preserves_image_hash():
    graph = STREET.model_copy(update={"image_hash": "0" * 64})
    assert edits.remove(graph, "car-1").image_hash == "0" * 64


def test_edit_that_contradicts_user_written_edge_is_rejected():
    with pytest.raises(InputError, match="'a in front of b' cannot hold with 'a' at depth 2 and 'b' at depth 1"):
        edits.change(read_graph("examples/two-cars.json"), "b", depth=1)


NODE_IDS = st.sampled_from([node.id for node in STREET.nodes] + ["bus-1"])
CLASS_NAMES = st.sampled_from(["bus", "tree", "person", "sidewalk", "pole"])
COORDINATES = st.none() | st.integers(0, 15)
CELLS = st.none() | st.tuples(COORDINATES, COORDINATES)
DEPTHS = st.none() | st.integers(0, 7)
EDITS = st.one_of(
    st.tuples(st.just(edits.add), CLASS_NAMES, CELLS, DEPTHS),
    st.tuples(st.just(edits.remove), NODE_IDS),
    st.tuples(st.just(edits.change), NODE_IDS, st.none() | CLASS_NAMES, CELLS, DEPTHS),
    st.tuples(st.just(edits.relate), NODE_IDS, st.sampled_from(RELATIONS), NODE_IDS),
)


@given(steps=st.lists(EDITS, min_size=1, max_size=6), is_stripped=st.booleans())
def test_edited_graph_has_complete_layout_and_preserves_unedited_masks(layout_predictor, steps, is_stripped):
    graph = STREET.strip_geometry() if is_stripped else STREET
    for apply_edit, *arguments in steps:
        with contextlib.suppress(InputError):
            graph = apply_edit(graph, *arguments)
    predicted_graph = layout_predictor.predict_layout(graph, graph.size, np.random.default_rng(0)).graph
    validate_graph(predicted_graph, "predicted graph")
    before_HW, after_HW = decode_image(STREET.regions), decode_image(predicted_graph.regions)
    assert predicted_graph.is_laid_out
    assert after_HW.all()
    unedited_regions = [node.region for node in graph.nodes if node.region]
    new_regions = [node.region for node in predicted_graph.nodes if node.id in get_unmasked_ids(graph)]
    assert ((after_HW == before_HW) | np.isin(after_HW, new_regions))[np.isin(before_HW, unedited_regions)].all()


def test_edit_command_matches_python_api(cli, tmp_path):
    input_path = tmp_path / "street.json"
    output_path = tmp_path / "new.json"
    write_graph(STREET, input_path)
    options = ["--remove", "person-1", "--add", "traffic sign id=stop cell=12, 4 depth=3"]
    options += ["--change", "car-2 class=bus cell=9,"]
    options += ["--unrelate", "car-1 road-1", "--relate", "stop in front of car-2"]
    assert cli.run_json("graphs", "edit", input_path, *options, "--out", output_path)["to_lay_out"] == ["car-2", "stop"]
    graph = edits.add(edits.remove(STREET, "person-1"), "traffic sign", (12, 4), 3, "stop")
    graph = edits.unrelate(edits.change(graph, "car-2", "bus", (9, None)), "car-1", "road-1")
    assert read_graph(output_path) == edits.relate(graph, "stop", "in front of", "car-2")
    assert "already exists" in cli.expect_input_error("graphs", "edit", input_path, "--out", output_path)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--remove", "car-9"], "no node 'car-9'"),
        (["--add", "dragon"], "unknown class 'dragon'"),
        (["--add", "car id=a"], "two nodes have the id 'a'"),
        (["--change", "a cell=5"], "'5' is not a cell"),
        (["--change", "a cell=5,16"], "16"),
        (["--change", "a colour=red"], "unknown key 'colour'"),
        (["--relate", "a near b"], "'near' is unknown"),
        (["--relate", "a above a"], "itself"),
    ],
)
def test_invalid_edit_is_rejected_without_output(cli, tmp_path, options, expected_message):
    output_path = tmp_path / "new.json"
    message = cli.expect_input_error("graphs", "edit", "examples/two-cars.json", *options, "--out", output_path)
    assert expected_message in message
    assert not output_path.exists()
