"""Queued jobs, with the task runner in the test's process."""

import errno
import io
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
import torch
from fsspec.implementations.local import LocalFileSystem

from devtools.carla_standin.control import start_stand_in
from generator import samples
from generator.backends.unet.synthesizer import UNetSynthesizer
from scenemill.errors import Conflict, InputError, JobError, NotFound
from tests.queue_helpers import (
    QUICK_SCORE,
    TINY_GENERATION,
    add_test_graphs,
    fetch_batch_files,
    make_recipe,
    make_runner,
    run_queued_job,
)
from workers.jobs.local_executor import run_job
from workers.jobs.tasks import QUEUES
from workers.model_cache import MODEL_CACHE
from workers.store.models import BatchRow, LayoutModelRow, SelectionRow, TaskRow
from workers.store.tasks import MAX_ATTEMPTS, claim_task, expire_leases


def run_tasks(runner, task_count=1):
    for _ in range(task_count):
        runner.run_task(claim_task(runner.store, runner.queues))


def expire_timeouts(store):
    with store.begin_write() as session:
        session.execute(sa.update(TaskRow).values(wait_until=0))
    expire_leases(store)


def read_log(client, job):
    return "\n".join(line["text"] for line in client.items("jobs", job["id"], "logs"))


def test_queued_job_writes_the_same_files_as_a_local_run(database, client, tmp_path, monkeypatch):
    generation = TINY_GENERATION | {"format": "shards"}
    recipe = {"seed": 3, "capture": {"count": 6}, "sample": {"count": 5}, "generate": generation}
    job = run_queued_job(client, recipe)
    files = fetch_batch_files(client, job["batch"], tmp_path / "queued")
    monkeypatch.setenv("SCENEMILL_TEAM", "other")
    assert run_job(recipe, tmp_path / "run", "cpu").batch.id == job["batch"]
    assert len(files) == 8
    assert files == {name: (tmp_path / "run" / name).read_bytes() for name in files}


def test_jobs_run_on_their_queues_and_use_earlier_results(cli, client, camvid, home, tmp_path):
    cli.run_json("datasets", "add", "images", camvid)
    camvid.rename(tmp_path / "moved")

    def run_on_queues(job, *queues):
        job_id = client.submit(job)["id"]
        assert not make_runner(set(QUEUES) - set(queues)).drain_queues()
        make_runner(queues).drain_queues()
        return client.wait(job_id)["result"]

    capture_job = {"kind": "capture", "capture": {"source": "images"}, "collection": "real"}
    assert run_on_queues(capture_job, "simulator")["added"] == 6
    sample_job = {"kind": "sample", "collections": "real", "count": 3, "target": "images@val", "save": "three"}
    assert run_on_queues(sample_job, "cpu")["count"] == 3
    assert run_on_queues({"kind": "style", "name": "custom", "labelled": "images", "steps": 1}, "gpu")["photos"] == 6
    assert run_on_queues({"kind": "layout", "collections": "real", "name": "custom", "steps": 1}, "gpu")["graphs"] == 6
    generation = TINY_GENERATION | {"style": "custom", "layout": "predicted", "layout_model": "custom"}
    batch = run_on_queues({"selection": "three", "generate": generation}, "cpu", "gpu")["batch"]
    score_config = QUICK_SCORE | {"val": "images", "repeats": 2}
    score = run_on_queues({"kind": "score", "batches": batch["id"], "score": score_config}, "gpu")
    assert len(client.call("GET", "scores", score["id"])["arms"]["generated"]["repeats"]) == 2
    run_on_queues({"kind": "export", "batch": batch["id"]}, "cpu")
    response = client._send_request("GET", ("batches", batch["id"], "exports", "cityscapes"))
    with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
        assert sum(name.endswith("_leftImg8bit.png") for name in archive.getnames()) == 3
    assert score["headline"] in (client.download(batch["id"], tmp_path / "out") / "report.html").read_text()
    assert not [*home.glob("files/*/jobs/*"), *home.glob("work/scratch*")]


def test_queued_style_trains_on_registered_images_and_their_conditions(cli, client, camvid, tmp_path, monkeypatch):
    monkeypatch.setattr("downstream.teacher._INPUT_WIDTH", 56)
    monkeypatch.setattr("downstream.teacher._STEP_COUNT", 10)
    shutil.copytree(camvid / "train", tmp_path / "drive")
    (tmp_path / "drive/conditions.csv").write_text("photo,condition\n*0,dusk\n*,day\n")
    cli.run_json("datasets", "add", "drive", tmp_path / "drive", "--unlabelled")
    cli.run_json("capture", "streets", "--collection", "town", "--count", 2, "--size", "64x32")
    job = {"kind": "style", "name": "custom", "unlabelled": "drive", "layouts": "town", "steps": 1, "width": 256}
    with pytest.raises(InputError, match="can name no file"):
        client.submit(job | {"conditions": str(tmp_path / "drive/conditions.csv")})
    shutil.rmtree(tmp_path / "drive")
    result = run_queued_job(client, job | {"conditions": "csv"})["result"]
    assert result["pseudo_labelled"] == 6
    assert result["conditions"]["dusk"] == pytest.approx(1 / 6)


