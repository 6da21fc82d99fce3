import pytest

from sim_bridge.procedural.source import StreetsSource
from tests.queue_helpers import TINY_GENERATION, fetch_batch_files, make_runner, run_queued_job
from workers.services.local_jobs import run_job
from workers.store.tasks import claim_task

RECIPE = {"capture": {"count": 7}, "generate": TINY_GENERATION}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("workers.jobs.capture.parts.FRAMES_PER_PART", 3)


def claim_tasks(*queues):
    runner = make_runner(queues)
    return {claim.task.name: claim for claim in iter(lambda: claim_task(runner.store, queues), None)}


def run_until_capture(client, recipe=RECIPE):
    job_id = client.submit(recipe)["id"]
    for queue in ("simulator", "cpu", "gpu"):  # The tasks `check`, `sample` and `plan`.
        (claim,) = claim_tasks(queue).values()
        make_runner().run_task(claim)
    return job_id


def run_claims(claims):
    for claim in claims.values():
        make_runner().run_task(claim)
    return list(claims)


def test_shards_start_as_their_graphs_arrive_and_equal_those_of_a_local_run(client, database, tmp_path, monkeypatch):
    job_id = run_until_capture(client)
    parts = claim_tasks("simulator", "gpu")
    assert list(parts) == ["capture part 0 3", "capture part 3 6", "capture part 6 7"]
    first_part, second_part, last_part = parts.values()
    make_runner().run_task(last_part)
    assert not claim_tasks("simulator", "gpu")
    make_runner().run_task(first_part)
    assert run_claims(claim_tasks("simulator", "gpu")) == ["capture 3"]
    assert run_claims(claim_tasks("simulator", "gpu")) == ["paint 0"]  # The second shard also needs frame 3.
    make_runner().run_task(second_part)
    make_runner().drain_queues()
    result = client.wait(job_id)["result"]
    assert (result["batch"]["count"], result["selection"]["pool"], result["batch"]["sources"]) == (7, 7, ["streets"])
    queued_files = fetch_batch_files(client, result["batch"]["id"], tmp_path / "queued")

    monkeypatch.setenv("SCENEMILL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SCENEMILL_DATABASE_URL", raising=False)
    run_job(RECIPE | {"generate": TINY_GENERATION | {"format": "shards"}}, tmp_path / "local", "cpu")
    shards = {path.name: path.read_bytes() for path in (tmp_path / "local").glob("shard-*")}
    assert len(shards) == 8
    assert shards.items() <= queued_files.items()


def test_a_live_source_is_captured_in_steps(client, monkeypatch):
    monkeypatch.setattr(StreetsSource, "exclusive_resource", "a simulator")
    job_id = run_until_capture(client)
    assert run_claims(claim_tasks("simulator", "gpu")) == ["capture 3"]
    assert run_claims(claim_tasks("simulator", "gpu")) == ["capture 6", "paint 0"]
    make_runner().drain_queues()
    assert client.wait(job_id)["result"]["batch"]["count"] == 7


@pytest.mark.parametrize("is_retried", [True, False])
def test_a_cancelled_batch_is_completed_and_its_graphs_count_as_used(client, cli, is_retried):
    job_id = run_until_capture(client)
    claims = claim_tasks("simulator")
    client.call("POST", "jobs", job_id, "cancel")
    run_claims(claims)
    if is_retried:
        client.call("POST", "jobs", job_id, "retry")
    else:
        client.call("DELETE", "jobs", job_id)
        job_id = client.submit(RECIPE)["id"]
    make_runner().drain_queues()
    (collection,) = client.wait(job_id)["result"]["selection"]["collections"]
    assert "0 are unused" in cli.expect_input_error("sample", collection, "--unused", "--count", 1)
    client.call("DELETE", "jobs", job_id)
    assert "has graphs of batch" in cli("graphs", "delete", collection)[2]


@pytest.mark.parametrize("sampling", [{"count": 6}, {"unused": True}, {"require": "car>=0"}])
def test_a_recipe_that_samples_waits_for_the_whole_capture(client, sampling):
    assert "frames" not in run_queued_job(client, RECIPE | {"sample": sampling})["result"]["selection"]
