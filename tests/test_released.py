"""Everything that a release stored must still open.

The 0.1.0 style is reduced to one tensor. `0.4.0/home.tar.xz` is a SCENEMILL_HOME of synthetic data, whose large weight
tensors repeat a short pattern so that it compresses.
"""

import shutil
from pathlib import Path

import pytest

from generator.style.style import Style
from scenemill.batches.exports import export_batch, open_batch
from scenemill.batches.manifest import BatchPlan
from tests.queue_helpers import make_client, make_runner

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def released_client(home):
    shutil.unpack_archive(RELEASED / "0.4.0/home.tar.xz", home, filter="data")
    return make_client()


def test_a_style_opens_with_the_digest_that_its_batches_name():
    assert Style.load(RELEASED / "0.1.0/style").digest == "fa3b6cd4f2c980ff"


@pytest.mark.parametrize("stored", sorted(RELEASED.glob("*/batch")), ids=lambda path: path.parent.name)
def test_a_batch_exports_unchanged_and_its_plan_keeps_its_id(tmp_path, stored):
    manifest = export_batch(stored, "cityscapes", tmp_path)
    before, after = (open_batch(directory).images.read_sample(1) for directory in (stored, tmp_path))
    assert (before[0] == after[0]).all() and (before[1] == after[1]).all()
    assert BatchPlan(**manifest.model_dump(include=set(BatchPlan.model_fields))).batch_id == manifest.id


def test_a_database_lists_everything_that_it_stored(released_client, tmp_path):
    def list_names(route):
        return sorted(item["name"] for item in released_client.items(route))

    assert list_names("batches") == ["accepted", "nightly", "nightly", "rejected-later", "self-checked", "unscored"]
    assert "ours" in list_names("styles")
    for route, name in {"selections": "picked", "datasets": "photos", "simulators": "lab"}.items():
        assert list_names(route) == [name]
    assert released_client.call("GET", "collections", "town")["graphs"] == 12
    assert released_client.call("GET", "schedules", "nightly")["keep"] == 7
    jobs = [released_client.call("GET", "jobs", job["id"]) for job in released_client.items("jobs")]
    assert sorted(job["state"] for job in jobs) == ["cancelled", "failed", "running", *["succeeded"] * 8]
    assert len(list(released_client.items("scores"))) == 5
    for batch in released_client.items("batches"):
        assert len(open_batch(released_client.download(batch["id"], tmp_path / batch["id"])).images) == 4


def test_unfinished_jobs_of_a_release_run_to_the_end(released_client):
    job_ids = {job["name"]: job["id"] for job in released_client.items("jobs")}
    released_client.call("POST", "jobs", job_ids["cancelled"], "retry")
    make_runner().drain_queues()
    for name in ("half-done", "cancelled"):
        job = released_client.call("GET", "jobs", job_ids[name])
        assert (job["state"], job["error"]) == ("succeeded", None)
        assert job["result"]["batch"]["count"] == 4
