import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torchvision

from downstream.gate import evaluate_gate
from scenemill.config.jobs import ScheduleConfig, dump_explicit_fields
from scenemill.config.recipe import Recipe
from scenemill.config.scoring import GateConfig
from scenemill.errors import Conflict
from tests.fakes import write_pairs
from tests.queue_helpers import QUICK_SCORE, TINY_GENERATION, add_test_graphs, make_recipe, make_runner, run_queued_job
from workers.services.access import open_store
from workers.services.scheduler import free_disk_space, start_due_schedules

SECONDS_PER_DAY = 86400


def put_nightly_schedule(client, recipe, **overrides):
    client.call("PUT", "schedules", "nightly", body={"cron": "0 2 * * *", "recipe": recipe, **overrides})


def run_nightly_schedule(client):
    job = client.call("POST", "schedules", "nightly", "runs")
    make_runner().drain_queues()
    free_disk_space(open_store())
    return client.wait(job["id"])


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2027-03-27T00:00", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),  # 02:30 is skipped on the 28th.
        ("2027-10-30T00:00", ["10-30 00:30", "10-31 00:30", "11-01 01:30"]),  # 02:30 occurs twice on the 31st.
    ],
)
def test_nightly_schedule_is_due_once_across_daylight_saving_transitions(start, expected):
    config = ScheduleConfig(cron="30 2 * * *", timezone="europe/berlin", recipe={"capture": {}})
    timestamps = [datetime.fromisoformat(start).replace(tzinfo=UTC).timestamp()]
    for _ in expected:
        timestamps.append(config.get_next_run_time(timestamps[-1]))
    assert [f"{datetime.fromtimestamp(timestamp, UTC):%m-%d %H:%M}" for timestamp in timestamps[1:]] == expected


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--cron", "nightly"], "five fields"),
        (["--cron", "0 2 30 2 *"], "0 2 30 2"),
        (["--cron", "0 2 * * *", "--timezone", "Europe/Berln"], "Europe/Berlin"),
    ],
)
def test_invalid_schedules_are_rejected(cli, options, expected_text):
    assert expected_text in cli.expect_input_error("schedules", "add", "nightly", "examples/demo.yaml", *options)


def test_missed_runs_coalesce_and_never_overlap_with_concurrent_schedulers(database, client):
    put_nightly_schedule(client, {"capture": {}})
    stores = [open_store() for _ in range(4)]
    now = time.time()

    def run_schedulers(day_offset):
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda store: start_due_schedules(store, now + day_offset * SECONDS_PER_DAY), stores))
        return list(client.items("jobs", schedule="nightly"))

    assert run_schedulers(-1) == []
    (first_job,) = run_schedulers(5)
    assert run_schedulers(9) == [first_job]
    client.call("POST", "jobs", first_job["id"], "cancel")
    second_job, _ = run_schedulers(9)
    with pytest.raises(Conflict, match="same schedule"):
        client.call("POST", "jobs", first_job["id"], "retry")
    client.call("POST", "jobs", second_job["id"], "cancel")
    assert len(run_schedulers(9)) == 2
    assert first_job["seed"] != second_job["seed"]
    assert client.call("GET", "jobs", first_job["id"])["request"]["score"] == {}


def test_paused_schedule_starts_no_run(cli, client):
    put_nightly_schedule(client, {"capture": {}})
    for command, expected_job_count in (("pause", 0), ("resume", 1)):
        cli.run_json("schedules", command, "nightly")
        start_due_schedules(open_store(), time.time() + 2 * SECONDS_PER_DAY)
        assert len(cli.run_json("jobs", "list")["jobs"]) == expected_job_count


def test_retention_deletes_batches_and_their_graphs_unless_pinned_or_in_use(database, cli, client, camvid, home):
    cli.run_json("datasets", "add", "real", camvid)
    recipe = {"capture": {"source": "real", "count": 2}, "generate": TINY_GENERATION, "score": False}
    put_nightly_schedule(client, recipe, keep=1)
    pinned_batch_id = run_nightly_schedule(client)["batch"]
    cli.run_json("batches", "pin", pinned_batch_id)
    exported_batch_id = run_nightly_schedule(client)["batch"]
    export_job = client.submit({"kind": "export", "batch": exported_batch_id})
    client.call("POST", "schedules", "nightly", "runs")
    with open_store().begin_write() as session:
        session.connection().exec_driver_sql("UPDATE tasks SET wait_until = 1e12 WHERE action = 'export'")
    make_runner().drain_queues()
    free_disk_space(open_store())

    def get_stored_batch_ids():
        batch_ids = {batch["id"] for batch in client.items("batches")}
        assert batch_ids == {directory.name for directory in home.glob("files/*/batches/*")}
        return batch_ids

    assert len(get_stored_batch_ids()) == 3
    assert "is pinned" in cli.expect_input_error("batches", "delete", pinned_batch_id)
    assert export_job["id"] in cli.expect_input_error("batches", "delete", exported_batch_id)
    assert "schedule 'nightly' needs dataset real" in cli.expect_input_error("datasets", "remove", "real")
    client.call("POST", "jobs", export_job["id"], "cancel")
    last_batch_id = run_nightly_schedule(client)["batch"]
    assert get_stored_batch_ids() == {pinned_batch_id, last_batch_id}
    cli.run_json("schedules", "delete", "nightly")
    cli.run_json("batches", "pin", pinned_batch_id, "--off")
    for batch_id in (pinned_batch_id, last_batch_id):
        assert list(client.items("collections"))
        cli.run_json("batches", "delete", batch_id)
    assert not get_stored_batch_ids()
    assert not list(client.items("collections"))


