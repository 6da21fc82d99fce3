"""A new job kind needs one module, here this one, and one line in the registry."""

import json
from typing import Literal

import pytest

from scenemill.errors import InputError
from tests.queue_helpers import make_runner
from workers.jobs.base import JobConfig, JobKind, JobResult
from workers.jobs.registry import JOB_KINDS
from workers.jobs.tasks import CPU_QUEUE, TaskSpec


class SquaresJobConfig(JobConfig):
    kind: Literal["squares"]
    values: list[int]


class SquaresResult(JobResult):
    total: int


class SquaresJobKind(JobKind[SquaresJobConfig, SquaresResult]):
    config_class = SquaresJobConfig
    result_class = SquaresResult

    def plan_stages(self, config, results, team_id):
        yield [TaskSpec("square", CPU_QUEUE, {"index": index}) for index in range(len(config.values))]
        yield [TaskSpec("sum", CPU_QUEUE)]
        return results["sum"]

    def create_handlers(self, job):
        values = job.config.values

        def compute_square(task):
            return {"square": values[task.arguments["index"]] ** 2}

        def sum_squares(_task):
            return {"total": sum(job.get_task_result(f"square {index}")["square"] for index in range(len(values)))}

        return {"square": compute_square, "sum": sum_squares}


JOB = {"kind": "squares", "values": [1, 2, 3]}


@pytest.fixture(autouse=True)
def registered_kind(monkeypatch):
    monkeypatch.setitem(JOB_KINDS, "squares", f"{__name__}:SquaresJobKind")


def test_custom_kind_runs_through_the_run_command(cli, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(JOB))
    result = cli.run_json("run", tmp_path / "job.json", "--out", tmp_path / "out")
    assert result == {"out": str(tmp_path / "out"), "total": 14}
    assert json.loads((tmp_path / "out/result.json").read_text()) == {"total": 14}
    exit_code, stdout, _ = cli("run", tmp_path / "job.json", "--out", tmp_path / "text")
    assert exit_code == 0
    assert str(tmp_path / "text") in stdout


def test_custom_kind_runs_on_the_queue(client):
    job_id = client.submit(JOB)["id"]
    assert make_runner().drain_queues() == 4
    assert client.wait(job_id)["result"] == {"total": 14}
    assert [job["kind"] for job in client.items("jobs")] == ["squares"]


def test_custom_kind_validates_its_config(client):
    with pytest.raises(InputError, match="values: missing"):
        client.submit({"kind": "squares"})
