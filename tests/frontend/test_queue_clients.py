"""The contract of QueueClient: the HTTP client and the local client give the same results and errors."""

import subprocess
import sys

import pytest

from frontend.cli.local_client import LocalClient
from scenemill.errors import InputError, NotFound
from scenemill.queue_client import iter_page_items
from tests.queue_helpers import QUICK_SCORE, add_test_graphs, make_recipe, make_runner, run_queued_job

EXPONENTIAL_YAML = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.fixture
def local_client():
    return LocalClient(retry_timeout_s=0)


@pytest.fixture(params=["client", "local_client"])
def queue_client(request):
    return request.getfixturevalue(request.param)


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_both_clients_return_the_same_documents_and_files(cli, client, local_client, camvid, tmp_path):
    add_test_graphs()
    cli.run_json("datasets", "add", "real", camvid)
    job = run_queued_job(client, make_recipe(score=QUICK_SCORE | {"val": "real"}))
    client.put_schedule("nightly", {"cron": "0 2 * * *", "recipe": make_recipe()})
    client.run_schedule("nightly")

    def read_documents(queue_client):
        batch = queue_client.get_batch(job["batch"])
        return {
            "job": queue_client.wait(job["id"]),
            "jobs": list(queue_client.list_jobs(page_size=1)),
            "scheduled_jobs": list(queue_client.list_jobs("queued", "nightly")),
            "log": list(iter_page_items(lambda cursor: queue_client.get_job_log(job["id"], cursor))),
            "batch": batch,
            "batches": list(queue_client.list_batches()),
            "report": queue_client.get_latest_report(batch),
            "schedule": queue_client.get_schedule("nightly"),
            "schedules": list(queue_client.list_schedules()),
        }

    expected = read_documents(client)
    assert all(expected.values())
    assert read_documents(local_client) == expected
    expected_files = read_files(client.download(job["batch"], tmp_path / "http"))
    assert read_files(local_client.download(job["batch"], tmp_path / "local")).keys() == expected_files.keys()
    for path, content in expected_files.items():
        if path.suffix in (".png", ".json", ".html"):
            assert (tmp_path / "local" / path).read_bytes() == content, path


def test_an_idempotency_key_is_shared_by_both_clients(client, local_client):
    assert client.submit({"capture": {}}, "é 1")["id"] == local_client.submit({"capture": {}}, "é 1")["id"]


def test_a_job_and_its_batch_are_managed_through_either_client(queue_client):
    add_test_graphs()
    job_id = queue_client.submit(make_recipe())["id"]
    assert queue_client.cancel_job(job_id)["state"] == "cancelled"
    assert queue_client.retry_job(job_id)["state"] == "queued"
    make_runner().drain_queues()
    batch_id = queue_client.wait(job_id, timeout_s=0)["batch"]
    assert queue_client.set_batch_pinned(batch_id, True)["pinned"]
    assert not queue_client.set_batch_pinned(batch_id, False)["pinned"]
    queue_client.delete_job(job_id)
    queue_client.delete_batch(batch_id)
    queue_client.delete_collection("town")
    with pytest.raises(NotFound):
        queue_client.get_job(job_id)
    assert not list(queue_client.list_batches())


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("{capture: {}, smaple: {}}", "did you mean 'sample'"),
        ("{kind: scoer}", "did you mean 'score'"),
        ("{kind: layout, collections: a, minutes: .nan}", "minutes"),
        ("", "expected 'key: value' entries"),
        ("{2026-01-01: 1}", "cannot be encoded as JSON"),
        (EXPONENTIAL_YAML, "past the limit"),
    ],
    ids=range(6),
)
def test_a_validation_error_names_the_submitted_file(queue_client, tmp_path, text, expected_message):
    path = tmp_path / "job.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=expected_message) as error_info:
        queue_client.submit(path)
    assert str(error_info.value).startswith(f"{path}: ")


@pytest.mark.parametrize(("method", "value"), [("get_job", "a b"), ("get_batch", "x" * 33), ("get_schedule", "a\0")])
def test_both_clients_reject_a_malformed_id_or_name_with_the_same_message(client, local_client, method, value):
    messages = set()
    for queue_client in (client, local_client):
        with pytest.raises(InputError) as error_info:
            getattr(queue_client, method)(value)
        messages.add(str(error_info.value))
    assert len(messages) == 1


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], {"numpy", "pydantic", "sqlalchemy", "httpx", "fastapi", "torch"}),
        (["jobs", "list"], {"httpx", "fastapi", "celery", "torch"}),
        (["schedules", "list"], {"httpx", "fastapi", "torch"}),
    ],
)
def test_commands_without_a_server_import_no_http_stack(arguments, forbidden_modules):
    script = "import sys; from frontend.cli import main; assert main() == 0; print(*sys.modules, file=sys.stderr)"
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert not forbidden_modules & set(process.stderr.split())
