"""The layout model as used by `render`, `generate` and `layout train`."""

import json

import numpy as np
from PIL import Image

import scenemill
from scenemill import edits
from scenemill.graph_files import read_graph
from tests.fakes import write_pairs

EXAMPLE_GRAPH = "examples/two-cars.json"
CAR_LABEL_ID = 26


def read_png(path):
    return np.asarray(Image.open(path))


def test_rendering_an_edited_graph_changes_only_the_edited_node(cli, tmp_path):
    original_directory, edited_directory = tmp_path / "original", tmp_path / "edited"
    result = cli.run_json("render", EXAMPLE_GRAPH, "--out", original_directory)
    assert (result["hidden"], result["unmet"]) == ([], [])
    original_image = read_png(original_directory / "image.png")
    assert original_image.shape == (256, 512, 3)
    assert read_png(original_directory / "graph.png").std() > 10
    graph = read_graph(original_directory / "graph.json")
    assert graph.nodes[0].cell == (5, 9)

    scenemill.render(edits.remove(graph, "b"), edited_directory)

    left, top, right, bottom = graph.nodes[1].box
    original_mask = read_png(original_directory / "labelIds.png")
    is_changed = original_mask != read_png(edited_directory / "labelIds.png")
    assert is_changed.sum() == is_changed[top:bottom, left:right].sum() > 0
    assert (original_mask[is_changed] == CAR_LABEL_ID).all()
    # The image changes only within the generator's receptive field.
    assert np.median(np.abs(original_image.astype(int) - read_png(edited_directory / "image.png"))) <= 1


def test_generate_predicts_missing_masks_deterministically(cli, tmp_path, monkeypatch):
    cli.run_json("capture", "streets", "--collection", "town", "--count", 3, "--size", "256x128")
    cli.run_json("graphs", "import", EXAMPLE_GRAPH, "--collection", "imported")

    def generate_batch(name, *arguments):
        manifest = cli.run_json("generate", *arguments, "--size", "256x128", "--out", tmp_path / name)["batch"]
        return manifest, np.stack([read_png(path) for path in sorted((tmp_path / name).rglob("*labelIds.png"))])

    exact_manifest, exact_masks = generate_batch("exact", "town")
    predicted_manifest, predicted_masks = generate_batch("predicted", "town", "--layout", "predicted")
    assert "layout" not in exact_manifest
    assert predicted_manifest["layout"]["model"] == "streets"
    assert 0.6 < (predicted_masks == exact_masks).mean() < 0.99
    mixed_manifest, mixed_masks = generate_batch("mixed", "town", "imported")
    assert mixed_manifest["count"] == 4
    assert sum((mixed_masks == mask).all(axis=(1, 2)).any() for mask in exact_masks) == 3

    monkeypatch.setenv("SCENEMILL_TEAM", "second")
    cli.run_json("capture", "streets", "--collection", "town", "--count", 3, "--size", "256x128")
    _, repeated_masks = generate_batch("repeated", "town", "--layout", "predicted")
    assert (repeated_masks == predicted_masks).all()


def test_layout_train_adds_a_custom_class(cli, tmp_path):
    write_pairs(tmp_path / "custom/images", tmp_path / "custom/masks", 4, 0, [0, 1, 2])
    (tmp_path / "custom/labels.yaml").write_text("classes: [road, sky, snow]")
    cli.run_json("capture", f"folder:{tmp_path}/custom", "--collection", "custom")
    generate_arguments = "generate", "custom", "--layout", "predicted", "--size", "96x64", "--out", tmp_path / "out"
    assert "was not trained on class 'snow'" in cli.expect_input_error(*generate_arguments)
    result = cli.run_json("layout", "train", "custom", "--steps", 2)
    assert (result["layout_model"], result["graphs"], bool(result["start"])) == ("custom-layouts", 4, True)
    cli.run_json(*generate_arguments, "--layout-model", "custom-layouts")
    assert json.loads((tmp_path / "out/manifest.json").read_text())["layout"]["digest"] == result["digest"]
    assert "already exists" in cli.expect_input_error("layout", "train", "custom", "--steps", 2)


def test_layout_train_requires_masks(cli):
    cli.run_json("graphs", "import", EXAMPLE_GRAPH, "--collection", "imported")
    assert "no graph in 'imported' has masks" in cli.expect_input_error("layout", "train", "imported", "--steps", 1)