def test_small_job_does_not_wait_for_a_large_job(client):
    add_test_graphs(20)
    runner = make_runner()
    large_job = client.submit(make_recipe(20))
    run_tasks(runner, 9)
    small_job = client.submit(make_recipe(1))
    while client.call("GET", "jobs", small_job["id"])["state"] != "succeeded":
        run_tasks(runner)
    progress = client.call("GET", "jobs", large_job["id"])["progress"]
    assert (progress["stage"], progress["tasks"]) == ("paint", 10)
    assert progress["tasks_done"] < 10


def test_training_is_preempted_by_a_job_with_less_worker_time(client, monkeypatch):
    add_test_graphs()
    monkeypatch.setenv("SCENEMILL_TURN_SECONDS", "0")
    monkeypatch.setenv("SCENEMILL_CHECKPOINT_SECONDS", "0")
    long_job = client.submit({"kind": "layout", "collections": "town", "steps": 3})
    short_job = run_queued_job(client, {"kind": "sample", "collections": "town"})
    long_job = client.wait(long_job["id"])
    assert short_job["finished_at"] < long_job["finished_at"]
    assert "resuming at step 1" in read_log(client, long_job)


def test_cancel_interrupts_a_shard_and_retry_reuses_finished_shards(database, client, monkeypatch):
    add_test_graphs()
    runner = make_runner()
    job = client.submit(make_recipe(6))
    generated_indices = []
    encode_sample = samples.encode_sample

    def cancel_at_third_sample(batch_id, index, *args, **kwargs):
        generated_indices.append(index)
        if index == 2 and generated_indices.count(2) == 1:
            client.call("POST", "jobs", job["id"], "cancel")
        return encode_sample(batch_id, index, *args, **kwargs)

    monkeypatch.setattr(samples, "encode_sample", cancel_at_third_sample)
    runner.drain_queues()
    with pytest.raises(JobError, match="was cancelled"):
        client.wait(job["id"])
    assert not list(client.items("batches"))
    client.call("POST", "jobs", job["id"], "retry")
    runner.drain_queues()
    assert client.wait(job["id"])["result"]["batch"]["count"] == 6
    assert [generated_indices.count(index) for index in (0, 2, 4)] == [1, 2, 1]
    with pytest.raises(Conflict, match="only a failed or cancelled job"):
        client.call("POST", "jobs", job["id"], "retry")


def test_worker_with_an_expired_lease_changes_nothing(database, client, home):
    add_test_graphs()
    runner = make_runner()
    job = client.submit(make_recipe(2))
    run_tasks(runner, 3)
    expired_claim = claim_task(runner.store, QUEUES)
    expire_timeouts(runner.store)
    current_claim = claim_task(runner.store, QUEUES)
    runner.run_task(expired_claim)
    assert expired_claim.task.name == "paint 0"
    assert client.call("GET", "jobs", job["id"])["progress"]["tasks_done"] == 0
    assert not list(home.glob("files/*/batches/*/*"))
    runner.run_task(current_claim)
    runner.drain_queues()
    assert client.wait(job["id"])["result"]["batch"]["count"] == 2


def test_task_whose_completion_was_not_recorded_stores_no_duplicate(client, monkeypatch):
    add_test_graphs()
    runner = make_runner()
    jobs = [
        {"kind": "sample", "collections": "town", "save": "saved"},
        {"kind": "layout", "collections": "town", "steps": 1},
    ]
    job_ids = [client.submit(job)["id"] for job in jobs]
    with monkeypatch.context() as patch:
        patch.setattr("workers.queue.runner.finish_task", lambda *_: 1 / 0)
        runner.drain_queues()
    expire_timeouts(runner.store)
    runner.drain_queues()
    assert [client.wait(job_id)["state"] for job_id in job_ids] == ["succeeded"] * 2
    assert [len(runner.store.list_page(row_class, 9, None)) for row_class in (SelectionRow, LayoutModelRow)] == [1, 1]


def test_concurrent_workers_never_claim_the_same_task_or_resource(database, client):
    add_test_graphs()
    for index in range(30):
        client.submit({"kind": "sample", "collections": "town", "save": f"name {index % 20}"})
    runners = [make_runner() for _ in range(6)]

    def claim_all_tasks(runner):
        return list(iter(lambda: claim_task(runner.store, QUEUES), None))

    with ThreadPoolExecutor(6) as executor:
        claimed_names = [claim.job.name for claims in executor.map(claim_all_tasks, runners) for claim in claims]
    assert sorted(claimed_names) == sorted(f"name {index}" for index in range(20))


