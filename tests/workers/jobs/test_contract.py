"""The contract of `JobKind`, which every registered kind must satisfy."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.fakes import write_street_dataset
from tests.queue_helpers import QUICK_SCORE, TINY_GENERATION, add_test_graphs, make_recipe, run_queued_job
from workers.jobs.local_executor import run_job
from workers.jobs.registry import JOB_KINDS, get_job_kind, parse_job
from workers.services.access import open_store
from workers.store.uploads import append_chunk

LOCAL_KEYS = {"out", "page", "previews"}
"""Paths on the machine of a local run."""


@dataclass(frozen=True)
class ContractCase:
    values: dict
    """`BATCH` stands for the id of a stored batch."""
    output_filename: str
    resource_nouns: set[str]


CONTRACT_CASES = {
    "batch": ContractCase(
        make_recipe(2, score=QUICK_SCORE | {"val": "real"}), "report.json", {"collection", "dataset"}
    ),
    "augment": ContractCase(
        {"augment": {"dataset": "street-images", "add": "person=1", "count": 1}}, "manifest.json", {"dataset"}
    ),
    "improve": ContractCase(
        {
            "improve": {"dataset": "real", "count": 1},
            "focus": "road",
            "generate": TINY_GENERATION | {"style": "camvid"},
            "score": QUICK_SCORE,
        },
        "result.json",
        {"dataset"},
    ),
    "capture": ContractCase(
        {"capture": {"count": 2, "size": "64x32"}, "collection": "captured"}, "result.json", {"collection"}
    ),
    "sample": ContractCase({"collections": "town", "count": 2, "focus": "car"}, "result.json", {"collection"}),
    "style": ContractCase({"name": "custom", "labelled": "real", "steps": 1, "width": 256}, "style.json", {"dataset"}),
    "layout": ContractCase({"collections": "town", "steps": 1}, "result.json", {"collection"}),
    "score": ContractCase(
        {"batches": "BATCH", "score": QUICK_SCORE | {"val": "real"}}, "report.json", {"batch", "dataset"}
    ),
    "export": ContractCase({"batch": "BATCH", "format": "coco"}, "coco.tar", {"batch"}),
    "dataset": ContractCase({"name": "uploaded", "upload": "archive"}, "result.json", {"upload"}),
}


@pytest.fixture
def job_values(kind_name, cli, camvid, batch, tmp_path):
    """The values of the kind's case, after storing the inputs that they reference."""
    assert kind_name in CONTRACT_CASES, f"add a case for job kind {kind_name!r} to CONTRACT_CASES"
    values = CONTRACT_CASES[kind_name].values
    add_test_graphs(4)
    cli.run_json("datasets", "add", "real", camvid)
    write_street_dataset(tmp_path / "street-images", batch)
    cli.run_json("datasets", "add", "street-images", tmp_path / "street-images")
    if "upload" in values:
        archive = Path(shutil.make_archive(tmp_path / "archive", "tar", camvid)).read_bytes()
        append_chunk(open_store(), values["upload"], len(archive), 0, archive)
    if "BATCH" in values.values():
        batch_id = run_job({"collection": "town", "generate": TINY_GENERATION}, device="cpu").batch.id
        values = {key: batch_id if value == "BATCH" else value for key, value in values.items()}
    return {"kind": kind_name, **values}


@pytest.mark.parametrize("kind_name", JOB_KINDS)
def test_kind_runs_locally(kind_name, job_values, tmp_path):
    kind = get_job_kind(kind_name)
    result = run_job(job_values, tmp_path / "out", "cpu")
    assert isinstance(result, kind.result_class)
    assert kind.result_class.model_validate(result.to_json()) == result
    filenames = [path.name for path in (tmp_path / "out").iterdir()]
    assert CONTRACT_CASES[kind_name].output_filename in filenames
    assert not [name for name in filenames if name.startswith(".")]


@pytest.mark.parametrize("kind_name", JOB_KINDS)
def test_kind_runs_on_the_queue(kind_name, job_values, client):
    kind = get_job_kind(kind_name)
    config = parse_job(job_values, "the test")
    resources = kind.admit_job(open_store(), config)
    assert {resource.split()[0] for resource in resources} == CONTRACT_CASES[kind_name].resource_nouns
    job = run_queued_job(client, job_values)
    assert job["state"] == "succeeded", job["error"]
    assert (job["kind"], job["name"]) == (kind_name, kind.get_job_name(config))
    assert kind.result_class.model_validate(job["result"]).to_json() == job["result"]
    assert not LOCAL_KEYS & job["result"].keys()


def test_loading_every_kind_does_not_import_torch():
    script = (
        "import sys; from workers.jobs.registry import list_config_classes; list_config_classes(); "
        "sys.exit(bool({'torch', 'open3d', 'celery'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
