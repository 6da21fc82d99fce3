"""A request that cannot succeed is rejected when it is submitted or retried."""

import subprocess
import sys
import tarfile
from io import BytesIO

import pytest

from scenemill.errors import Conflict, InputError
from tests.frontend.helpers import make_http_client
from tests.queue_helpers import QUICK_SCORE, add_test_graphs, make_recipe, make_runner, run_queued_job
from tests.toy_pipeline import TOY_GENERATION, make_toy_recipe
from workers.store.tasks import claim_task

IMPOSSIBLE_REQUESTS = [
    (make_recipe(9), "there are 8 distinct graphs"),
    (make_recipe(sample={"count": 2, "require": "person>=1%"}), "0 meet 'person>=1%'"),
    ({"kind": "sample", "collections": "town", "count": 9}, "there are 8 distinct graphs"),
    (make_recipe(sample={"require": "unicorn>=1%"}), "unicorn"),
    (make_recipe(sample={"target": "real@night"}), "no split 'night'"),
    (make_recipe(focus="unicorn"), "unicorn"),
    (make_recipe(generate={"painter": "oil"}), "unknown back end 'oil'"),
    (make_recipe(generate={"painter": "exemplars"}), "holds no exemplars"),
    (make_recipe(generate={"condition": "blizzard"}), "condition"),
    (make_recipe(score={"train": "real@val", "val": "real"}), "also the training set"),
    (make_recipe(score={"val": "unlabelled"}), "without labels"),
    (make_recipe(score={"val": "real", "model": "drn-z-1"}), "unknown model 'drn-z-1'"),
    (make_recipe(12, capture={"count": 3}), "3 frames captured and the 8 stored"),
    ({"capture": {"count": 3}, "sample": {"count": 4}}, "more than the 3 frames"),
    ({"capture": {"town": "Town03"}}, "does not support `town`"),
    ({"selection": "picked", "sample": {"count": 3}}, "has 2 graphs, not 3"),
    ({"augment": {"dataset": "real", "add": "sky=1"}}, "sky"),
    ({"kind": "capture", "capture": {"walkers": 3}, "collection": "new"}, "does not support `walkers`"),
    ({"kind": "capture", "capture": {"source": "real", "count": 7}, "collection": "new"}, "has 6 frames, not 7"),
    ({"capture": {"source": "real", "mix": {"bus": 2}}}, "does not support `mix`"),
    ({"capture": {"source": "real"}, "sample": {"count": 7}}, "more than the 6 frames"),
    ({"capture": {"source": "real"}, "generate": {"style": "bdd100k"}}, "distinguishes classes"),
    (make_recipe(score={"train": "real", "val": "copy"}), "already used by the training images real"),
    ({"augment": {"dataset": "real", "add": "car=1"}, "score": {"val": "copy"}}, "already used by augment.dataset"),
    (make_recipe(score={"val": "copy@test"}), "no split 'test'"),
    ({"kind": "style", "name": "new", "labelled": "real", "holdout": "copy"}, "every image is in `holdout`"),
    ({"kind": "style", "name": "new", "labelled": "real", "labels": "cityscapes19"}, "cityscapes19"),
    ({"kind": "style", "name": "new", "unlabelled": "real@night"}, "no split 'night'"),
    ({"kind": "improve", "improve": {"dataset": "real"}, "focus": "unicorn"}, "unicorn"),
]


@pytest.fixture
def stored_inputs(cli, camvid):
    add_test_graphs()
    cli.run_json("datasets", "add", "real", camvid)
    cli.run_json("datasets", "add", "unlabelled", camvid, "--unlabelled")
    cli.run_json("datasets", "add", "copy", f"{camvid}@train")
    cli.run_json("sample", "town", "--count", 2, "--save", "picked")


def test_impossible_requests_are_rejected_at_submission(stored_inputs):
    http_client = make_http_client()
    for request, expected_text in IMPOSSIBLE_REQUESTS:
        response = http_client.post("/v1/jobs", json=request)
        assert response.status_code == 422, request
        assert expected_text in response.json()["detail"]
    assert http_client.get("/v1/jobs").json()["items"] == []


def test_submission_does_not_import_torch(stored_inputs):
    requests = [
        make_recipe(capture={}, focus="car", score={"train": "real", "val": "real"}),
        {"augment": {"dataset": "real", "add": "car=1"}},
        {"kind": "sample", "collections": "town"},
        {"kind": "style", "name": "new", "labelled": "real", "start_from": "camvid"},
    ]
    script = (
        "import sys; from frontend.cli.local_client import LocalClient; "
        f"list(map(LocalClient(0).submit, {requests!r})); "
        "sys.exit(str({'torch', 'open3d'} & sys.modules.keys() or '') or None)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_graph_count_is_not_checked_while_a_capture_may_add_more(client):
    add_test_graphs(2)
    client.submit({"kind": "capture", "capture": {"count": 5}, "collection": "town"})
    assert client.submit(make_recipe(7))["state"] == "queued"


def test_schedule_needs_enough_graphs_unless_another_schedule_captures_them(client):
    add_test_graphs()
    schedule = {"cron": "0 2 * * *", "recipe": make_recipe(9)}
    with pytest.raises(InputError, match="there are 8 distinct graphs"):
        client.put_schedule("nightly", schedule)
    client.put_schedule("supply", {"cron": "0 1 * * *", "recipe": make_recipe(capture={"count": 5})})
    assert client.put_schedule("nightly", schedule)["name"] == "nightly"


def test_job_with_a_format_stores_that_export(client, toy_scorer):
    batch_id = run_queued_job(client, make_toy_recipe(generate=TOY_GENERATION | {"format": "coco"}))["batch"]
    response = make_http_client().get(f"/v1/batches/{batch_id}/exports/coco")
    with tarfile.open(fileobj=BytesIO(response.content)) as archive:
        assert f"{batch_id}/manifest.json" in archive.getnames()


def test_retry_validates_a_dataset_that_was_registered_again(cli, client, camvid):
    add_test_graphs()
    for name, split in (("training", "train"), ("validation", "val")):
        cli.run_json("datasets", "add", name, f"{camvid}@{split}")
    job = client.submit(make_recipe(score=QUICK_SCORE | {"train": "training", "val": "validation"}))
    runner = make_runner()
    runner.run_task(claim_task(runner.store, runner.queues))
    client.cancel_job(job["id"])
    cli.run_json("datasets", "remove", "training")
    with pytest.raises(Conflict, match="needs dataset training"):
        client.retry_job(job["id"])
    cli.run_json("datasets", "add", "training", f"{camvid}@val")
    client.retry_job(job["id"])
    runner.drain_queues()
    job = client.get_job(job["id"])
    assert (job["state"], job["progress"]["stage"]) == ("failed", "check")
    assert "the training images" in job["error"]


def test_job_retried_before_its_task_stops_is_running(client):
    add_test_graphs()
    job = client.submit(make_recipe())
    runner = make_runner()
    claim_task(runner.store, runner.queues)
    client.cancel_job(job["id"])
    assert client.retry_job(job["id"])["state"] == "running"
