import json
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from downstream.gain import Gain
from downstream.teacher import TeacherModel
from generator.style.style import BUNDLED_DIRECTORY, Style
from scenemill.batches.exports import open_batch
from scenemill.config.recipe import Recipe
from scenemill.core.images import read_image
from scenemill.core.perceptual_hash import read_image_hashes
from scenemill.datasets import open_dataset, scan_dataset
from scenemill.errors import InputError
from tests.fakes import save_image, write_pairs, write_street_dataset
from tests.queue_helpers import QUICK_SCORE, TINY_GENERATION, make_runner
from workers.jobs.improve import remedies
from workers.jobs.improve.partition import list_held_out_indices
from workers.jobs.improve.pipeline import interleave_parts
from workers.jobs.improve.real_samples import create_composites


@pytest.fixture
def quick_teacher(monkeypatch):
    monkeypatch.setattr("workers.jobs.pseudo_labels.TEACHER_LAYOUT_COUNT", 1)
    monkeypatch.setattr("downstream.teacher._INPUT_WIDTH", 112)
    monkeypatch.setattr("downstream.teacher._STEP_COUNT", 10)


def test_a_fifth_is_held_out_in_blocks():
    assert list_held_out_indices(5) == [2]
    assert list_held_out_indices(367) == [*range(72, 108), *range(252, 288)]


@pytest.mark.parametrize(("mean_gains", "expected"), [((1, -1, 0.1), {"a": 1, "c": 0.1}), ((-2, -1, -3), {"b": 1})])
def test_remedies_with_a_positive_gain_are_chosen(mean_gains, expected):
    gains = (Gain(mean=mean, interval=None, run_range=None, verdict="no clear gain") for mean in mean_gains)
    assert remedies.choose_remedies(dict(zip("abc", gains, strict=True))) == expected


@pytest.mark.parametrize(("available_count", "expected"), [(100, {"a": 90, "b": 10}), (30, {"a": 30, "b": 70})])
def test_parts_follow_their_weights_while_their_samples_last(available_count, expected):
    part_names = interleave_parts({"a": available_count, "b": 100}, {"a": 2.25, "b": 0.25})
    assert Counter(islice(part_names, 100)) == expected


