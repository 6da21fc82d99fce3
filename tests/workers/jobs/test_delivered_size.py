"""Filters, focus and class fractions hold for the delivered pixels."""

import json
from dataclasses import replace

import numpy as np
import pytest

from generator.backends.exemplars.index import Exemplars
from generator.samples import SampleGenerator
from graphgen.graphs import build_scene_graph
from scenemill.batches.manifest import GeneratorOptions
from scenemill.core.delivered_counts import ResolvedFilter
from scenemill.core.label_sets import CAMVID11
from scenemill.core.size import Size
from scenemill.graph_files import write_graph
from tests.fakes import make_bank_entry, make_flat_frame
from workers.context import JobContext
from workers.model_registry import STYLES

SQUARE = "--size", "96x96"


@pytest.fixture
def town(cli, tmp_path):
    """12 graphs of 160x96. The person is outside the square crop in 0 to 3, and 9 pixels high in 4 and 5."""
    for index in range(12):
        left = 2 * index if index < 4 else 60 + index
        person = "person", 1, (left, 30, left + 8, 39 if index in (4, 5) else 60), 8.0
        frame = make_flat_frame(person, ("car", 2, (100, 40, 160, 70), 9.0))
        write_graph(build_scene_graph(frame), tmp_path / f"graphs/{index}.json")
    cli.run_json("graphs", "import", tmp_path / "graphs", "--collection", "town")
    return "town"


def assert_reported_fractions_are_delivered(result):
    delivered = {name: total["share"] for name, total in result["batch"]["classes"].items()}
    achieved = {name: entry["achieved"] for name, entry in result["selection"]["classes"].items()}
    assert achieved == pytest.approx(delivered, abs=1e-6)
    assert delivered["car"] == pytest.approx(28 * 30 / 96**2)


@pytest.mark.parametrize("expression", ["person>=1", "person<10m"])
def test_filter_holds_for_the_delivered_crop(cli, town, tmp_path, expression):
    result = cli.run_json("generate", town, "--require", expression, *SQUARE, "--out", tmp_path / "out")
    assert result["batch"]["count"] == result["batch"]["classes"]["pedestrian"]["objects"] == 6
    assert_reported_fractions_are_delivered(result)


def test_filter_counts_omit_tiny_objects_without_a_crop(cli, town):
    result = cli.run_json("sample", town, "--count", 1, "--require", "person>=1", "--size", "160x96")
    assert result["narrowing"] == {"person>=1": 10}


def test_focus_counts_the_delivered_crop(cli, town):
    assert cli.run_json("sample", town, "--count", 4, "--focus", "person", *SQUARE)["focus"]["person"]["pool"] == 8


@pytest.mark.parametrize(("expression", "expected_count"), [("person>=1", 6), ("person=0", 6), ("person>1.7%", 6)])
def test_large_pool_is_recounted_only_as_far_as_needed(cli, town, monkeypatch, expression, expected_count):
    monkeypatch.setattr("workers.jobs.sample.sampler._MIN_CANDIDATE_COUNT", 2)
    options = "--require", expression, *SQUARE
    result = cli.run_json("sample", town, "--count", 3, *options)
    assert result["classes"]["car"]["achieved"] == pytest.approx(28 * 30 / 96**2)
    if expression != "person=0":
        assert result["classes"]["pedestrian"]["achieved"] == pytest.approx(8 * 30 / 96**2)
    assert cli.run_json("sample", town, "--count", 5, *options)["count"] == 5
    assert f"{expected_count} meet" in cli.expect_input_error("sample", town, "--count", 7, *options)


def test_saved_selection_is_checked_again_at_another_size(cli, town, tmp_path):
    cli.run_json("sample", town, "--count", 10, "--require", "person>=1", "--size", "160x96", "--save", "people")
    result = cli.run_json("generate", "--selection", "people", *SQUARE, "--out", tmp_path / "square")
    assert result["batch"]["count"] == result["batch"]["classes"]["pedestrian"]["objects"] == 6
    assert_reported_fractions_are_delivered(result)
    result = cli.run_json("generate", "--selection", "people", "--count", 1, "--out", tmp_path / "default")
    assert result["batch"]["size"] == "160x96"


def test_default_size_follows_the_aspect_ratio_of_the_style(cli, tmp_path):
    style = STYLES.load_bundled("camvid")
    (tmp_path / "style").mkdir()
    replace(style, card=style.card.model_copy(update={"aspect_ratio": 16 / 9})).save(tmp_path / "style")
    recipe = {"capture": {"count": 1}, "collection": "town", "generate": {"style": str(tmp_path / "style")}}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    assert cli.run_json("run", tmp_path / "recipe.json", "--out", tmp_path / "out")["batch"]["size"] == "512x288"
    assert cli.run_json("graphs", "stats", "town")["captures"][0]["size"] == "512x288"