def test_collection_can_be_deleted_only_when_no_batch_uses_its_graphs(cli, client):
    add_test_graphs()
    batch_id = run_queued_job(client, make_recipe())["batch"]
    assert batch_id in cli.expect_input_error("graphs", "delete", "town")
    cli.run_json("batches", "delete", batch_id)
    assert run_queued_job(client, make_recipe())["batch"] == batch_id
    cli.run_json("batches", "delete", batch_id)
    cli.run_json("graphs", "delete", "town")
    assert "no collection" in cli.expect_input_error("graphs", "stats", "town")


def test_nightly_example_applies_its_gate_uses_accepted_baselines_and_can_be_pulled(cli, client, camvid, tmp_path):
    write_pairs(camvid / "test", camvid / "testannot", 3, 7, [0, 1, 3, 5, 8])
    cli.run_json("datasets", "add", "camvid", camvid)
    add_test_graphs()
    example = dump_explicit_fields(Recipe.from_yaml("examples/nightly.yaml"))
    recipe = example | make_recipe(2, capture=None, score=example["score"] | QUICK_SCORE | {"repeats": 1})
    put_nightly_schedule(client, recipe | {"gate": {"least_gain": -100, "classes": "focus"}}, keep=1)
    first_job = run_nightly_schedule(client)
    assert (first_job["accepted"], first_job["result"]["focus"]) == (True, [])
    put_nightly_schedule(client, recipe | {"gate": {"least_gain": 100, "classes": "focus"}}, keep=1)
    second_job = run_nightly_schedule(client)

    ious = first_job["result"]["score"]["arms"]["real+generated"]["iou"]
    expected_focus = sorted((name for name in ious if ious[name] is not None), key=ious.get)[:3]
    score = second_job["result"]["score"]
    assert second_job["result"]["focus"] == expected_focus
    assert not second_job["accepted"]
    assert [batch["id"] for batch in score["on_top_of"]] == [first_job["batch"]]
    assert score["also"]["val"]["count"] == 3
    assert score["focus_gain"]["mean"] == pytest.approx(
        sum(score["class_gains"][name]["mean"] for name in score["focus"]) / 3
    )

    root = tmp_path / "training"
    command = ("batches", "pull", "--schedule", "nightly", "--into", root, "--passed")
    assert cli.run_json(*command)["added"] == [first_job["batch"]]
    assert cli.run_json(*command)["added"] == []
    assert len(torchvision.datasets.Cityscapes(root, target_type="semantic")) == 2
    assert json.loads((root / "scenemill" / first_job["batch"] / "manifest.json").read_text())["count"] == 2


def test_interrupted_pull_exposes_no_image_without_its_mask_and_resumes(cli, client, tmp_path, monkeypatch):
    add_test_graphs()
    batch_ids = [run_queued_job(client, make_recipe(seed=seed))["batch"] for seed in (1, 2)]
    existing_directory = tmp_path / "leftImg8bit/train/aachen"
    existing_directory.mkdir(parents=True)
    command = ("batches", "pull", *batch_ids, "--into", tmp_path)
    for max_move_count in range(6):
        remaining_moves = iter(range(max_move_count))

        def move_or_fail(source, target, remaining_moves=remaining_moves):
            if next(remaining_moves, None) is None:
                raise OSError("interrupted")
            Path(source).rename(target)

        with monkeypatch.context() as patch:
            patch.setattr("shutil.move", move_or_fail)
            cli(*command)
        for image_directory in set(tmp_path.glob("leftImg8bit/train/*")) - {existing_directory}:
            annotation_files = list(tmp_path.glob(f"gtFine/train/{image_directory.name}/*"))
            assert len(list(image_directory.iterdir())) * 4 == len(annotation_files) == 16
    assert cli.run_json(*command)["already"] == batch_ids
    assert existing_directory.exists()


@pytest.mark.parametrize(
    ("gate", "mean_gain", "verdict", "expected_accepted"),
    [
        (None, -0.4, "no clear gain", True),
        (None, -3, "loss", False),
        (GateConfig(min_gain=0.5), 0.4, "gain", False),
        (GateConfig(min_gain=0.5), 0.6, "no clear gain", True),
        (GateConfig(min_gain=0.5, require_significance=True), 0.6, "no clear gain", False),
        (GateConfig(classes="focus"), 5, "gain", False),
    ],
)
def test_gate_decisions(gate, mean_gain, verdict, expected_accepted):
    gain = {"mean": mean_gain, "interval": None, "spread": None, "verdict": verdict}
    assert evaluate_gate(gate, {"gain": gain, "focus": ["bus"], "focus_gain": None}).accepted is expected_accepted


def test_focus_gate_rejects_a_score_without_focus_classes():
    decision = evaluate_gate(GateConfig(classes="focus"), {"gain": {"mean": 5}, "focus": [], "focus_gain": None})
    assert decision.model_dump() == {"accepted": False, "reason": "the validation photos show no focus class"}
