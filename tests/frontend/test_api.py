import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import hypothesis
import pytest
import schemathesis
import torch
from prometheus_client.parser import text_string_to_metric_families

from frontend.api.app import create_app
from scenemill.client import Client
from scenemill.errors import Conflict, InputError
from tests.frontend.helpers import make_http_client
from tests.queue_helpers import add_test_graphs, make_recipe, make_runner, run_queued_job


@pytest.fixture
def finished_job(client):
    add_test_graphs()
    return run_queued_job(client, make_recipe())


def get_status_codes(*http_clients):
    return [http_client.get("/v1/jobs").status_code for http_client in http_clients]


def test_without_a_token_only_local_requests_are_served():
    assert get_status_codes(make_http_client()) == [200]
    remote = make_http_client(host="192.0.2.1")
    cross_origin = make_http_client(origin="https://example.org")
    forwarded = make_http_client(**{"x-forwarded-for": "192.0.2.1"})
    assert get_status_codes(remote, cross_origin, forwarded) == [401] * 3
    assert make_http_client().get("/v1/jobs", headers={"host": "example.org"}).status_code == 401
    assert remote.get("/v1/health").json() == {"ok": True, "database": True}


def test_serve_rejects_a_non_loopback_host_until_a_token_exists(cli, monkeypatch):
    monkeypatch.setattr("socket.create_server", None)
    assert "tokens create" in cli.expect_input_error("serve", "--host", "0.0.0.0")


def test_tokens_are_stored_hashed_and_can_be_revoked(cli, home):
    created = cli.run_json("tokens", "create", "vision")
    authenticated = make_http_client(created["token"], host="192.0.2.1")
    assert get_status_codes(authenticated, make_http_client(), make_http_client("invalid")) == [200, 401, 401]
    assert created["token"].encode() not in (home / "scenemill.db").read_bytes()
    cli.run_json("tokens", "revoke", created["id"])
    assert get_status_codes(authenticated, make_http_client()) == [401, 401]


def test_a_team_cannot_read_modify_or_reference_another_teams_resources(database, cli, client, finished_job, camvid):
    cli.run_json("datasets", "add", "real", camvid, "--in-place")
    client.call("POST", "selections", body={"collections": "town", "count": 2, "save": "two"})
    client.call("PUT", "schedules", "nightly", body={"cron": "0 2 * * *", "recipe": make_recipe()})
    queued_id = client.submit(make_recipe(), "key")["id"]
    finished_id = finished_job["id"]
    batch_id = finished_job["batch"]
    graph_id = next(client.items("graphs", collection="town"))
    owner = make_http_client(cli.run_json("tokens", "create", "default")["token"])
    other_team = make_http_client(cli.run_json("tokens", "create", "other")["token"])

    for path in ("jobs", "batches", "schedules", "collections", "selections", "datasets"):
        assert owner.get(f"/v1/{path}").json()["items"], path
        assert not other_team.get(f"/v1/{path}").json()["items"], path
    for path in (
        f"jobs/{finished_id}",
        f"jobs/{finished_id}/logs",
        f"batches/{batch_id}",
        f"batches/{batch_id}/files/seen.txt",
        f"graphs/{graph_id}",
        "graphs?collection=town",
        "collections/town",
        "selections/two",
        "schedules/nightly",
    ):
        assert (owner.get(f"/v1/{path}").status_code, other_team.get(f"/v1/{path}").status_code) == (200, 404), path
    for method, path in (
        ("POST", f"jobs/{queued_id}/cancel"),
        ("POST", f"jobs/{queued_id}/retry"),
        ("PUT", f"batches/{batch_id}/pin"),
        ("DELETE", f"jobs/{finished_id}"),
        ("DELETE", f"batches/{batch_id}"),
        ("DELETE", "schedules/nightly"),
        ("DELETE", "collections/town"),
    ):
        assert other_team.request(method, f"/v1/{path}").status_code == 404, path
    for job in (
        make_recipe(),
        {"selection": "two"},
        {"kind": "export", "batch": batch_id},
        {"kind": "style", "name": "s", "labelled": "real"},
    ):
        assert other_team.post("/v1/jobs", json=job).status_code == 422, job
    response = other_team.post("/v1/jobs", json={"capture": {}}, headers={"idempotency-key": "key"})
    assert response.json()["id"] != queued_id
    assert owner.get(f"/v1/jobs/{queued_id}").json()["state"] == "queued"


def test_a_queued_job_cannot_reference_a_path_url_or_host(client, finished_job, camvid):
    directory = str(camvid)
    style_path = "generator/styles/camvid"
    for job in (
        {"capture": {"source": directory}},
        {"capture": {"source": f"kitti:{directory}"}},
        {"capture": {"source": "carla://127.0.0.1:9"}},
        {"capture": {"traffic": "manager"}},
        make_recipe(labels="examples/labels.yaml"),
        make_recipe(generate={"style": style_path}),
        make_recipe(generate={"layout_model": "generator/layout/models/streets"}),
        make_recipe() | {"sample": {"target": directory}},
        make_recipe(score={"val": directory, "train": directory}),
        make_recipe(score={"val": directory, "also": directory}),
        {"kind": "style", "name": "s", "labelled": f"camvid:{directory}"},
        {"kind": "sample", "collections": "town", "style": style_path},
        {"kind": "score", "batches": directory, "score": {"val": directory}},
    ):
        with pytest.raises(InputError, match=r"not a registered|there is no|an operator sets"):
            client.submit(job)
    with pytest.raises(InputError, match="not a registered dataset"):
        client.call("POST", "selections", body={"collections": "town", "target": directory})
    assert len(list(client.items("jobs"))) == 1


