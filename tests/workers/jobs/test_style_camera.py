from dataclasses import replace

import pytest

from generator.style.style import BUNDLED_DIRECTORY, Style
from scenemill.config.recipe import Recipe
from scenemill.core.camera import CameraRanges
from workers.context import JobContext
from workers.jobs.batch.pipeline import BatchPipeline


@pytest.fixture
def style_directory(tmp_path):
    style = Style.load(BUNDLED_DIRECTORY / "camvid")
    values = {"camera": CameraRanges(height=2.5, pitch=7), "roads": {"highway": 1.0}, "aspect_ratio": 4}
    replace(style, card=style.card.model_copy(update=values)).save(tmp_path)
    return str(tmp_path)


def test_capture_defaults_to_the_camera_of_a_style(cli, style_directory, read_stored_graphs):
    cli.run_json("capture", "streets", "--collection", "ours", "--count", 1, "--style", style_directory)
    (graph,) = read_stored_graphs("ours")
    assert (graph.size, graph.camera.height, graph.camera.pitch) == ((512, 128), 2.5, 7)


def test_a_recipe_overrides_only_the_style_defaults_that_it_sets(style_directory, camvid):
    def get_source_settings(capture):
        recipe = Recipe.parse({"capture": capture, "generate": {"style": style_directory}}, "test")
        return BatchPipeline(JobContext(), recipe).source.settings

    settings = get_source_settings({"camera": {"pitch": -3}})
    assert (settings["camera"]["height"], settings["camera"]["pitch"]) == ([2.5, 2.5], [-3, -3])
    assert settings["roads"] == {"highway": 1.0}
    assert "roads" not in get_source_settings({"roads": "town=1"})
    assert "camera" not in get_source_settings({"source": str(camvid)})
