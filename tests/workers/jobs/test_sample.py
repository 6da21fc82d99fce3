import json

import pytest

from graphgen.graphs import build_scene_graph
from scenemill.graph_files import write_graph
from tests.fakes import make_flat_frame
from workers.context import JobContext
from workers.jobs.local_executor import run_job
from workers.model_registry import STYLES
from workers.store.selections import find_selection, load_selected_graphs


@pytest.fixture
def towns(cli, tmp_path):
    """40 graphs with a car of increasing width. Every fourth has a bus, every fifth a person at increasing distance."""
    names = ("east", "west")
    for index in range(40):
        objects = [("car", 1, (0, 40, 4 + 2 * index, 70), 9.0)]
        if index % 4 == 0:
            objects.append(("bus", 2, (100, 20, 140, 60), 20.0))
        if index % 5 == 0:
            objects.append(("person", 3, (150, 30, 156, 60), 1.0 + index))
        write_graph(build_scene_graph(make_flat_frame(*objects)), tmp_path / names[index % 2] / f"{index}.json")
    for name in names:
        cli.run_json("graphs", "import", tmp_path / name, "--collection", name)
    return names


def get_selected_indices(selection_name):
    """Recovers the index of every selected graph from the width of its car."""
    store = JobContext().store
    selection = find_selection(store, selection_name)
    graphs = [packed_graph.unpack() for packed_graph in load_selected_graphs(store, selection, range(selection.count))]
    return [(node.box[2] - 4) // 2 for graph in graphs for node in graph.nodes if node.class_name == "car"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["bus>=1"], range(0, 40, 4)),
        (["Bus = 0", "pedestrian nearer than 16 m"], [5, 10]),
        (["person<=16m"], [0, 5, 10, 15]),
        (["person>30m"], [30, 35]),
        (["car>15%"], [37, 38, 39]),
    ],
)
def test_filters_select_exactly_the_matching_graphs(cli, towns, filters, expected):
    options = ["--size=160x96", *(f"--require={expression}" for expression in filters)]
    cli.run_json("sample", *towns, "--count", len(expected), *options, "--save", "selected")
    assert sorted(get_selected_indices("selected")) == list(expected)
    assert "never repeated" in cli.expect_input_error("sample", *towns, "--count", len(expected) + 1, *options)


def test_error_reports_the_match_count_of_every_filter(cli, towns):
    message = cli.expect_input_error("sample", *towns, "--count", 5, "--require", "bus>=1", "--require", "person>=1")
    assert "10 meet 'bus>=1', 8 meet 'person>=1', and 2 pass every filter" in message


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--require", "bus"], "'bus' is not a filter"),
        (["--require", "buss>=1"], "did you mean 'bus'"),
        (["--target", "car=40"], "0.1 or 10%"),
        (["--target", "car=0.7,road=0.7"], "140%"),
        (["--target", "person=0.1,pedestrian=0.2"], "keep one"),
        (["--focus", "train"], "cannot generate train"),
        (["--focus", "lorry"], "unknown class 'lorry'"),
    ],
)
def test_invalid_options_are_rejected_with_their_value(cli, towns, options, expected_message):
    assert expected_message in cli.expect_input_error("sample", *towns, "--count", 2, *options)


def test_explicit_fractions_are_matched_and_bus_is_distinct_from_car(cli, towns):
    result = cli.run_json("sample", *towns, "--count", 10, "--target", "bus=5%, car=0.04")
    assert [result["classes"][name]["achieved"] for name in ("bus", "car")] == pytest.approx([0.05, 0.04], abs=0.005)
    assert result["short"] == []


def test_unreachable_target_reports_the_shortage(cli, towns):
    (shortage,) = cli.run_json("sample", *towns, "--count", 10, "--target", "bus=40%", "--size=160x96")["short"]
    assert shortage.startswith("Short of bus: 40.0% of the pixels were asked for and 10.4% reached")


def test_rare_strategy_prefers_the_rare_class_and_reports_its_exhaustion(cli, towns):
    result = cli.run_json("sample", *towns, "--count", 12, "--strategy", "rare", "--save", "rare")
    selected_indices = set(get_selected_indices("rare"))
    assert len(selected_indices) == 12
    assert set(range(0, 40, 5)) <= selected_indices
    assert result["short"][0].startswith("Short of pedestrian: 12 graphs with it were requested and 8 were available")


def test_selection_is_determined_by_its_seed(cli, database, towns):
    for name, seed in (("first", 1), ("same seed", 1), ("other seed", 2)):
        cli.run_json("sample", *towns, "--count", 10, "--focus", "bus", "--seed", seed, "--save", name)
    assert get_selected_indices("first") == get_selected_indices("same seed") != get_selected_indices("other seed")
    assert sum(index % 4 == 0 for index in get_selected_indices("first")) >= 5


def test_unused_excludes_exactly_the_graphs_of_batches(cli, database, towns, tmp_path):
    cli.run_json("sample", *towns, "--count", 10, "--save", "first")
    cli.run_json("generate", "--selection", "first", "--count", 3, "--size", "64x32", "--out", tmp_path / "batch")
    cli.run_json("sample", *towns, "--count", 37, "--unused", "--save", "remaining")
    assert sorted(get_selected_indices("first")[:3] + get_selected_indices("remaining")) == list(range(40))
    assert "0 are unused" in cli.expect_input_error("sample", *towns, "--count", 1, "--unused")


def test_resumed_run_does_not_exclude_the_graphs_of_its_batch(towns, tmp_path, monkeypatch):
    recipe = {"collection": list(towns), "sample": {"count": 3, "unused": True}, "generate": {"size": "64x32"}}

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("scenemill.batches.exports.write_contact_sheet", raise_interrupt)
        run_job(recipe, tmp_path / "out")
    assert run_job(recipe, tmp_path / "out").selection["narrowing"] == {"unused": 40}


def test_focus_affects_the_capture_and_the_sampling(cli, tmp_path):
    recipe = {
        "capture": {"count": 16, "mix": {"truck": 2}},
        "collection": "town",
        "focus": ["bus", "Truck", "cyclist"],
        "sample": {"count": 4},
        "generate": {"size": "128x64"},
    }
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    selection = cli.run_json("run", tmp_path / "recipe.json", "--out", tmp_path / "out")["selection"]
    (capture,) = cli.run_json("graphs", "stats", "town")["captures"]
    assert [entry["class"] for entry in capture["stage"]] == ["rider", "truck", "bus"]
    assert all(counts["pool"] >= 6 for counts in selection["focus"].values())
    mix = capture["mix"]
    assert (mix["bus"], mix["bicycle"], mix["truck"], mix["car"]) == (4, 4, 2, 1)
    assert list(selection["focus"]) == recipe["focus"]
    assert sum(counts["chosen"] for counts in selection["focus"].values()) >= 2


def test_default_target_keeps_the_mix_of_a_capture(cli):
    cli.run_json("capture", "streets", "--collection", "town", "--count", 24, "--size", "96x48", "--mix", "person=30")
    result = cli.run_json("sample", "town", "--count", 6, "--size", "96x48")
    person = result["classes"]["pedestrian"]
    assert person["asked"] == pytest.approx(person["pool"])
    assert person["achieved"] == pytest.approx(person["pool"], rel=0.3)
    assert person["pool"] > 2 * STYLES.load_bundled("camvid").card.class_frequencies["pedestrian"]
    assert sum(entry["asked"] for entry in result["classes"].values()) == pytest.approx(1)
