"""The two deployment modes. No Docker engine is needed: compose.yaml's commands run as local processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import fsspec
import pytest
import sqlalchemy as sa

from devtools import servers
from devtools.servers import SCENEMILL_COMMAND, Process, wait_until
from scenemill.client import Client
from scenemill.errors import InputError
from tests.queue_helpers import QUICK_SCORE, TINY_GENERATION, add_test_graphs, make_recipe
from workers.queue.worker import select_gpu
from workers.services.access import open_store
from workers.store import models

SECRETS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two", "SCENEMILL_TOKEN": "three" * 6}


def run_compose_config(**secrets):
    program = servers.find_program("docker-compose", Path(sys.prefix, "compose/bin"))
    options = ["--env-file", os.devnull, "--profile", "gpu", "--profile", "carla", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], **secrets}
    return subprocess.run([program, *options], env=environment, capture_output=True, text=True)


def has_exited(pid):
    status_path = Path(f"/proc/{pid}/status")
    return not status_path.exists() or "zombie" in status_path.read_text()


@pytest.mark.parametrize("missing_secret", SECRETS)
def test_compose_has_no_default_secret(missing_secret):
    result = run_compose_config(**{name: value for name, value in SECRETS.items() if name != missing_secret})
    assert result.returncode and missing_secret in result.stderr


def test_compose_commands_run_a_scheduled_job_on_s3(cli, postgres, camvid, tmp_path, monkeypatch):
    services = json.loads(run_compose_config(**SECRETS).stdout)["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"]
    redis_port, s3_port, api_port = (servers.find_free_port() for _ in range(3))
    postgres.execute("CREATE ROLE scenemill LOGIN")
    postgres.execute("CREATE DATABASE scenemill OWNER scenemill")
    aws_environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": "x",
        "AWS_SECRET_ACCESS_KEY": "x",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    for name, value in aws_environment.items():
        monkeypatch.setenv(name, value)

    def make_environment(service_name, home_name=None):
        """The service's environment, with local hosts, ports and paths."""
        environment = {}
        for key, value in services[service_name]["environment"].items():
            local_value = value.replace("@postgres:5432", f"@127.0.0.1:{postgres.port}")
            environment[key] = local_value.replace("@redis:6379", f"@127.0.0.1:{redis_port}")
        return environment | {
            "SCENEMILL_HOST": "127.0.0.1",
            "SCENEMILL_PORT": str(api_port),
            "SCENEMILL_STORAGE_URL": "s3://bucket/scenemill",
            "SCENEMILL_HOME": str(tmp_path / (home_name or service_name)),
        }

    with ExitStack() as stack:
        stack.enter_context(servers.start_redis(redis_port, *services["redis"]["command"][1:]))
        stack.enter_context(
            Process(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", s3_port, port=s3_port)
        )
        fsspec.filesystem("s3", skip_instance_cache=True).mkdir("bucket")
        for name in ("migrate", "first-token"):
            command = [*SCENEMILL_COMMAND, *services[name]["command"]]
            subprocess.run(command, env=os.environ | make_environment(name), check=True)
        for name, home_name in (("beat", "beat"), ("beat", "second-beat"), ("worker", "worker"), ("api", "api")):
            command = [*SCENEMILL_COMMAND, *services[name]["command"]]
            port = api_port if name == "api" else None
            stack.enter_context(Process(*command, port=port, **make_environment(name, home_name)))

        for name, value in make_environment("first-token").items():
            monkeypatch.setenv(name, value)
        cli.run_json("datasets", "add", "real", camvid)
        assert SECRETS["REDIS_PASSWORD"] not in cli.run_json("doctor")["checks"]["broker"]["detail"]
        camvid.rename(tmp_path / "moved")
        monkeypatch.setenv("SCENEMILL_URL", f"http://127.0.0.1:{api_port}")
        recipe = {"capture": {"count": 3}, "generate": TINY_GENERATION, "score": QUICK_SCORE | {"val": "real"}}
        (tmp_path / "job.json").write_text(json.dumps(recipe))
        cli.run_json("schedules", "add", "yearly", tmp_path / "job.json", "--cron", "0 0 29 2 *")
        with open_store().begin_write() as session:
            session.execute(sa.update(models.ScheduleRow).values(due=1))

        job_id = wait_until(lambda: cli.run_json("jobs", "list")["jobs"])[0]["id"]
        job = cli.run_json("jobs", "wait", job_id, "--timeout", 180)
        cli.run_json("batches", "export", job["batch"], "--out", tmp_path / "out")
        assert len(list(tmp_path.glob("out/leftImg8bit/train/*/*.png"))) == 3
        assert json.loads((tmp_path / "out/report.json").read_text())["val"]["count"] == 6
        assert len(cli.run_json("jobs", "list")["jobs"]) == 1
        with pytest.raises(InputError, match="unknown or revoked"):
            Client(token="wrong").call("GET", "jobs")


def test_serve_restarts_its_embedded_worker_which_exits_when_the_server_is_killed(tmp_path):
    port = servers.find_free_port()
    add_test_graphs()
    with (
        Process(*SCENEMILL_COMMAND, "serve", "--port", port, port=port) as server,
        Client(f"http://127.0.0.1:{port}") as client,
    ):
        (first_worker_pid,) = wait_until(server.list_children)
        os.kill(first_worker_pid, signal.SIGKILL)
        job = client.wait(client.submit(make_recipe())["id"], 180)
        assert len(client.dataset(job["batch"], tmp_path)) == 4
        (second_worker_pid,) = server.list_children()
        server.popen.kill()
        wait_until(lambda: has_exited(second_worker_pid))


def test_a_worker_exposes_only_its_selected_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert (select_gpu("cuda:1"), os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda", "6")
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES=6"):
        select_gpu("cuda:1")