def test_a_class_without_objects_does_not_stop_the_others_from_being_inserted():
    def reject_riders(values):
        if "rider" in values["augment"]["add"]:
            raise InputError("no rider")

    def build_recipes(*focus):
        recipe = Recipe.parse({"kind": "improve", "improve": {"dataset": "real"}, "focus": list(focus)}, "test")
        card = Style.load(BUNDLED_DIRECTORY / "camvid").card
        return remedies.build_remedy_recipes(recipe, card.labels, card, reject_riders)

    assert build_recipes("bicyclist", "pedestrian", "fence")[0]["objects"]["augment"]["add"] == {"person": 1}
    assert build_recipes("bicyclist", "fence")[1]["objects"] == "no rider"


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"kind": "batch"}, "belong together"),
        ({"capture": {}}, "chooses its own `capture`"),
        ({"score": {"val": "v", "train": "other"}}, "scored against its own datasets"),
        ({"score": {"preset": "paper"}}, "set `score.steps`"),
        ({"focus": "weakest:abc"}, "without any score's validation images"),
    ],
)
def test_contradictory_recipes_are_rejected(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Recipe.parse({"kind": "improve", "improve": {"dataset": "real"}} | overrides, "test")


def test_all_remedies_are_combined_and_their_trials_omit_the_held_out_images(
    cli, batch, camvid, tmp_path, monkeypatch, quick_teacher
):
    fit_heads, labelled_counts, composite_source_counts = TeacherModel.fit_heads, [], []

    def record_labelled_counts(teacher, synthetic, labelled_sets, *arguments):
        labelled_counts.append(list(map(len, labelled_sets)))
        fit_heads(teacher, synthetic, labelled_sets, *arguments)

    def predict_labelled_counts(teacher, image, predict_masks=TeacherModel.predict_masks):
        return list(map(np.full_like, predict_masks(teacher, image), labelled_counts[-1]))

    def record_composite_sources(trainer, *arguments):
        composite_source_counts.append(len(trainer.real.images))
        return create_composites(trainer, *arguments)

    monkeypatch.setattr("workers.jobs.improve.handlers.create_composites", record_composite_sources)
    monkeypatch.setattr(TeacherModel, "fit_heads", record_labelled_counts)
    monkeypatch.setattr(TeacherModel, "predict_masks", predict_labelled_counts)
    monkeypatch.setattr(remedies, "choose_remedies", lambda gains: dict.fromkeys(gains, 1))  # These gains are noise.
    streets = write_street_dataset(tmp_path / "streets", batch)
    write_pairs(tmp_path / "pool", tmp_path / "unused", 2, 7, [0, 1, 3])
    shutil.copytree(streets / "images", tmp_path / "pool", dirs_exist_ok=True)
    shutil.copy(min((streets / "masks").iterdir()), streets / "masks/unpaired.png")
    settings = [f"--set={key}={value}" for key, value in QUICK_SCORE.items()]
    command = "improve", streets, "--unlabelled", tmp_path / "pool", "--style", "camvid", "--focus", "person", *settings

    result = cli.run_json(*command, "--count", 4, "--format", "shards", "--val", camvid, "--out", tmp_path / "out")
    assert result["batch"]["parts"] == {"pseudo-labels": 1, "objects": 1, "scenes": 1, "composites": 1}
    assert composite_source_counts == [4, 5, 5]  # The trial, the batch, and its gain on --val.
    assert (result["diagnosis"]["trained_on"], result["diagnosis"]["held_out"]) == (4, 1)
    assert (
        [weak_class["name"] for weak_class in result["diagnosis"]["weak"]] == result["score"]["focus"] == ["pedestrian"]
    )
    mious = {arm: values["miou"] for arm, values in result["score"]["arms"].items()}
    val_gains = {name: remedy["val_gain"]["mean"] for name, remedy in result["remedies"].items() if remedy["count"]}
    assert val_gains["pseudo-labels"] == pytest.approx(mious["real+pseudo"] - mious["real"])
    assert len(set(val_gains.values())) > 1
    assert result["score"]["train"]["count"] == 5
    assert labelled_counts == [[5, 4]]  # One pass of the teacher serves the trials, the batch and the score.
    assert result["defects"] == {"folder:streets": {"skipped": 1, "stray_masks": 0}}
    assert json.loads((tmp_path / "out/result.json").read_text())["remedies"] == result["remedies"]
    images = open_batch(tmp_path / "out").images
    assert all(np.any(images.read_sample(index)[1] < 11) for index in range(4))
    records = list(images.iter_records())
    (pseudo_index,) = (record.index for record in records if record.backend == "teacher")
    assert np.all(images.read_sample(pseudo_index)[1] == 5)  # The teacher had all 5 labels.
    held_out_hash = scan_dataset(open_dataset(str(streets), "train")).image_hashes[2]
    assert all(held_out_hash not in record.training_image_hashes for record in records if record.backend != "composite")
    assert held_out_hash in read_image_hashes(tmp_path / "out/seen.txt")  # The teacher has learnt from it.

    exit_code, output, errors = cli(*command, "--count", 4, "--out", tmp_path / "unscored")
    assert exit_code == 0, errors
    assert f"Batch {result['batch']['id']}" in output
    assert "Collect and label real photos of: pedestrian" in output


def test_few_labels_give_pseudo_labels_without_trials_or_a_style(cli, camvid, tmp_path, monkeypatch, quick_teacher):
    monkeypatch.delattr("workers.jobs.improve.handlers.train_style")
    write_pairs(tmp_path / "pool", tmp_path / "unused", 3, 7, [0, 1, 3])
    settings = [f"--set={key}={value}" for key, value in QUICK_SCORE.items()]
    command = "improve", camvid, "--unlabelled", tmp_path / "pool", "--count", 2, "--format", "shards", *settings

    exit_code, output, errors = cli(*command, "--out", tmp_path / "unscored")
    assert exit_code == 0, errors
    assert "not measured without --val" in output
    assert "No remedy helped" not in output

    result = cli.run_json(*command, "--val", camvid, "--out", tmp_path / "out")
    assert result["batch"]["parts"] == {"pseudo-labels": 2}
    first_name, _, last_name = sorted(path.stem for path in (tmp_path / "pool").iterdir())
    source_names = [record.source.name for record in open_batch(tmp_path / "out").images.iter_records()]
    assert source_names == [first_name, last_name]
    assert result["batch"]["style"]["name"] == "none"
    assert "BDD100K" not in result["batch"]["style"]["licence"]
    assert "too few" in result["remedies"]["scenes"]["skipped"]
    mious = {arm: values["miou"] for arm, values in result["score"]["arms"].items()}
    assert result["remedies"]["pseudo-labels"]["val_gain"]["mean"] == pytest.approx(
        mious["real+pseudo"] - mious["real"]
    )
    training_hashes = scan_dataset(open_dataset(str(camvid), "train")).image_hashes
    assert len(set(read_image_hashes(tmp_path / "out/seen.txt")) - set(training_hashes)) == 2


def test_queued_composites_have_the_datasets_labels_and_licence(cli, client, batch, tmp_path, monkeypatch):
    monkeypatch.setattr(remedies, "choose_remedies", lambda gains: {remedies.COMPOSITES: 1})
    streets = write_street_dataset(tmp_path / "streets", batch)
    cli.run_json("datasets", "add", "photos", streets)
    recipe = {
        "kind": "improve",
        "improve": {"dataset": "photos", "count": 5},
        "focus": ["pole"],
        "generate": TINY_GENERATION | {"style": "camvid"},
        "score": QUICK_SCORE | {"preset": "paper"},
    }
    job_id = client.submit(recipe)["id"]
    make_runner().drain_queues()
    job = client.call("GET", "jobs", job_id)
    assert (job["state"], job["error"]) == ("succeeded", None)
    result = job["result"]
    client.download(result["batch"]["id"], tmp_path / "out", format="shards")
    assert result["batch"]["parts"] == {"composites": 5}
    assert result["batch"]["style"]["name"] == "none"
    assert "CamVid" not in result["batch"]["style"]["licence"]
    real = scan_dataset(open_dataset(str(streets), "train"))
    composites = scan_dataset(open_batch(tmp_path / "out").images)
    person_index = real.images.labels.get_class_index("person")
    assert composites.pixels_NC[:, person_index].sum() > real.pixels_NC[:, person_index].sum()
    assert set(read_image_hashes(tmp_path / "out/seen.txt")) == set(real.image_hashes)


@pytest.mark.parametrize("has_trials", [False, True])
def test_a_weak_class_that_cannot_be_generated_is_diagnosed(cli, tmp_path, quick_teacher, has_trials):
    write_pairs(tmp_path / "real/images", tmp_path / "real/masks", 5, 0, [0, 1, 2])
    (tmp_path / "real/labels.yaml").write_text("name: works\nclasses: [sky, road, cone]\n")
    write_pairs(tmp_path / "pool", tmp_path / "unused", 2, 7, [0, 1, 2])
    options = ("--style-steps", 1) if has_trials else ("--unlabelled", tmp_path / "pool")
    settings = [f"--set={key}={value}" for key, value in QUICK_SCORE.items()]
    result = cli.run_json("improve", tmp_path / "real", *options, *settings, "--count", 2, "--out", tmp_path / "out")
    assert {weak_class["name"] for weak_class in result["diagnosis"]["weak"]} == {"sky", "road", "cone"}
    assert "cone" in result["advice"]


def test_a_schedule_trains_a_style_on_the_training_part_and_pulls_only_the_combined_batch(
    cli, client, camvid, tmp_path
):
    night_path = min((camvid / "train").iterdir())
    save_image(night_path, read_image(night_path) // 4)
    cli.run_json("datasets", "add", "photos", camvid)
    recipe = {
        "kind": "improve",
        "improve": {"dataset": "photos", "count": 2, "style_steps": 1},
        "generate": TINY_GENERATION,
        "score": QUICK_SCORE | {"val": "photos@val"},
        "gate": {"least_gain": -100},
    }
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    cli.run_json("schedules", "add", "weekly", tmp_path / "recipe.json", "--cron", "0 2 * * 0")
    job_id = cli.run_json("schedules", "run", "weekly")["id"]
    make_runner().drain_queues()
    job = client.call("GET", "jobs", job_id)
    assert (job["state"], job["error"]) == ("succeeded", None)
    result = job["result"]
    assert result["accepted"] is True
    assert len(result["diagnosis"]["weak"]) == 3
    assert result["remedies"]["pseudo-labels"]["skipped"] == "no unlabelled images were given"
    assert result["remedies"]["conditions"]["skipped"] is None
    assert result["batch"]["style"]["name"].startswith("improve-")
    assert [entry["id"] for entry in client.items("batches")] == [result["batch"]["id"]]
    assert len(read_image_hashes(client.download(result["batch"]["id"], tmp_path / "batch") / "seen.txt")) == 5