@pytest.mark.parametrize(("expression", "expected_backend"), [("car>10%", "exemplars"), ("car>15%", "neural")])
def test_cutout_is_an_instance_and_never_violates_a_filter(expression, expected_backend):
    style = STYLES.load_bundled("camvid")
    size = Size(160, 96)
    graph = build_scene_graph(make_flat_frame(("car", 1, (40, 30, 100, 70), 9.0)))
    mask_HW = graph.to_layout(CAMVID11.get_class_index).mask_HW
    mask_HW[55:70, 55:85] = CAMVID11.get_class_index("road")  # The exemplar's car covers 12.7%, and the graph's 15.6%.
    statistics = style.color_statistics
    style = replace(
        style,
        card=style.card.model_copy(update={"exemplars": 1, "width": size.width}),
        color_statistics=replace(statistics, colors_NC3=statistics.colors_NC3[:1]),
        exemplars=Exemplars.from_images([(CAMVID11.palette[mask_HW], mask_HW)]),
        bank_entries=[make_bank_entry(mask_HW, "car", CAMVID11)],
    )
    options = GeneratorOptions(backend="exemplars", filters=[ResolvedFilter(expression=expression, classes=["car"])])
    generator = SampleGenerator(style, options, JobContext().device_config)
    (sample,) = generator.generate_samples("batch", [(0, graph.pack())], size, 0)
    (car,) = sample.record.objects
    assert (sample.record.backend, car.is_crowd) == (expected_backend, False)
    assert car.pixels == (1950 if expected_backend == "exemplars" else 2400)


@pytest.mark.parametrize(("expression", "has_ego_vehicle"), [("road>20%", True), ("road>49%", False)])
def test_ego_vehicle_never_violates_a_filter(expression, has_ego_vehicle):
    style = STYLES.load_bundled("bdd100k")
    ego_masks_NHW = np.zeros_like(style.appearance_bank.ego_masks_NHW)
    ego_masks_NHW[:, -3:] = 255
    style = replace(
        style,
        card=style.card.model_copy(update={"width": 160}),
        appearance_bank=replace(style.appearance_bank, ego_masks_NHW=ego_masks_NHW),
    )
    options = GeneratorOptions(filters=[ResolvedFilter(expression=expression, classes=["road"])])
    generator = SampleGenerator(style, options, JobContext().device_config)
    (sample,) = generator.generate_samples(
        "batch", [(0, build_scene_graph(make_flat_frame()).pack())], Size(160, 96), 0
    )
    assert sample.record.pixels["road"] == 160 * (36 if has_ego_vehicle else 48)


def test_graphs_without_masks_are_replaced_unless_their_layouts_meet_the_filter(cli, tmp_path):
    """Every car's box covers 9.4% of the image. A nearer bus hides most of the car in the odd graphs."""
    (tmp_path / "graphs").mkdir()
    for index in range(4):
        nodes = [{"id": "car", "class": "car", "box": [40 + index, 50, 88 + index, 80], "distance": 12}]
        nodes += [{"id": "bus", "class": "bus", "box": [30, 20, 84, 94], "distance": 6}] * (index % 2)
        (tmp_path / f"graphs/{index}.json").write_text(json.dumps({"nodes": nodes, "size": "160x96"}))
    cli.run_json("graphs", "import", tmp_path / "graphs", "--collection", "boxes")
    options = "boxes", "--size", "160x96", "--require", "car>5%"
    cli.run_json("sample", *options, "--count", 4, "--save", "cars")
    for name, arguments in (("new", (*options, "--count", 2)), ("saved", ("--selection", "cars"))):
        cli.run_json("generate", *arguments, "--out", tmp_path / name)
        records = map(json.loads, (tmp_path / name / "samples.jsonl").read_text().splitlines())
        assert [record["source_pixels"]["car"] > 0.05 * 160 * 96 for record in records] == [True, True]
    exit_code, _, errors = cli("generate", *options, "--count", 3, "--out", tmp_path / "refused")
    assert exit_code == 2
    assert "the predicted layouts of only 2 meet 'car>5%'" in errors


def test_reported_fractions_are_those_of_predicted_layouts_also_for_a_finer_target(cli, tmp_path):
    frame = make_flat_frame(("bus", 1, (10, 20, 60, 70), 12.0), ("car", 2, (100, 45, 150, 75), 9.0))
    write_graph(build_scene_graph(frame), tmp_path / "graph.json")
    cli.run_json("graphs", "import", tmp_path / "graph.json", "--collection", "town")
    options = "--target", "bus=10%", "--layout", "predicted", "--size", "160x96"
    result = cli.run_json("generate", "town", *options, "--out", tmp_path / "out")
    record = json.loads((tmp_path / "out/samples.jsonl").read_text())
    (bus_pixel_count,) = (entry["pixels"] for entry in record["objects"] if entry["source_class"] == "bus")
    assert bus_pixel_count != 50 * 50
    assert result["selection"]["classes"]["bus"]["achieved"] == bus_pixel_count / sum(record["pixels"].values())
