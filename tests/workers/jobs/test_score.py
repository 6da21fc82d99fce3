import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from PIL import Image

from downstream.arms import ArmTrainer
from downstream.gate import evaluate_gate
from downstream.scoring import score_batches
from scenemill.batches.exports import open_batch
from scenemill.config.scoring import GateConfig, ScoreConfig
from scenemill.datasets import open_dataset, scan_dataset
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.training.device import select_device
from tests.downstream.score_options import SMALL_SCORE_OPTIONS
from tests.fakes import write_pairs, write_street_dataset
from tests.queue_helpers import QUICK_SCORE, add_test_graphs, make_recipe, run_queued_job
from workers.store import models
from workers.store.settings import Settings
from workers.store.store import Store

CAMVID_VOID_ID = 11


def test_three_arms_are_reported_and_cached(cli, batch, camvid, tmp_path, monkeypatch):
    options = *SMALL_SCORE_OPTIONS, "--set=steps=40", "--set=learning_rate=0.03"
    command = "score", batch, "--val", camvid, "--train", camvid, *options
    report = cli.run_json(*command, "--out", tmp_path / "first")
    arms = report["arms"]
    # The fixture's images are flat colours, which are easy to learn from real data and unlike generated streets.
    assert arms["real"]["miou"] > arms["generated"]["miou"] + 15
    assert report["gain"]["mean"] == pytest.approx(arms["real+generated"]["miou"] - arms["real"]["miou"])
    assert report["headline"].startswith("No clear gain")
    assert report["kind"] == "real"
    convergence = report["convergence"]
    assert convergence["halfway_miou"] + convergence["improvement"] == pytest.approx(arms["real"]["miou"])
    assert convergence["converged"] == (convergence["improvement"] <= 1) != ("not converged" in report["headline"])
    assert report["copied"] == 0
    assert [arm["iou"]["pedestrian"] for arm in arms.values()] == [None] * 3
    masks = [np.asarray(Image.open(path)) for path in (camvid / "valannot").iterdir()]
    assert np.sum(arms["real"]["confusion"]) == sum((mask_HW != CAMVID_VOID_ID).sum() for mask_HW in masks)

    monkeypatch.setattr("downstream.arms.run_training", None)
    cli.run_json(*command, "--out", tmp_path / "second")
    assert (tmp_path / "first/report.json").read_text() == (tmp_path / "second/report.json").read_text()


def test_recipe_without_real_images_reports_self_check(cli, tmp_path):
    score = {"preset": "paper", "steps": 1, "width": 64, "crop": "64x32", "minibatch": 2}
    recipe = {"capture": {"count": 3}, "generate": {"size": "64x32"}, "score": score}
    (tmp_path / "job.yaml").write_text(json.dumps(recipe))
    result = cli.run_json("run", tmp_path / "job.yaml", "--out", tmp_path / "out")
    assert result["score"]["kind"] == "self-check"
    assert result["score"]["gain"] is None
    assert not any(image["name"].startswith(result["batch"]["id"]) for image in result["score"]["worst"])
    assert "not a real-world score" in (tmp_path / "out/report.html").read_text()
    with Store(Settings()).begin_read() as session:
        query = sa.select(models.StyleRow.card).join(models.BatchRow).join(models.ScoredBatchRow).join(models.ScoreRow)
        assert session.scalars(query).one()["name"] == "camvid"


def test_report_page_escapes_file_names(cli, batch, camvid, tmp_path, browser):
    html_name = "<img src=x onerror=document.title=1>"
    for directory in (camvid / "val", camvid / "valannot"):
        min(directory.iterdir()).rename(directory / f"{html_name}.png")
    options = *SMALL_SCORE_OPTIONS, "--set=steps=1", "--repeats", 2, "--out", tmp_path / "out"
    report = cli.run_json("score", batch, "--val", camvid, "--train", camvid, *options)
    assert report["gain"]["interval"][0] < report["gain"]["mean"] < report["gain"]["interval"][1]
    page = browser.new_page()
    page.goto((tmp_path / "out/report.html").as_uri())
    html = page.content()
    assert report["headline"] in html
    assert "&lt;img src=x onerror=document.title=1&gt;: " in html
    assert html.count(' src="') == html.count(' src="data:image/') == 6 * 5


def test_resized_training_image_is_rejected_for_validation(cli, batch, camvid, tmp_path):
    image_path = min((camvid / "train").iterdir())
    mask_path = camvid / "trainannot" / image_path.name
    Image.open(image_path).resize((192, 128)).save(camvid / "val/copy.jpg", quality=90)
    Image.open(mask_path).resize((192, 128), Image.NEAREST).save(camvid / "valannot/copy.png")
    message = cli.expect_input_error("score", batch, "--val", camvid, "--train", camvid, "--out", tmp_path / "out")
    assert "copy (1 of 7 images in total) was already used by the training images" in message


def test_bundled_style_training_images_are_rejected_for_validation(cli, batch, real_data, tmp_path):
    message = cli.expect_input_error("score", batch, "--val", f"{real_data}/camvid@train", "--out", tmp_path / "out")
    assert "367 of 367" in message