@pytest.mark.parametrize(
    ("body", "expected_status", "expected_detail"),
    [
        (json.dumps({"name": "x" * 2**20}), 413, "1048576 bytes"),
        (iter([b" " * 2**19] * 3), 413, "1048576 bytes"),
        (json.dumps({"capture": {"count": 10**9}}), 422, "10000000"),
        (json.dumps({"capture": {}, "generate": {"size": "9000x9000"}}), 422, "2048"),
        (json.dumps({"capture": {}, "smaple": {}}), 422, "did you mean 'sample'"),
        (json.dumps({"kind": "render"}), 422, "'render' is unknown"),
        ("capture: {}", 422, "must be JSON"),
    ],
    ids=range(7),
)
def test_an_invalid_body_is_rejected_with_the_limit_or_cause(body, expected_status, expected_detail):
    response = make_http_client().post("/v1/jobs", content=body, headers={"content-type": "application/json"})
    assert response.status_code == expected_status, response.text
    assert expected_detail in response.json()["detail"]


def test_concurrent_submissions_are_idempotent_and_lists_paginate(database, client):
    def submit_job(index):
        return client.submit({"capture": {}, "seed": index // 4}, f"key {index // 4}")["id"]

    with ThreadPoolExecutor(8) as executor:
        job_ids = set(executor.map(submit_job, range(48)))
    assert len(job_ids) == 12
    assert sorted(job["id"] for job in client.items("jobs", limit=5)) == sorted(job_ids)
    with pytest.raises(Conflict, match="use a new key"):
        client.submit({"capture": {}, "seed": 99}, "key 0")


def test_file_downloads_support_byte_ranges(finished_job):
    http_client = make_http_client()
    path = f"/v1/batches/{finished_job['batch']}/files/shard-00000.tar"
    content = http_client.get(path).content
    expected_by_range = {"10-19": content[10:20], "100-": content[100:], "-7": content[-7:], "5-99999999": content[5:]}
    for byte_range, expected in expected_by_range.items():
        response = http_client.get(path, headers={"range": f"bytes={byte_range}"})
        assert (response.status_code, response.content) == (206, expected)
    assert http_client.get(path, headers={"range": f"bytes={len(content)}-"}).status_code == 416


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_a_truncated_download_resumes_and_opens_as_a_dataset(finished_job, tmp_path, supports_ranges):
    http_client = make_http_client()
    requested_ranges = []

    def truncate_first_response(request):
        headers = {name: value for name, value in request.headers.items() if supports_ranges or name != "range"}
        response = http_client.request(request.method, str(request.url), headers=headers)
        if "shard-00001.tar" in request.url.path:
            requested_ranges.append(request.headers["range"])
        content = response.content[:1000] if requested_ranges == ["bytes=0-"] else response.content
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    client = Client("http://127.0.0.1:8000", transport=httpx.MockTransport(truncate_first_response))
    dataset = client.dataset(finished_job["batch"], tmp_path)
    assert requested_ranges == ["bytes=0-", "bytes=1000-"]
    images, masks = next(iter(torch.utils.data.DataLoader(dataset, batch_size=4)))
    assert (images.shape, masks.shape) == ((4, 3, 32, 64), (4, 32, 64))
    assert {dataset.classes[class_index] for class_index in masks.unique()} <= {"sky", "road", "car"}


def test_metrics_count_the_teams_jobs_and_tasks(client, finished_job):
    client.submit(make_recipe())
    families = text_string_to_metric_families(make_http_client().get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.value]
    assert {(sample.name, *sample.labels.values()): sample.value for sample in samples} == {
        ("scenemill_jobs", "queued"): 1,
        ("scenemill_jobs", "succeeded"): 1,
        ("scenemill_tasks", "cpu", "ready"): 1,
        ("scenemill_stored_samples",): 4,
    }


@pytest.mark.parametrize("name", ["a/b c?d=%41#é", "..", "it's; <b>"])
def test_names_with_special_characters_round_trip(database, client, name):
    client.call("POST", "graphs", collection=name, body={"nodes": [{"id": "a", "class": "car"}]})
    client.call("PUT", "schedules", name, body={"cron": "0 2 * * *", "recipe": {"collection": name}})
    assert client.call("GET", "collections", name)["graphs"] == 1
    assert client.call("POST", "schedules", name, "runs")["schedule"] == name


def test_schemathesis_finds_no_server_error(cli, postgres, monkeypatch):
    monkeypatch.setenv("SCENEMILL_DATABASE_URL", postgres.create_database())
    add_test_graphs()
    headers = {"Authorization": f"Bearer {cli.run_json('tokens', 'create')['token']}"}
    make_http_client(**headers).post("/v1/jobs", json=make_recipe()).raise_for_status()
    make_runner().drain_queues()
    schema = schemathesis.openapi.from_asgi("/openapi.json", create_app())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 30
    for operation in operations:
        strategies = [operation.as_strategy(mode) for mode in schemathesis.GenerationMode]

        @hypothesis.settings(max_examples=12, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(case=hypothesis.strategies.one_of(strategies))
        def fuzz_operation(case):
            case.call_and_validate(headers=headers, checks=[schemathesis.checks.not_a_server_error])

        fuzz_operation()
