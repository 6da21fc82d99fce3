"""A batch's verdict and schedule do not depend on which jobs exist."""

import pytest

from tests.queue_helpers import make_runner, run_queued_job
from tests.toy_pipeline import TOY_SCORE, make_toy_recipe
from workers.jobs.local_executor import run_job
from workers.services.access import open_store
from workers.services.batches import find_removed_batches
from workers.services.scheduler import free_disk_space
from workers.store.tasks import claim_task

pytestmark = pytest.mark.usefixtures("toy_scorer")


def put_schedule(client, score=TOY_SCORE, **settings):
    client.put_schedule("nightly", {"cron": "0 2 * * *", "recipe": make_toy_recipe(score=score), **settings})


def run_schedule(client):
    job_id = client.run_schedule("nightly")["id"]
    make_runner().drain_queues()
    free_disk_space(open_store())
    return client.wait(job_id)


def test_only_a_gate_overturns_a_rejection(cli, client, tmp_path):
    batch_id = run_queued_job(client, make_toy_recipe())["batch"]
    steps = [
        ({"score": TOY_SCORE, "gate": {"least_gain": 5}}, False),
        ({}, False),
        ({"score": TOY_SCORE}, False),
        ({"score": TOY_SCORE, "gate": {"least_gain": 0.5}}, True),
    ]
    for sections, expected in steps:
        job = run_queued_job(client, make_toy_recipe(**sections))
        assert (job["batch"], job["accepted"]) == (batch_id, expected if sections else None)
        client.delete_job(job["id"])
        assert client.get_batch(batch_id)["accepted"] is expected
        pulled = cli.run_json("batches", "pull", "--passed", "--into", tmp_path / "root")
        assert pulled["added"] == ([batch_id] if expected else [])


def test_local_run_records_its_verdict(client):
    result = run_job(make_toy_recipe(score=TOY_SCORE, gate={"least_gain": 5}), device="cpu")
    batch = client.get_batch(result.batch.id)
    assert (result.accepted, batch["verdict"], batch["reason"]) == (False, "rejected", result.reason)


@pytest.mark.parametrize("score", [False, {"val": "real"}, {}], ids=["unscored", "no baseline", "self-check"])
def test_batch_without_a_measured_gain_is_not_evaluated(cli, client, score):
    recipe = make_toy_recipe(score=score)
    job = run_queued_job(client, recipe)
    assert (job["accepted"], job["result"]["accepted"], job["verdict"]) == (None, None, "not evaluated")
    assert client.get_batch(job["batch"])["accepted"] is None
    assert list(client.list_batches(accepted=True)) == list(client.list_batches(accepted=False)) == []
    assert "is not evaluated" in cli("jobs", "show", job["id"])[1]
    assert "not evaluated" in cli("batches", "list")[1]
    assert run_job(recipe, device="cpu").to_json()["accepted"] is None


def test_schedule_pull_names_rejected_and_unfinished_batches(cli, client, toy_scorer, tmp_path):
    put_schedule(client, score=False)
    unscored_id = run_schedule(client)["batch"]
    put_schedule(client)
    accepted_id = run_schedule(client)["batch"]
    toy_scorer.gain = -3
    rejected_id = run_schedule(client)["batch"]
    client.run_schedule("nightly")
    runner = make_runner()
    while (claim := claim_task(runner.store, runner.queues)).task.action != "report":
        runner.run_task(claim)
    unfinished_id = next(client.list_batches())["id"]

    command = ("batches", "pull", "--schedule", "nightly", "--into", tmp_path / "root")
    assert cli.run_json(*command, "--passed")["added"] == [accepted_id]
    result = cli.run_json(*command)
    assert (result["added"], result["already"]) == ([unscored_id], [accepted_id])
    assert [batch["id"] for batch in result["left_out"]] == [rejected_id, unfinished_id]
    assert f"Left out batch {rejected_id}, which is rejected: -3.00" in cli(*command)[1]


def test_deleted_run_keeps_its_batch_in_the_schedule(client, toy_scorer):
    put_schedule(client, score=False)
    unscored_job = run_schedule(client)
    put_schedule(client, TOY_SCORE | {"on_accepted": True})
    accepted_job = run_schedule(client)
    for job in (unscored_job, accepted_job):
        client.delete_job(job["id"])
    assert [batch["id"] for batch in client.list_batches("nightly", True)] == [accepted_job["batch"]]

    toy_scorer.gain = -3
    put_schedule(client, TOY_SCORE | {"on_accepted": True}, keep=1)
    rejected_job = run_schedule(client)
    assert rejected_job["result"]["score"]["on_top_of"] == [accepted_job["batch"]]
    assert [batch["id"] for batch in client.list_batches()] == [rejected_job["batch"], accepted_job["batch"]]

    run_schedule(client)
    assert client.get_job(rejected_job["id"])["batch_removed"]
    (removed,) = find_removed_batches(open_store(), [rejected_job["batch"], accepted_job["batch"]]).values()
    assert (removed.id, removed.removed_by, removed.verdict) == (rejected_job["batch"], "retention", "rejected")


def test_retention_spares_a_batch_that_a_deleted_job_also_generated(client):
    put_schedule(client, score=False, keep=1)
    run = run_schedule(client)
    job = run_queued_job(client, make_toy_recipe(seed=run["seed"]))
    client.delete_job(job["id"])
    run_schedule(client)
    assert client.get_batch(run["batch"])["schedule"] == "nightly"


def test_replacing_a_schedule_keeps_omitted_settings(cli):
    command = ("schedules", "add", "nightly", "examples/demo.yaml", "--cron")
    cli.run_json(*command, "0 2 * * *", "--keep", 7, "--timezone", "Europe/Berlin")
    cli.run_json("schedules", "pause", "nightly")
    schedule = cli.run_json(*command, "0 3 * * *", "--replace")
    expected = {"cron": "0 3 * * *", "keep": 7, "timezone": "Europe/Berlin", "paused": True, "due_at": None}
    assert {key: schedule[key] for key in expected} == expected
    assert cli.run_json(*command, "0 3 * * *", "--replace", "--keep", "all")["keep"] is None
