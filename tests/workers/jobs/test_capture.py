"""Splitting a queued capture across workers."""

import pytest

from tests.queue_helpers import TINY_GENERATION, make_runner, run_queued_job
from workers.jobs.local_executor import run_job
from workers.store.tasks import claim_task


@pytest.fixture(autouse=True)
def small_parts(monkeypatch, caplog):
    caplog.set_level("INFO", "scenemill")
    monkeypatch.setattr("workers.jobs.capture.parts.FRAMES_PER_PART", 2)


def make_capture_job(collection, count):
    return {"kind": "capture", "capture": {"count": count, "size": "64x32"}, "collection": collection}


def test_parts_run_concurrently_and_give_the_graphs_of_a_local_run(cli, client, read_stored_graphs):
    run_job(make_capture_job("local", 7))
    run_job(make_capture_job("split", 1))
    job = client.submit(make_capture_job("split", 7))
    runner = make_runner()
    runner.run_task(claim_task(runner.store, runner.queues))
    claims = list(iter(lambda: claim_task(runner.store, runner.queues), None))
    assert [claim.task.name for claim in claims] == [f"capture part {part}" for part in ("1 2", "2 4", "4 6", "6 7")]
    for claim in reversed(claims):
        runner.run_task(claim)
    runner.drain_queues()
    result = client.wait(job["id"])["result"]
    assert (result["added"], result["captured"]) == (6, 7)
    assert client.get_job_log(job["id"])["items"][-1]["text"] == "Captured 6 frames in 4 parts"
    assert read_stored_graphs("split") == read_stored_graphs("local")
    assert cli.run_json("graphs", "stats", "split")["classes"] == cli.run_json("graphs", "stats", "local")["classes"]


def test_recipe_splits_its_capture(client):
    job = run_queued_job(client, {"capture": {"count": 4}, "generate": TINY_GENERATION})
    assert job["result"]["batch"]["count"] == 4
    assert "Captured 4 frames in 2 parts" in [line["text"] for line in client.get_job_log(job["id"])["items"]]
