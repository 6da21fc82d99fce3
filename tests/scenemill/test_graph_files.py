import json
from pathlib import Path

import jsonschema
import pytest

from graphgen.graphs import build_scene_graph
from scenemill.graph_files import get_graph_schema, read_graph, write_graph
from tests.fakes import make_flat_frame

EXAMPLE_PATH = Path("examples/two-cars.json")


def make_cars(*edges, **overrides):
    """Return the raw values of a graph with the cars a, b and c."""
    nodes = [{"id": node_id, "class": "car"} | overrides.get(node_id, {}) for node_id in "abc"]
    return {"nodes": nodes, "edges": edges}


@pytest.mark.parametrize(
    ("values", "expected_fragments"),
    [
        (make_cars(["a", "left of", "b"], ["a", "right of", "b"]), ["'a left of b'", "'a right of b'", "contradict"]),
        (
            make_cars(["a", "behind", "b"], ["b", "behind", "c"], ["a", "in front of", "c"]),
            ["'b behind c'", "contradict"],
        ),
        (make_cars(["a", "inside", "b"], ["b", "inside", "a"]), ["'a inside b'", "contradict"]),
        (make_cars(["a", "behind", "b"], a={"depth": 1}, b={"depth": 4}), ["'a behind b'", "'a' at depth 1"]),
        (
            make_cars(["a", "above", "b"], ["c", "below", "b"], a={"cell": [1, 9]}, c={"cell": [1, 2]}),
            ["'c below b'", "row 9"],
        ),
        (make_cars(["a", "above", "a"]), ["'a above a'", "itself"]),
        (make_cars(["a", "left of", "z"]), ["'z'", "not a node id"]),
        (make_cars(["a", "beside", "b"]), ["'beside' is unknown"]),
        (make_cars(["a", "b"]), ["not an edge"]),
        (make_cars(b={"class": "lorry"}), ["node 'b'", "unknown class 'lorry'"]),
        (make_cars(b={"id": "a"}), ["two nodes have the id 'a'"]),
        (make_cars(b={"depth": 8}), ["depth", "8"]),
        (make_cars(b={"depth": 5, "distance": 3}), ["node 'b'", "3.0 m"]),
        (make_cars(b={"box": [0, 0, 9, 9]}), ["node 'b'", "`size`"]),
        (make_cars(b={"region": 1}), ["node 'b'", "region 1"]),
        (make_cars() | {"size": "64x64", "regions": "AAAA"}, ["`regions`"]),
    ],
)
def test_invalid_graph_is_rejected_and_nothing_is_stored(cli, tmp_path, values, expected_fragments):
    path = tmp_path / "invalid.json"
    path.write_text(json.dumps(values))
    message = cli.expect_input_error("graphs", "import", EXAMPLE_PATH, path, "--collection", "imported")
    assert all(fragment in message for fragment in (str(path), *expected_fragments)), message
    assert "no collection" in cli.expect_input_error("graphs", "stats", "imported")


def test_manually_edited_cell_that_conflicts_with_box_is_rejected(cli, tmp_path):
    path = tmp_path / "graph.json"
    write_graph(build_scene_graph(make_flat_frame(("car", 1, (10, 40, 50, 70), 9.0))), path)
    path.write_text(path.read_text().replace('"cell": [3, 9]', '"cell": [12, 9]'))
    assert "node 'car-1' has cell [12, 9], but its box is in [3, 9]" in cli.expect_input_error("graphs", "show", path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_letter_case_encoding_and_line_endings_are_normalized(tmp_path, encoding):
    text = EXAMPLE_PATH.read_text().replace('"class": "car"', '"Class": " Car"').replace("in front of", "In_Front_Of")
    (tmp_path / "GRAPH.JSON").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_graph(tmp_path / "GRAPH.JSON") == read_graph(EXAMPLE_PATH)


def test_class_aliases_resolve_to_source_classes(tmp_path):
    path = tmp_path / "graph.yaml"
    path.write_text("nodes: [{id: 1, class: pedestrian}, {id: 2, class: tree}, {id: 3, class: bus}]")
    assert [node.class_name for node in read_graph(path).nodes] == ["person", "vegetation", "bus"]


def test_exported_graphs_match_schema_and_import_idempotently(cli, tmp_path, read_stored_graphs):
    export_directory = tmp_path / "out"
    cli.run_json("capture", "streets", "--collection", "town", "--count", 30, "--size", "256x128")
    cli.run_json("graphs", "export", "town", "--out", export_directory)
    for path in (EXAMPLE_PATH, *sorted(export_directory.iterdir())[:2]):
        jsonschema.validate(json.loads(path.read_text()), get_graph_schema())
    assert cli.run_json("graphs", "import", export_directory, "--collection", "copy")["added"] == 30
    assert cli.run_json("graphs", "import", export_directory, EXAMPLE_PATH, "--collection", "copy")["added"] == 1
    assert set(read_stored_graphs("copy")) == {*read_stored_graphs("town"), read_graph(EXAMPLE_PATH)}
    graph_id = cli.run_json("graphs", "list", "town")["graphs"][0]["id"]
    assert cli.run_json("graphs", "show", graph_id) == json.loads((export_directory / f"{graph_id}.json").read_text())


def test_graph_is_not_visible_to_another_team(cli, monkeypatch):
    graph_id = cli.run_json("graphs", "edit", EXAMPLE_PATH, "--add", "bus", "--collection", "edited")["id"]
    assert len(cli.run_json("graphs", "show", graph_id)["nodes"]) == 3
    monkeypatch.setenv("SCENEMILL_TEAM", "other-team")
    assert "neither a file nor" in cli.expect_input_error("graphs", "show", graph_id)


def test_published_schema_is_current_and_strict(cli):
    published_schema = json.loads(Path("docs/graph.schema.json").read_text())
    assert published_schema == cli.run_json("graphs", "schema")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(make_cars(["a", "beside", "b"]), published_schema)