def test_full_disk_fails_the_job_and_a_retry_completes_it(client, home, monkeypatch):
    add_test_graphs()
    runner = make_runner()
    job = client.submit(make_recipe())
    put_file = LocalFileSystem.put_file

    def fail_on_second_shard(self, source, target):
        put_file(self, source, target)
        if source.endswith("shard-00001.tar"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(LocalFileSystem, "put_file", fail_on_second_shard)
        for _ in range(MAX_ATTEMPTS):
            runner.drain_queues()
            expire_timeouts(runner.store)
    with pytest.raises(JobError, match=r"paint 1 failed 4 times: .*No space left on device"):
        client.wait(job["id"])
    (batch_directory,) = home.glob("files/*/batches/*")
    stored_names = sorted(path.name for path in batch_directory.iterdir())
    assert stored_names == [".index", "shard-00000.jsonl", "shard-00000.tar"]
    with pytest.raises(NotFound):
        client.call("GET", "batches", batch_directory.name, "files", "shard-00000.tar")
    client.call("POST", "jobs", job["id"], "retry")
    runner.drain_queues()
    assert client.wait(job["id"])["batch"] == batch_directory.name


def test_invalid_input_is_not_retried_and_deleting_a_job_removes_its_shards(client, home, monkeypatch):
    add_test_graphs()
    with monkeypatch.context() as patch:  # As if a queued capture had added nothing.
        patch.setattr("workers.jobs.admission.has_pending_capture", lambda store, collections: True)
        failed_job = run_queued_job(client, make_recipe(9))
    assert failed_job["state"] == "failed"
    assert read_log(client, failed_job).count("Attempt") == 1
    assert "there are 8 distinct graphs" in failed_job["error"]
    runner = make_runner()
    job = client.submit(make_recipe())
    run_tasks(runner, 4)
    with pytest.raises(Conflict, match="still active"):
        client.call("DELETE", "jobs", job["id"])
    client.call("POST", "jobs", job["id"], "cancel")
    assert list(home.glob("files/*/batches/*/*"))
    client.call("DELETE", "jobs", job["id"])
    assert not list(home.glob("files/*/batches/*"))
    assert run_queued_job(client, make_recipe() | {"sample": {"unused": True}})["result"]["batch"]["count"] == 8


def test_worker_caches_its_model_and_halves_its_minibatch_when_out_of_memory(client, monkeypatch):
    add_test_graphs()
    synthesizer_ids = set()
    minibatch_sizes = []
    synthesize_images = UNetSynthesizer.synthesize_images

    def synthesize_with_memory_limit(self, inputs):
        synthesizer_ids.add(id(self))
        minibatch_sizes.append(len(inputs))
        if len(inputs) > 2:
            raise torch.OutOfMemoryError
        return synthesize_images(self, inputs)

    monkeypatch.setattr(UNetSynthesizer, "synthesize_images", synthesize_with_memory_limit)
    monkeypatch.setattr(UNetSynthesizer, "get_minibatch_size", lambda *_: 8)
    MODEL_CACHE.clear()
    for seed in (1, 2):
        job = run_queued_job(client, make_recipe(8, seed=seed, generate={"size": "64x32"}))
        assert job["result"]["batch"]["count"] == 8
    MODEL_CACHE.clear()  # The cached generator has a reduced minibatch size.
    assert minibatch_sizes == [8, 4, *[2] * 8]
    assert len(synthesizer_ids) == 1


def test_registered_server_runs_one_capture_at_a_time(cli, client):
    with start_stand_in() as server:
        cli.run_json("simulators", "add", "sim", server.url)
        capture = {"source": "sim", "count": 2, "size": "128x64", "vehicles": 4, "walkers": 2}
        jobs = [client.submit({"kind": "capture", "capture": capture, "collection": name}) for name in "ab"]
        runner = make_runner()
        run_tasks(runner, 2)
        first_claim = claim_task(runner.store, QUEUES)
        assert claim_task(runner.store, QUEUES) is None
        runner.run_task(first_claim)
    assert client.wait(first_claim.job.uid)["result"]["added"] == 2
    assert claim_task(runner.store, QUEUES).job.uid in {job["id"] for job in jobs} - {first_claim.job.uid}


def test_retry_fails_if_the_batch_was_deleted(client):
    add_test_graphs()
    runner = make_runner()
    job = client.submit(make_recipe())
    run_tasks(runner, 3)
    client.call("POST", "jobs", job["id"], "cancel")
    client.call("DELETE", "batches", runner.store.list_page(BatchRow, 1, None)[0].digest)
    client.call("POST", "jobs", job["id"], "retry")
    runner.drain_queues()
    with pytest.raises(JobError, match="has been deleted"):
        client.wait(job["id"])


def test_registered_town_is_captured_and_self_checked(cli, client, real_data):
    cli.run_json("simulators", "add", "town", f"opendrive:{real_data}/opendrive/esmini/fabriksgatan.xodr")
    recipe = {"capture": {"source": "town", "count": 2}, "generate": TINY_GENERATION, "score": QUICK_SCORE}
    job = run_queued_job(client, recipe)
    assert job["result"]["score"]["kind"] == "self-check"
    assert [batch["id"] for batch in client.items("batches")] == [job["batch"]]
