import re
import shutil

from playwright.sync_api import expect

from tests.frontend.web.helpers import (
    NAME_WITH_MARKUP,
    add_test_style,
    assert_fits_phone,
    click_button,
    get_input,
    make_form_client,
)
from tests.queue_helpers import add_test_graphs, make_recipe, make_runner
from workers.services.access import open_store
from workers.services.retention import apply_retention
from workers.store.schedules import find_schedule


def test_a_dataset_a_style_and_a_selection_are_created_inspected_and_deleted(page, client, camvid, tmp_path):
    add_test_graphs()
    archive_path = shutil.make_archive(tmp_path / "upload", "zip", camvid)
    page.goto("/datasets")
    page.get_by_role("link", name="Upload a dataset").click()

    def upload_dataset(name):
        get_input(page, "name").fill(name)
        page.get_by_label("archive").set_input_files(archive_path)
        click_button(page, "Upload")

    upload_dataset("my data")
    expect(page.locator("#name-error")).to_contain_text("cannot be a name")
    upload_dataset("real")
    expect(page.locator("#job-state")).to_have_text("queued")
    make_runner().drain_queues()
    page.locator("#job-summary").get_by_role("link", name="real").click()
    expect(page.locator("#class-frequencies tr", has_text="road")).to_contain_text("%")
    page.get_by_role("link", name="val (6)").click()
    expect(page.locator("figure")).to_have_count(6)
    page.locator("figure a").first.click()
    expect(page.locator("#legend")).to_contain_text("road")
    page.wait_for_load_state()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")

    add_test_style(NAME_WITH_MARKUP)
    page.goto("/styles")
    page.get_by_role("link", name=NAME_WITH_MARKUP).click()
    style_url = page.url
    page.get_by_role("link", name="Fine-tune a copy").click()
    get_input(page, "labelled").fill("real@train")
    click_button(page, "Submit")
    expect(page.locator("#job-state")).to_have_text("queued")
    job_id = page.url.rpartition("/")[2]
    assert client.call("GET", "jobs", job_id)["request"]["start_from"] == NAME_WITH_MARKUP
    click_button(page, "Cancel")
    click_button(page, "Delete")
    page.wait_for_url("/jobs")

    page.goto("/collections/town")
    page.get_by_role("link", name="Make a selection").click()
    get_input(page, "count").fill("3")
    get_input(page, "save").fill("few")
    click_button(page, "Submit")
    expect(page.locator("#job-state")).to_have_text("queued")
    make_runner().drain_queues()
    page.locator("#job-summary").get_by_role("link", name="few").click()
    expect(page.locator(".facts")).to_contain_text("3 of 8")
    list_paths = ["/datasets", "/new-dataset", "/styles", "/collections", "/selections"]
    assert_fits_phone(page, *list_paths, "/datasets/real", style_url, "/selections/few")

    for url, resource in ((page.url, "selections"), (style_url, "styles"), ("/datasets/real", "datasets")):
        page.goto(url)
        click_button(page, "Delete")
        page.wait_for_url(f"/{resource}")
        names = [entry["name"] for entry in client.call("GET", resource)["items"]]
        assert not {"few", NAME_WITH_MARKUP, "real"} & set(names)


def test_a_batch_that_retention_removed_is_named_and_not_linked(client):
    add_test_graphs()
    client.put_schedule("nightly", {"cron": "0 2 * * *", "keep": 1, "recipe": make_recipe(2, score=False)})
    job_ids = []
    for _ in range(2):
        job_ids.append(client.run_schedule("nightly")["id"])
        make_runner().drain_queues()
    store = open_store()
    apply_retention(store, find_schedule(store, "nightly"))
    removed_id, retained_id = (client.call("GET", "jobs", job_id)["batch"] for job_id in job_ids)
    http = make_form_client()
    page = http.get("/schedules/nightly").text
    assert re.findall(r'href="/batches/(\w+)"', page) == [retained_id]
    assert re.search(f"{removed_id}.*removed by retention", page)
    response = http.get(f"/batches/{removed_id}")
    assert response.status_code == 410 and "removed by retention" in response.text


def test_a_new_schedule_does_not_replace_one_of_the_same_name(client):
    add_test_graphs()
    inputs = {"name": "nightly", "cron": "0 2 * * *", "recipe.collection": "town"}
    http = make_form_client()
    http.post("/schedule-form", data=inputs).raise_for_status()
    response = http.post("/schedule-form", data=inputs | {"cron": "0 5 * * *"})
    assert re.search("name-error.*already exists", response.text)
    schedule = client.get_schedule("nightly")
    assert (schedule["cron"], schedule["recipe"]) == ("0 2 * * *", {"collection": ["town"], "score": None})