def test_generated_images_are_rejected_as_real_data(cli, batch, camvid, tmp_path):
    shutil.copytree(batch, tmp_path / "copy", ignore=shutil.ignore_patterns("*.json*", "*.txt"))
    generated_spec = f"cityscapes:{tmp_path / 'copy'}@train"
    command = "score", batch, "--out", tmp_path / "out"
    assert "must be real images" in cli.expect_input_error(*command, "--val", generated_spec)
    assert "must be real images" in cli.expect_input_error(*command, "--val", camvid, "--train", generated_spec)


@pytest.mark.parametrize(("mask_offset", "expected_reason"), [(0, "6 samples are copies"), (1, "and a clear gain")])
def test_copies_of_real_images_and_shuffled_masks_do_not_pass_a_gate(
    batch, camvid, tmp_path, mask_offset, expected_reason
):
    train = open_dataset(str(camvid), "train")
    pairs = [replace(pair, mask=train.pairs[index - mask_offset].mask) for index, pair in enumerate(train.pairs)]
    # With fewer steps the segmenters learn nothing, and the gain is noise.
    score_config = ScoreConfig.parse(QUICK_SCORE | {"steps": 60, "repeats": 2}, "test")
    config = score_config.resolve_training_config(real_image_count=len(train))
    checkpoint_path = CheckpointPath(tmp_path)
    generated, real = scan_dataset(replace(train, pairs=pairs)), scan_dataset(train)
    trainer = ArmTrainer(
        [generated], real, train.labels, config, 0, select_device("cpu"), checkpoint_path, checkpoint_path, [], "cpu"
    )
    val = scan_dataset(open_dataset(str(camvid), "val"))
    report, _ = score_batches(trainer, val, [open_batch(batch).manifest], "real")
    decision = evaluate_gate(GateConfig(), report.model_dump(mode="json"))
    assert decision.accepted is False
    assert expected_reason in decision.reason


def test_unlabelled_images_add_a_pseudo_labelled_baseline(cli, client, camvid, tmp_path, monkeypatch):
    monkeypatch.setattr("workers.jobs.pseudo_labels.TEACHER_LAYOUT_COUNT", 1)
    monkeypatch.setattr("downstream.teacher._INPUT_WIDTH", 112)
    monkeypatch.setattr("downstream.teacher._STEP_COUNT", 10)
    shutil.copytree(camvid, tmp_path / "pool")
    write_pairs(tmp_path / "pool/train", tmp_path / "pool/trainannot", 3, 7, [0, 1, 3])
    cli.run_json("datasets", "add", "photos", camvid)
    cli.run_json("datasets", "add", "pool", tmp_path / "pool")
    add_test_graphs()
    score = QUICK_SCORE | {"val": "photos", "train": "photos", "unlabelled": "pool"}
    job = run_queued_job(client, make_recipe(score=score))
    report = job["result"]["score"]
    mious = {arm: result["miou"] for arm, result in report["arms"].items()}
    assert list(mious) == ["generated", "real", "real+pseudo", "real+generated"]
    assert mious["real"] != mious["real+pseudo"]
    assert report["gain"]["mean"] == pytest.approx(mious["real+generated"] - max(mious["real"], mious["real+pseudo"]))
    assert report["unlabelled"]["count"] == 3

    command = "score", job["result"]["batch"]["id"], "--val", "photos", "--train", "photos", "--out", tmp_path / "out"
    assert "already used by the unlabelled images" in cli.expect_input_error(*command, "--unlabelled", "photos@val")
    assert "is also in" in cli.expect_input_error(*command, "--unlabelled", "photos@train")


def test_focus_of_a_score_and_weakest_classes_of_a_named_score(cli, batch, camvid, tmp_path):
    def run_score(name, *options):
        settings = (f"--set={key}={value}" for key, value in QUICK_SCORE.items())
        return cli.run_json(
            "score", batch, "--val", camvid, "--train", camvid, *settings, *options, "--out", tmp_path / name
        )

    first = run_score("first", "--focus", "bus,vegetation")
    assert first["focus"] == ["tree", "car"]
    assert first["focus_gain"]["mean"] == pytest.approx(
        np.mean([first["class_gains"][name]["mean"] for name in first["focus"]])
    )

    def list_weakest(report):
        ious = report["arms"]["real+generated"]["iou"]
        return {name for _, name in sorted((iou, name) for name, iou in ious.items() if iou is not None)[:3]}

    assert set(run_score("second", "--focus", "weakest", "--seed", 1)["focus"]) == list_weakest(first)
    add_test_graphs()
    selection = cli.run_json(
        "sample", "town", "--count", 2, "--strategy", "balanced", "--focus", f"weakest:{first['id']}"
    )
    assert set(selection["focus"]) == list_weakest(first)
    assert "there is no score 'abc'" in cli.expect_input_error("sample", "town", "--count", 2, "--focus", "weakest:abc")


def test_added_classes_are_the_default_focus_of_an_augmented_batch(cli, batch, camvid, tmp_path):
    streets = write_street_dataset(tmp_path / "streets", batch)
    cli.run_json(
        "augment", streets, "--add", "person=1", "--count", 1, "--style", "camvid", "--out", tmp_path / "added"
    )
    settings = (f"--set={key}={value}" for key, value in QUICK_SCORE.items())
    report = cli.run_json("score", tmp_path / "added", "--val", camvid, *settings, "--out", tmp_path / "out")
    assert report["focus"] == ["pedestrian"]
