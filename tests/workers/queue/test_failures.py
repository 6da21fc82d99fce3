"""Celery workers on real Redis and PostgreSQL servers, with injected failures."""

import os
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy as sa

from devtools import servers
from devtools.servers import SCENEMILL_COMMAND, Process, wait_until
from scenemill.client import Client
from scenemill.errors import JobError
from tests.queue_helpers import add_test_graphs, fetch_batch_files, make_client, make_recipe
from workers.jobs.local_executor import run_job
from workers.queue.broker import WAKE_TASK_NAME, Broker
from workers.services.access import open_store
from workers.store.models import JobRow, TaskRow
from workers.store.store import Store

RECIPE = make_recipe(36, generate={"size": "256x128", "shard_samples": 12, "format": "shards"})


@dataclass
class QueueDeployment:
    postgres: servers.PostgresServer
    redis: Process
    worker: Process
    client: Client
    store: Store
    directory: Path
    environment: dict[str, str]
    expected_batch_id: str

    def get_lease(self, job, task_name):
        query = sa.select(TaskRow.lease).join(JobRow).where(JobRow.uid == job["id"], TaskRow.name == task_name)
        with self.store.begin_read() as session:
            return session.scalar(query)

    def run_until_second_shard(self):
        job = self.client.submit(RECIPE)
        wait_until(lambda: self.get_lease(job, "paint 1"))
        return job

    def kill_worker_child(self):
        os.kill(*wait_until(self.worker.list_children), signal.SIGKILL)

    def read_log(self, job):
        return "\n".join(line["text"] for line in self.client.items("jobs", job["id"], "logs"))

    def assert_batch_matches_reference(self, job):
        assert self.client.wait(job["id"], 180)["batch"] == self.expected_batch_id
        files = fetch_batch_files(self.client, self.expected_batch_id, self.directory / "queued")
        assert len(files) == 8
        assert files == {name: (self.directory / "reference" / name).read_bytes() for name in files}
        self.client.call("DELETE", "batches", self.expected_batch_id)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployment")
    redis_port = servers.find_free_port()
    with ExitStack() as stack:
        postgres = stack.enter_context(servers.start_postgres())
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        environment = {
            "SCENEMILL_HOME": str(directory / "client"),
            "SCENEMILL_DATABASE_URL": str(postgres.create_database()),
            "SCENEMILL_STORAGE_URL": str(directory / "storage"),
            "SCENEMILL_BROKER_URL": f"redis://127.0.0.1:{redis_port}/0",
            "SCENEMILL_LEASE_SECONDS": "3",
            "SCENEMILL_CHECKPOINT_SECONDS": "0.5",
            "SCENEMILL_URL": "",
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        redis = stack.enter_context(servers.start_redis(redis_port))
        worker = stack.enter_context(
            Process(*SCENEMILL_COMMAND, "worker", "--device", "cpu", SCENEMILL_HOME=str(directory / "worker"))
        )
        add_test_graphs(36)
        client = make_client(retry_timeout_s=30)
        store = open_store()
        patch.setenv("SCENEMILL_TEAM", "reference")
        add_test_graphs(36)
        batch_id = run_job(RECIPE, directory / "reference", "cpu").batch.id
        patch.undo()
        yield QueueDeployment(postgres, redis, worker, client, store, directory, environment, batch_id)


def test_worker_killed_during_a_shard(deployment):
    job = deployment.run_until_second_shard()
    (child_pid,) = deployment.worker.list_children()
    assert "libtorch" in Path(f"/proc/{child_pid}/maps").read_text()
    parent_maps = Path(f"/proc/{deployment.worker.popen.pid}/maps").read_text()
    assert "libtorch" not in parent_maps
    assert "open3d" not in parent_maps
    deployment.kill_worker_child()
    assert not list(deployment.client.items("batches"))
    deployment.assert_batch_matches_reference(job)
    assert "its worker died" in deployment.read_log(job)
    assert not list(deployment.directory.glob("worker/work/scratch*"))


def test_duplicated_messages(deployment):
    job = deployment.run_until_second_shard()
    broker = Broker(deployment.store.settings.broker_url)
    for queue in ("gpu", "cpu") * 5:
        broker.app.send_task(WAKE_TASK_NAME, queue=queue)
    deployment.assert_batch_matches_reference(job)
    assert "Attempt" not in deployment.read_log(job)


def test_redis_restarted_without_its_data(deployment):
    deployment.redis.__exit__()
    job = deployment.client.submit(RECIPE)
    deployment.redis.__enter__()
    wait_until(lambda: deployment.get_lease(job, "paint 1"))
    deployment.redis.__exit__()
    deployment.redis.__enter__()
    deployment.assert_batch_matches_reference(job)


def test_postgresql_restarted(deployment):
    job = deployment.run_until_second_shard()
    deployment.postgres.run_pg_ctl("restart")
    deployment.assert_batch_matches_reference(job)


def test_suspended_worker_resumes_after_its_lease_expired(deployment):
    job = deployment.run_until_second_shard()
    deployment.worker.send_signal(signal.SIGSTOP)
    lease = deployment.get_lease(job, "paint 1")
    environment = deployment.environment | {"SCENEMILL_HOME": str(deployment.directory / "second")}
    try:
        with Process(*SCENEMILL_COMMAND, "worker", **environment) as second_worker:
            wait_until(lambda: deployment.get_lease(job, "paint 1") != lease)
            deployment.worker.send_signal(signal.SIGCONT)
            deployment.assert_batch_matches_reference(job)
            second_worker.popen.terminate()
            assert second_worker.popen.wait(60) == 0
    finally:
        deployment.worker.send_signal(signal.SIGCONT)
    assert "its worker died or stopped" in deployment.read_log(job)


def test_worker_killed_during_training(deployment):
    def submit_training(name):
        return deployment.client.submit({"kind": "layout", "collections": "town", "name": name, "steps": 25})

    def read_weights(job):
        digest = deployment.client.wait(job["id"], 180)["result"]["digest"]
        return next(deployment.directory.glob(f"storage/*/layout_models/{digest}/weights.safetensors")).read_bytes()

    expected_weights = read_weights(submit_training("reference"))
    job = submit_training("killed")
    wait_until(lambda: list(deployment.directory.glob(f"storage/*/jobs/{job['id']}/**/checkpoint.safetensors")))
    deployment.kill_worker_child()
    assert read_weights(job) == expected_weights
    assert "resuming at step" in deployment.read_log(job)


def test_job_fails_if_its_worker_dies_on_every_attempt(deployment):
    client = deployment.client
    job = client.submit({"kind": "layout", "collections": "town", "name": "crashing"})
    handled_leases = {None}

    def kill_attempt_and_check_failure():
        lease = deployment.get_lease(job, "layout")
        if lease not in handled_leases:
            handled_leases.add(lease)
            deployment.kill_worker_child()
        return client.call("GET", "jobs", job["id"])["state"] == "failed"

    wait_until(kill_attempt_and_check_failure)
    with pytest.raises(JobError, match="layout failed 4 times: its worker died"):
        client.wait(job["id"])
    assert client.wait(client.submit({"kind": "sample", "collections": "town"})["id"], 180)
