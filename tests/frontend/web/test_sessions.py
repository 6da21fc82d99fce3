import shlex
import tarfile

import pytest
from playwright.sync_api import expect

from devtools import servers
from frontend.api.app import create_app
from tests.frontend.helpers import make_http_client
from tests.frontend.web.helpers import click_button, get_input, make_form_client, serve_app, serve_tls_proxy
from tests.queue_helpers import add_test_graphs, make_recipe, make_runner, run_queued_job
from workers.context import ServiceContext
from workers.services.access import open_store


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    click_button(page, "Sign in")


def run_main_path(page, token, run_jobs):
    """As team `perception`: sign in, generate a batch, inspect it and download it. Returns the batch's id."""
    add_test_graphs(context=ServiceContext(open_store("perception")))
    page.goto("/new/batch?name=first&collection=town&generate.size=64x32")
    sign_in(page, "wrong")
    expect(page.locator("main")).to_contain_text("unknown or revoked")
    sign_in(page, token)
    expect(page.locator("#team")).to_have_text("perception")
    expect(get_input(page, "name")).to_have_value("first")
    click_button(page, "Submit")
    expect(page.locator("h1")).to_have_text("first")
    run_jobs()
    page.locator("#job-summary").get_by_role("link", name="first").click()
    expect(page.locator("figure")).to_have_count(8)
    batch_id = page.url.rpartition("/")[2]
    page.locator("figure a").last.click()
    page.wait_for_url(f"/batches/{batch_id}/7")
    assert page.locator("#viewer img").evaluate_all("images => images.map(image => image.naturalWidth)") == [64, 64]
    page.keyboard.press("Escape")
    click_button(page, "Download")
    page.get_by_role("row", name="yolo").get_by_role("button", name="Export").click()
    expect(page.locator("h1")).to_have_text("Export of first")
    run_jobs()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download yolo").click()
    with tarfile.open(download.value.path()) as archive:
        assert f"{batch_id}/data.yaml" in archive.getnames()
    return batch_id


def test_the_main_path_on_postgresql_redis_and_s3(
    s3_storage, postgres, servers_stack, open_page, cli, monkeypatch, tmp_path
):
    redis_port = servers.find_free_port()
    servers_stack.enter_context(servers.start_redis(redis_port))
    monkeypatch.setenv("SCENEMILL_DATABASE_URL", postgres.create_database())
    monkeypatch.setenv("SCENEMILL_BROKER_URL", f"redis://127.0.0.1:{redis_port}")
    token = cli.run_json("tokens", "create", "perception")["token"]
    worker_command = (*servers.SCENEMILL_COMMAND, "worker", "--device", "cpu")
    servers_stack.enter_context(servers.Process(*worker_command, SCENEMILL_HOME=str(tmp_path / "worker")))
    page = open_page(servers_stack.enter_context(serve_app(create_app())))
    page.set_default_timeout(240_000)
    batch_id = run_main_path(page, token, run_jobs=lambda: None)

    page.goto(f"/batches/{batch_id}")
    assignment, _, *arguments = shlex.split(page.locator(".command").text_content())
    monkeypatch.setenv(*assignment.split("="))
    monkeypatch.setenv("SCENEMILL_TOKEN", token)
    monkeypatch.chdir(tmp_path)
    cli.run_json(*arguments)
    assert len(list((tmp_path / batch_id).rglob("*_leftImg8bit.png"))) == 8


def test_the_main_path_behind_a_tls_proxy_and_signing_out(servers_stack, open_page, cli, tmp_path):
    token = cli.run_json("tokens", "create", "perception")["token"]
    upstream_url = servers_stack.enter_context(serve_app(create_app()))
    proxy_url = servers_stack.enter_context(serve_tls_proxy(upstream_url, tmp_path))
    page = open_page(proxy_url, ignore_https_errors=True)
    batch_id = run_main_path(page, token, make_runner().drain_queues)
    (cookie,) = page.context.cookies()
    assert cookie["secure"] and cookie["httpOnly"]
    page.goto(f"/batches/{batch_id}")
    expect(page.locator(".command")).to_contain_text(f"SCENEMILL_URL={proxy_url} scenemill")
    click_button(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_images_are_not_served_from_the_cache_after_sign_out(page, cli, client):
    """Over HTTP, because Chromium caches nothing from a server with an invalid certificate."""
    add_test_graphs()
    batch_id = run_queued_job(client, make_recipe(1))["batch"]
    token = cli.run_json("tokens", "create", "default")["token"]
    fetch_status = f"async () => (await fetch('/batches/{batch_id}/0/image.png')).status"
    page.goto("/sign-in")
    sign_in(page, token)
    page.wait_for_url("/")
    assert page.evaluate(fetch_status) == 200
    click_button(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    assert page.evaluate(fetch_status) == 401


def test_pages_require_the_teams_token_and_the_cookie_authorises_only_api_reads(cli, client, camvid):
    add_test_graphs()
    cli.run_json("datasets", "add", "real", camvid)
    job = run_queued_job(client, make_recipe(1))
    owner_token, other_token = (cli.run_json("tokens", "create", team)["token"] for team in ("default", "other"))
    batch_path = f"/batches/{job['batch']}"
    paths = [
        *(batch_path + suffix for suffix in ("", "/0", "/0/image.png", "/0/thumbnail.jpg")),
        *(f"/jobs/{job['id']}", f"/new/batch?copy={job['id']}", "/collections/town", "/datasets/real/val/0/mask.png"),
    ]
    for token, expected_status in ((owner_token, 200), (None, 401), (other_token, 404)):
        http = make_http_client(token)
        assert {path: http.get(path).status_code for path in paths} == dict.fromkeys(paths, expected_status)
    assert make_form_client(other_token).post("/editor", data={"batch": job["batch"]}).status_code == 404
    http = make_http_client(cookie=f"scenemill_token={owner_token}")
    assert [http.request(method, f"/v1{batch_path}").status_code for method in ("GET", "DELETE")] == [200, 401]


@pytest.mark.parametrize(
    ("return_path", "expected_location"),
    [
        ("/batches?cursor=3", "/batches?cursor=3"),
        ("//example.org", "/"),
        ("/\\example.org", "/"),
        ("https://example.org", "/"),
    ],
)
def test_signing_in_redirects_only_within_the_site(cli, return_path, expected_location):
    fields = {"token": cli.run_json("tokens", "create", "default")["token"], "next": return_path}
    response = make_form_client().post("/sign-in", data=fields, follow_redirects=False)
    assert response.headers["location"] == expected_location
