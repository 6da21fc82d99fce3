"""Style training from public datasets as downloaded, from custom classes, and from few or no labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from generator.style.style import Style
from scenemill.batches.exports import open_batch
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import IGNORE
from scenemill.core.schema import read_config_file
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES
from scenemill.datasets import open_dataset, scan_dataset
from tests.fakes import save_image, write_pairs
from tests.queue_helpers import QUICK_SCORE, add_test_graphs
from workers.jobs.style import filter_training, pipeline
from workers.services.local_jobs import run_job

EXAMPLES = Path("examples").absolute()
QUICK_TRAINING = "--steps", 1, "--width", 256, "--set", "crop=64x64"
TEACHER_LAYOUT_COUNT = "workers.jobs.pseudo_labels.TEACHER_LAYOUT_COUNT"
TEACHER_WIDTH = "downstream.teacher._INPUT_WIDTH"


@pytest.fixture(autouse=True)
def quick_pseudo_labelling(monkeypatch):
    monkeypatch.setattr(TEACHER_LAYOUT_COUNT, 2)
    monkeypatch.setattr("workers.jobs.style.training._UNPAIRED_LAYOUT_COUNT", 2)
    monkeypatch.setattr(TEACHER_WIDTH, 140)
    monkeypatch.setattr("downstream.teacher._STEP_COUNT", 60)


def write_cityscapes(root):
    label_ids = [source_class.label_id for source_class in CITYSCAPES.values()]
    palette = np.zeros((256, 3), np.uint8)
    palette[label_ids] = CITYSCAPES19.palette[:19]
    for seed, split in enumerate(("train", "val")):
        directories = root / "leftImg8bit" / split / "ulm", root / "gtFine" / split / "ulm"
        write_pairs(*directories, 5, seed, label_ids, palette, ("_leftImg8bit", "_gtFine_labelIds"), "ulm")


def write_bdd100k(root):
    for seed, split in enumerate(("train", "val")):
        directories = root / "images/10k" / split, root / "labels/sem_seg/masks" / split
        write_pairs(*directories, 5, seed, range(19), CITYSCAPES19.palette)
    write_pairs(root / "images/100k/train", root.with_name("unused"), 2, 9, range(19), CITYSCAPES19.palette)
    names = [path.name for path in root.glob("images/*/train/*")]
    frames = [{"name": name, "attributes": {"timeofday": "night" if "9" in name else "daytime"}} for name in names]
    (root / "labels/bdd100k_labels_images_train.json").write_text(json.dumps(frames))


def test_style_is_trained_on_a_custom_dataset_and_label_set(cli, tmp_path):
    dataset = tmp_path / "dataset"
    write_pairs(dataset / "images", dataset / "masks", 4, 0, [0, 1, 3, 5, 6, 8])
    shutil.copy("examples/labels.yaml", dataset)
    command = "style", "train", "our yard", "--labelled", dataset, "--steps", 2
    result = cli.run_json(*command)
    assert (result["steps"], result["photos"]) == (2, 4)
    assert list(Path(result["previews"]).glob("*.jpg"))
    assert "already exists" in cli.expect_input_error(*command)

    cli.run_json("capture", "streets", "--collection", "town", "--count", 6, "--size", "128x64")
    batch = tmp_path / "batch"
    exit_code, _, errors = cli("generate", "town", "--style", "our yard", "--size", "128x64", "--out", batch)
    assert exit_code == 0
    assert "No graph supplies traffic cone" in errors
    classes = json.loads((batch / "manifest.json").read_text())["classes"]
    # The training images contain no sidewalk or vegetation, so the style must not label any.
    present_classes = {name for name, totals in classes.items() if totals["samples"]}
    assert present_classes == {"drivable", "structure", "sky", "vehicle"}
    values = np.unique([np.asarray(Image.open(path)) for path in batch.rglob("*labelIds.png")])
    assert values.tolist() == [1, 3, 5, 6, IGNORE]
    assert open_batch(batch).images.labels.name == "yard"

    error = cli.expect_input_error("score", batch, "--val", dataset, "--out", tmp_path / "score")
    assert "already used by the style" in error


def test_generated_images_are_rejected_as_training_data(cli, batch):
    assert "generated image" in cli.expect_input_error("style", "train", "loop", "--labelled", batch)


@pytest.mark.parametrize(("name", "write_dataset"), [("cityscapes", write_cityscapes), ("bdd100k", write_bdd100k)])
def test_example_recipes_run_from_a_download_to_a_score_in_19_classes(tmp_path, monkeypatch, name, write_dataset):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / name)
    style = run_job(read_config_file(EXAMPLES / f"{name}-style.yaml") | {"steps": 1, "width": 256}, "style").to_json()
    if name == "bdd100k":
        assert style["conditions"].keys() == {"daytime", "night"}
    else:
        assert "conditions" not in style
    assert style["exemplars"] == style["photos"]
    assert not Style.load(tmp_path / "style").exemplars

    recipe = read_config_file(EXAMPLES / f"{name}.yaml") | {"capture": {"count": 2}, "sample": {}}
    recipe["generate"]["size"] = "128x64"
    recipe["score"] |= QUICK_SCORE
    score = run_job(recipe, "batch").to_json()["score"]
    assert score["labels"] == "cityscapes19"
    assert None not in score["arms"]["real+generated"]["iou"].values()


@pytest.mark.parametrize(
    ("image_directory", "mask_directory"), [("10k", "labels"), ("seg/images", "seg/labels")], ids=["10k", "seg"]
)
def test_bdd100k_style_recipe_runs_on_downloads_without_attributes(
    tmp_path, monkeypatch, image_directory, mask_directory
):
    monkeypatch.chdir(tmp_path)
    for seed, split in enumerate(("train", "val")):
        directories = (tmp_path / "bdd100k" / name / split for name in (image_directory, mask_directory))
        write_pairs(*directories, 3, seed, range(19), CITYSCAPES19.palette, ("", "_train_id"))
    style = run_job(read_config_file(EXAMPLES / "bdd100k-style.yaml") | {"steps": 1, "width": 256}, "style").to_json()
    assert (style["photos"], sum(style["conditions"].values())) == (3, pytest.approx(1))


def test_25_custom_classes_are_generated_at_full_resolution_and_scored(cli, tmp_path):
    class_names = [*SOURCE_CLASSES[:22], "cone", "pram", "scaffold"]
    dataset = tmp_path / "dataset"
    palette = np.random.default_rng(0).integers(256, size=(256, 3))
    for seed, split in enumerate(("train", "val")):
        write_pairs(dataset / "images" / split, dataset / "masks" / split, 6, seed, range(25), palette)
    (dataset / "labels.yaml").write_text(json.dumps({"classes": class_names}))
    cli.run_json("style", "train", "custom", "--labelled", dataset, *QUICK_TRAINING)
    cli.run_json("capture", "streets", "--collection", "town", "--count", 1)
    options = "--style", "custom", "--size", "2048x1024", "--painter", "exemplars", "--check"
    cli.run_json("generate", "town", *options, "--out", tmp_path / "batch")
    image, mask = open_batch(tmp_path / "batch").images.read_sample(0)
    assert image.shape[:2] == mask.shape == (1024, 2048)
    settings = [argument for key, value in QUICK_SCORE.items() for argument in ("--set", f"{key}={value}")]
    score = cli.run_json("score", tmp_path / "batch", "--val", dataset, *settings, "--out", tmp_path / "score")
    assert list(score["arms"]["generated"]["iou"]) == class_names


def test_conditions_control_sample_fractions_and_illumination(cli, camvid, tmp_path):
    for path in sorted((camvid / "train").iterdir())[:2]:
        save_image(path, np.asarray(Image.open(path)) // 5)
    (camvid / "conditions.csv").write_text("photo,condition\n*_000000,dusk\n*_000001,dusk\n*,day\n")
    cli.run_json("style", "train", "custom", "--labelled", camvid, "--conditions", "csv", *QUICK_TRAINING)
    cli.run_json("capture", "streets", "--collection", "town", "--count", 10, "--size", "128x64")
    command = "generate", "town", "--style", "custom", "--size", "128x64", "--out", tmp_path / "batch", "--condition"
    assert "did you mean 'dusk'" in cli.expect_input_error(*command, "dsuk=0.4")
    assert "raise them to 100%" in cli.expect_input_error(*command, "dusk=0.4,day=0.1")
    batch = cli.run_json(*command, "Dusk=70%")["batch"]
    assert batch["conditions"]["dusk"] == pytest.approx(7, abs=1)
    assert batch["painters"].keys() == {"neural", "exemplars"}
    images = open_batch(tmp_path / "batch").images
    for index, line in enumerate((tmp_path / "batch/samples.jsonl").read_text().splitlines()):
        assert (images.read_sample(index)[0].mean() < 50) == (json.loads(line)["condition"] == "dusk")


def test_holdout_excludes_near_duplicates_and_exports_omit_exemplars_by_default(cli, camvid, tmp_path):
    for suffix in ("", "annot"):
        shifted = np.roll(Image.open(min((camvid / f"val{suffix}").iterdir())), 2, axis=1)
        save_image(camvid / f"train{suffix}/next_frame.png", shifted)
    result = cli.run_json("style", "train", "custom", "--labelled", camvid, "--holdout", camvid, *QUICK_TRAINING)
    assert (result["photos"], result["held_out"], result["exemplars"]) == (6, 1, 6)
    error = cli.expect_input_error("style", "train", "x", "--labelled", camvid, "--holdout", f"{camvid}@train")
    assert "every image" in error

    cli.run_json("style", "export", "custom", "--out", tmp_path / "default")
    assert b"JFIF" not in (tmp_path / "default/weights.safetensors").read_bytes()
    full_export = cli.run_json("style", "export", "custom", "--with-exemplars", "--out", tmp_path / "full")
    assert full_export["digest"] == result["digest"]
    assert b"JFIF" in (tmp_path / "full/weights.safetensors").read_bytes()
    assert "already stored as 'custom'" in cli.expect_input_error(
        "style", "import", tmp_path / "full", "--name", "copy"
    )
    cli.run_json("style", "import", tmp_path / "default", "--name", "imported")
    assert [style["name"] for style in cli.run_json("style", "list")["styles"]] == [
        "imported",
        "custom",
        "bdd100k",
        "camvid",
        "camvid19",
    ]
    command = "render", "examples/two-cars.json", "--style", "imported", "--out", tmp_path / "out"
    assert "holds no exemplars" in cli.expect_input_error(*command, "--painter", "exemplars")


def test_fine_tuned_style_inherits_the_training_image_hashes(cli, camvid, tmp_path):
    cli.run_json("style", "train", "tuned", "--labelled", camvid, "--start-from", "camvid", *QUICK_TRAINING)
    cli.run_json("style", "export", "tuned", "--out", tmp_path / "tuned")
    cli.run_json("style", "export", "camvid", "--out", tmp_path / "initial")
    tuned = Style.load(tmp_path / "tuned")
    initial = Style.load(tmp_path / "initial")
    assert set(tuned.image_hashes) > set(initial.image_hashes)
    assert (tuned.card.generator.batch_size, tuned.card.generator.simulated_batch_size) == (3, 1)
    assert (tuned.generator_weights["pixels.weight"] == initial.generator_weights["pixels.weight"]).all()
    command = "style", "train", "other", "--labelled", camvid, "--start-from", "tuned"
    assert "tuned is small, not large" in cli.expect_input_error(*command, "--size", "large")


def test_fine_tuning_on_coarser_labels_retains_the_finer_classes(cli, camvid, tmp_path):
    write_cityscapes(tmp_path / "cityscapes")
    cli.run_json("style", "train", "fine", "--labelled", tmp_path / "cityscapes", *QUICK_TRAINING)
    options = "--start-from", "fine", "--set", "discriminator_only_steps=0", "--set", "minibatch=2"
    assert "exemplars" not in cli.run_json("style", "train", "tuned", "--labelled", camvid, *options, *QUICK_TRAINING)
    cli.run_json("style", "export", "tuned", "--out", tmp_path / "tuned")
    style = Style.load(tmp_path / "tuned")
    assert (style.card.labels, style.card.generator.batch_size) == (CITYSCAPES19, 2)
    bus_index = CITYSCAPES19.get_class_index("bus")
    assert bus_index in style.appearance_bank.object_classes_M
    (tmp_path / "bus.json").write_text(json.dumps({"nodes": [{"id": "a", "class": "bus", "cell": [4, 4], "depth": 1}]}))
    cli.run_json("render", tmp_path / "bus.json", "--style", "tuned", "--size", "128x64", "--out", tmp_path / "out")
    assert CITYSCAPES["bus"].label_id in np.asarray(Image.open(tmp_path / "out/labelIds.png"))


def test_consistency_filter_is_trained_once_when_first_needed(cli, camvid, tmp_path, monkeypatch):
    calls = []
    train_filter = filter_training.train_consistency_filter
    for module in (filter_training, pipeline):
        monkeypatch.setattr(module, "train_consistency_filter", lambda *args: calls.append(1) or train_filter(*args))
    cli.run_json("style", "train", "custom", "--labelled", camvid, *QUICK_TRAINING)
    add_test_graphs(2)
    command = "generate", "town", "--style", "custom", "--size", "128x64", "--out"
    cli.run_json(*command, tmp_path / "unchecked")
    assert not calls
    assert 0 <= cli.run_json(*command, tmp_path / "checked", "--check")["batch"]["checking"]["agreement"] <= 1
    cli.run_json("style", "export", "custom", "--out", tmp_path / "style")
    assert Style.load(tmp_path / "style").filter_weights
    assert len(calls) == 1


def test_daylight_conditions_and_kid_are_recorded_in_the_card(cli, camvid, monkeypatch):
    monkeypatch.setattr("generator.style.training._MIN_IMAGES_FOR_KID", 6)
    monkeypatch.setattr("generator.style.training._KID_IMAGE_FRACTION", 0.4)
    for path in sorted((camvid / "train").iterdir())[:2]:
        save_image(path, np.asarray(Image.open(path)) // 5)
    result = cli.run_json("style", "train", "custom", "--labelled", camvid, "--conditions", "daylight", *QUICK_TRAINING)
    assert result["conditions"] == pytest.approx({"day": 2 / 3, "night": 1 / 3})
    assert list(result["kid"]) == ["1"]


@pytest.mark.parametrize(("labelled_count", "min_accuracy"), [(0, 0.65), (2, 0.78)])
def test_real_images_are_pseudo_labelled_from_few_or_no_labels(
    cli, real_data, tmp_path, monkeypatch, labelled_count, min_accuracy
):
    monkeypatch.setattr(TEACHER_LAYOUT_COUNT, 12)
    monkeypatch.setattr(TEACHER_WIDTH, 280)
    dataset = open_dataset(str(real_data / "camvid"), "train").select_subset(range(100, 367, 50))
    files_by_directory = {
        "all": [pair.image for pair in dataset.pairs],
        "few/train": [pair.image for pair in dataset.pairs[:labelled_count]],
        "few/trainannot": [pair.mask for pair in dataset.pairs[:labelled_count]],
    }
    for directory, files in files_by_directory.items():
        (tmp_path / directory).mkdir(parents=True)
        for file in files:
            shutil.copy(file, tmp_path / directory)
    inputs = ("--labelled", tmp_path / "few") if labelled_count else ("--labels", "camvid11")
    result = cli.run_json("style", "train", "custom", "--unlabelled", tmp_path / "all", *inputs, *QUICK_TRAINING)
    assert (result["photos"], result["pseudo_labelled"]) == (6, 6 - labelled_count)
    cli.run_json("style", "export", "custom", "--with-exemplars", "--out", tmp_path / "style")
    style = Style.load(tmp_path / "style")
    masks = [np.asarray(Image.open(pair.mask).resize((256, 192), Image.Resampling.NEAREST)) for pair in dataset.pairs]
    accuracy = np.mean([style.exemplars.read_mask(index) == masks[index] for index in range(labelled_count, 6)])
    assert accuracy > min_accuracy
    assert style.image_hashes == scan_dataset(dataset).image_hashes


def test_cut_training_uses_only_the_color_channels(cli, camvid, tmp_path):
    cli.run_json("capture", "streets", "--collection", "town", "--count", 2, "--size", "128x64")
    options = "--unlabelled", camvid, "--layouts", "town", "--method", "paper"
    cli.run_json("style", "train", "cut", *options, "--steps", 1, "--width", 256)
    cli.run_json("style", "export", "cut", "--out", tmp_path / "style")
    assert Style.load(tmp_path / "style").generator_weights["down.0.weight"].any(axis=(0, 2, 3)).sum() == 3
    command = "generate", "town", "--style", "cut", "--size", "128x64", "--out", tmp_path / "batch"
    assert "has no consistency filter" in cli.expect_input_error(*command, "--check")
    assert cli.run_json(*command)["batch"]["labels"]["name"] == "cityscapes19"
