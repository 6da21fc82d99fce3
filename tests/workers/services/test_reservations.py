"""`unused` holds between jobs that overlap in time."""

import numpy as np
import pytest

from scenemill.config.recipe import Recipe
from tests.queue_helpers import make_runner, run_queued_job
from tests.toy_pipeline import make_toy_recipe, read_graph_ids
from workers.jobs.batch.handlers import BatchHandlers
from workers.jobs.local_executor import run_job
from workers.jobs.sample import sampler
from workers.services.access import open_store
from workers.store.tasks import claim_task

pytestmark = pytest.mark.usefixtures("toy_scorer")


def count_distinct_graphs(client, *jobs):
    return len(set().union(*(read_graph_ids(open_store(), client.wait(job["id"])["batch"]) for job in jobs)))


def run_tasks(*actions):
    runner = make_runner()
    for action in actions:
        claim = claim_task(runner.store, runner.queues)
        assert claim.task.action == action
        runner.run_task(claim)


def test_jobs_that_sample_simultaneously_share_no_graph(database, client, monkeypatch):
    load_digests = sampler.load_used_graph_digests
    stale_reads = [np.empty(0, int)] * 2  # Each job's first attempt reads before the other has reserved.
    monkeypatch.setattr(
        sampler, "load_used_graph_digests", lambda store: stale_reads.pop() if stale_reads else load_digests(store)
    )
    with monkeypatch.context() as patch:
        patch.setattr(sampler, "load_used_graph_digests", load_digests)
        jobs = [client.submit(make_toy_recipe(4, unused=True)) for _ in range(2)]
    make_runner().drain_queues()
    assert count_distinct_graphs(client, *jobs) == 8


def test_cancelled_job_releases_its_graphs_and_samples_again_when_retried(client):
    recipe = make_toy_recipe(4, unused=True)
    cancelled_job = client.submit(recipe)
    run_tasks("check", "sample", "plan")
    client.cancel_job(cancelled_job["id"])
    other_job = run_queued_job(client, make_toy_recipe(5, unused=True))
    client.retry_job(cancelled_job["id"])
    make_runner().drain_queues()
    assert other_job["state"] == "succeeded"
    assert "3 are unused" in client.get_job(cancelled_job["id"])["error"]


def test_graphs_stay_used_after_their_job_and_batch_are_deleted(client):
    job = run_queued_job(client, make_toy_recipe(5))
    client.delete_job(job["id"])
    client.delete_batch(job["batch"])
    assert run_job(make_toy_recipe(None, unused=True), device="cpu").batch.count == 3


def test_interrupted_local_run_releases_its_graphs(monkeypatch):
    def interrupt(handlers, task):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BatchHandlers, "generate_shard", interrupt)
        run_job(make_toy_recipe(8, unused=True), device="cpu")
    assert run_job(make_toy_recipe(8, unused=True, seed=1), device="cpu").batch.count == 8


def test_saved_unused_selection_reserves_its_graphs_until_it_is_deleted(database, cli, monkeypatch):
    (collection,) = Recipe.parse(make_toy_recipe(None), "recipe").collections
    cli.run_json("sample", collection, "--count", 3, "--save", "plain")
    cli.run_json("sample", collection, "--count", 4, "--unused", "--save", "first")
    load_digests = sampler.load_used_graph_digests
    stale_reads = [np.empty(0, int)]  # The first attempt reads before `first` has reserved.
    monkeypatch.setattr(
        sampler, "load_used_graph_digests", lambda store: stale_reads.pop() if stale_reads else load_digests(store)
    )
    cli.run_json("sample", collection, "--count", 4, "--unused", "--save", "second")
    assert "0 are unused" in cli.expect_input_error("sample", collection, "--count", 1, "--unused")
    cli.run_json("selections", "delete", "first")
    assert run_job(make_toy_recipe(None, unused=True), device="cpu").batch.count == 4
