from pathlib import Path

import pytest

from scenemill.config.recipe import Recipe
from scenemill.config.scoring import ScoreConfig
from scenemill.errors import InputError

RECIPE_YAML = (
    "name: café\ncapture: {source: streets, count: 20}\nsample: {strategy: uniform}\ngenerate: {size: 64x32}\n"
)


@pytest.mark.parametrize(
    "variant",
    [
        RECIPE_YAML.encode("utf-8-sig"),
        RECIPE_YAML.encode("utf-16"),
        RECIPE_YAML.replace("\n", "\r\n").encode(),
        RECIPE_YAML.replace("capture", "Capture").replace("uniform", "Uniform").replace("64x32", "64 X 32").encode(),
    ],
)
def test_letter_case_encoding_and_line_endings_are_normalized(tmp_path, variant):
    (tmp_path / "canonical.yaml").write_text(RECIPE_YAML, encoding="utf-8")
    (tmp_path / "variant.yaml").write_bytes(variant)
    assert Recipe.from_yaml(tmp_path / "variant.yaml") == Recipe.from_yaml(tmp_path / "canonical.yaml")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("captur: {}", "did you mean 'capture'"),
        ("capture: {cont: 3}", "capture: unknown key 'cont'; did you mean 'count'"),
        ("capture: {}\nscore: {preset: quik}", "did you mean 'quick'"),
        ("capture: {count: 99999999999}", "10000000"),
        ("capture: {}\ngenerate: {size: 9000x9000}", "2048"),
        ("capture: {mix: {buss: 3}}", "did you mean 'bus'"),
        ("capture: {}\nscore: {train: x}", "without `val`"),
        ("capture: {}\nscore: {also: x}", "`also` is given without `val`"),
        ("capture: {}\nscore: {minibatch: 1}", "score.minibatch: "),
        ("capture: {}\nscore: {batch_size: 4}", "unknown key 'batch_size'"),
        ("capture: {}\ngenerate: {backend: neural}", "unknown key 'backend'"),
        ("capture: {camera: {fov: [90, 40]}}", "not a range"),
        ("capture: {}\nseed: 1\nseed: 2", "duplicate key"),
        ("name:\xa0a\nseed: 1", "no-break spaces"),
        ("name: nothing", "no graphs"),
        ("", "key: value"),
    ],
)
def test_invalid_recipe_error_names_file_and_remedy(tmp_path, text, expected_message):
    (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"job.yaml: .*{expected_message}"):
        Recipe.from_yaml(tmp_path / "job.yaml")


def test_presets_match_documentation_and_can_be_overridden():
    quick, standard, paper = (ScoreConfig(preset=name) for name in ("quick", "standard", "paper"))
    assert (quick.model, quick.width, str(quick.crop)) == ("drn-a-18", 192, "128x128")
    assert (quick.compute_step_count(9), quick.run_count) == (300, 1)
    assert (standard.width, standard.batch_size) == (256, 8)
    assert (standard.compute_step_count(9), standard.run_count) == (1500, 3)
    assert (paper.model, str(paper.crop), paper.compute_step_count(80)) == ("drn-c-26", "512x256", 2000)
    assert ScoreConfig.parse({"preset": "paper", "Steps": 2}, "test").compute_step_count(80) == 2
    assert ScoreConfig(preset="quick", run_count=2).resolve_training_config().run_count == 2


@pytest.mark.parametrize(
    ("values", "compute_name", "expected"),
    [
        ({}, "cpu bf16", (256, 1500, 0.33)),
        ({}, "cuda bf16", (480, 10_000, 0.33)),
        ({"steps": 7, "width": 320, "class_weights": 0}, "cuda bf16", (320, 7, 0)),
        ({"preset": "standard"}, "cuda bf16", (256, 1500, 0.33)),
        ({"preset": "full"}, "cpu fp32", (480, 10_000, 0.33)),
    ],
)
def test_default_preset_depends_on_the_device(values, compute_name, expected):
    stored_values = ScoreConfig.parse(values, "test").model_dump(mode="json", exclude_unset=True)
    config = ScoreConfig.parse(stored_values, "test").resolve_training_config(compute_name, native_width=480)
    assert (config.width, config.steps, config.class_weight_exponent) == expected


@pytest.mark.parametrize(
    ("values", "real_image_count", "expected"),
    [
        ({}, 10, (0.5, 0.02)),
        ({}, 100, (0.6, 0.17)),
        ({}, 367, (0.75, 0.4)),
        ({"preset": "full"}, 367, (0.52, 0.05)),
        ({"real_only_end": 0.3}, 10, (0.5, 0.3)),
    ],
)
def test_few_real_images_get_a_short_real_only_end(values, real_image_count, expected):
    config = ScoreConfig.parse(values, "test").resolve_training_config(real_image_count=real_image_count)
    assert (config.generated_fraction, config.real_finetune_fraction) == expected


def test_backend_accepts_any_name_in_lower_case():
    recipe = Recipe.parse({"augment": {"dataset": "real", "add": "bus"}, "generate": {"painter": " Custom "}}, "test")
    assert recipe.generate.backend == "custom"


def test_demo_recipe_is_valid():
    assert Recipe.from_yaml(Path("examples/demo.yaml")).score.preset == "quick"
