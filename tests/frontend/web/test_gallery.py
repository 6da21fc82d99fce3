import io
import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import s3fs
from PIL import Image
from playwright.sync_api import expect

from scenemill.core.label_sets import CAMVID11
from tests.frontend.helpers import make_http_client
from tests.frontend.web.helpers import add_test_style, assert_fits_phone, click_button
from tests.queue_helpers import add_test_graphs, make_recipe, make_runner, run_queued_job
from workers.services.access import open_store
from workers.services.image_layers import get_display_colors
from workers.store import sample_index


def read_records(batch_id):
    """The records of a batch with one shard, read without the gallery's index."""
    response = make_http_client().get(f"/v1/batches/{batch_id}/files/shard-00000.jsonl")
    return [json.loads(line) for line in response.raise_for_status().text.splitlines()]


def compute_fraction(record, class_name):
    return record["pixels"].get(class_name, 0) / sum(record["pixels"].values())


def test_the_gallery_sorts_and_filters_and_a_sample_opens_large(page, client):
    add_test_style("own")
    generate = {"style": "own", "size": "128x64", "check": True}
    job = run_queued_job(client, {"capture": {"count": 26}, "generate": generate})
    batch_path = f"/batches/{job['batch']}"
    records = read_records(job["batch"])
    titles = page.locator("figcaption b")

    def expect_samples(expected_records):
        expect(titles).to_have_text([f"Sample {record['index']}" for record in expected_records])

    by_agreement = sorted(records, key=lambda record: np.float32(record["agreement"]["score"]))
    page.goto(batch_path)
    expect_samples(by_agreement[:24])
    assert page.locator("figure img:first-child").evaluate_all("images => images.every(i => i.naturalWidth == 128)")
    target_fraction = job["result"]["selection"]["classes"]["road"]["asked"]
    expect(page.locator("#class-frequencies tr", has_text="road")).to_contain_text(f"{target_fraction:.2%}")
    page.get_by_role("link", name="Next").first.click()
    expect_samples(by_agreement[24:])

    page.get_by_label("Class", exact=True).select_option("pedestrian")
    matches = [record for record in records if record["pixels"].get("pedestrian")]
    by_fraction = sorted(matches, key=lambda record: -compute_fraction(record, "pedestrian"))
    assert 2 < len(matches) < 26 and by_fraction != [record for record in by_agreement if record in matches]
    expect_samples(by_fraction[:24])
    expect(page.locator("figcaption").first).to_contain_text(f"{compute_fraction(by_fraction[0], 'pedestrian'):.2%}")
    page.get_by_label("Order").select_option("agreement")
    expect_samples([record for record in by_agreement if record in matches][:24])
    page.get_by_label("Order").select_option(label="Most of the class first")
    expect_samples(by_fraction[:24])

    page.locator("figure a").first.click()
    page.wait_for_load_state()
    assert page.locator("#viewer").bounding_box()["width"] > 900
    expect(page.locator("#boxes .box")).to_have_count(len(by_fraction[0]["objects"]))
    expect(page.locator("#legend tbody tr")).to_have_count(len(by_fraction[0]["pixels"]))
    page.get_by_label("Mask").fill("0.7")
    page.get_by_label("Mask").blur()
    page.keyboard.press("b")
    for key, record in (("ArrowRight", by_fraction[1]), ("ArrowRight", by_fraction[2]), ("ArrowLeft", by_fraction[1])):
        page.keyboard.press(key)
        page.wait_for_url(f"{batch_path}/{record['index']}?class=pedestrian")
    expect(page.locator(".mask")).to_have_css("opacity", "0.7")
    expect(page.locator("#boxes")).to_be_hidden()
    page.keyboard.press("Escape")
    expect_samples(by_fraction[:24])
    assert_fits_phone(page, batch_path, f"{batch_path}/0")


def test_a_batch_is_exported_downloaded_pinned_and_deleted(page, client):
    add_test_graphs()
    job = run_queued_job(client, make_recipe(name="night"))
    page.goto(f"/batches/{job['batch']}")
    click_button(page, "Download")
    page.get_by_role("row", name="coco").get_by_role("button", name="Export").click()
    expect(page.locator("h1")).to_have_text("Export of night")
    make_runner().drain_queues()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download coco").click()
    with tarfile.open(download.value.path()) as archive:
        assert f"{job['batch']}/manifest.json" in archive.getnames()
    page.get_by_role("link", name=f"night {job['batch']}").click()
    click_button(page, "Pin")
    click_button(page, "Delete")
    expect(page.locator("main .error")).to_contain_text("is pinned")
    page.go_back()
    click_button(page, "Unpin")
    click_button(page, "Delete")
    expect(page.locator("main")).to_contain_text("No batches yet")
    page.goto(f"/jobs/{job['id']}")
    expect(page.locator("#job-summary")).to_contain_text("removed")
    expect(page.locator(f"a[href*='{job['batch']}']")).to_have_count(0)


def test_pedestrians_and_bicyclists_have_distinct_colors_without_a_change_to_the_label_set():
    colors = get_display_colors(CAMVID11)
    assert (colors["pedestrian"], colors["bicyclist"], colors["road"]) == ("#dc143c", "#00e5ff", "#804080")
    assert CAMVID11.palette[CAMVID11.get_class_index("bicyclist")].tolist() == [255, 0, 0]


def test_a_batch_of_an_earlier_release_is_indexed_on_first_use(client, home):
    add_test_graphs()
    batch_id = run_queued_job(client, make_recipe(5))["batch"]
    http = make_http_client()
    paths = [f"/batches/{batch_id}?class=car", f"/batches/{batch_id}/3/image.png", f"/batches/{batch_id}/4/mask.png"]
    (index_directory,) = home.glob("files/*/batches/*/.index")
    assert len(list(index_directory.iterdir())) == 4
    contents = [http.get(path).raise_for_status().content for path in paths]
    shutil.rmtree(index_directory)
    sample_index.clear_cache()
    assert [http.get(path).content for path in paths] == contents
    assert len(list(index_directory.iterdir())) == 3
    assert not [name for name in client.call("GET", "batches", batch_id)["files"] if "index" in name]
    assert http.get(f"/batches/{batch_id}/5/image.png").status_code == 404


@pytest.mark.usefixtures("s3_storage")
def test_small_reads_on_s3_fetch_little_more_than_they_return(client, monkeypatch):
    add_test_graphs(12)
    batch_id = run_queued_job(client, make_recipe(12, generate={"size": "256x128"}))["batch"]
    fetched_sizes = []
    call_s3 = s3fs.S3FileSystem._call_s3

    async def record_fetched_size(filesystem, method, *arguments, **options):
        response = await call_s3(filesystem, method, *arguments, **options)
        if method == "get_object":
            fetched_sizes.append(response["ContentLength"])
        return response

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", record_fetched_size)
    http = make_http_client()

    def fetch(path, **options):
        """Return the content, and the number of bytes that the server fetched from S3 for it."""
        fetched_sizes.clear()
        return http.get(path, **options).raise_for_status().content, sum(fetched_sizes)

    tar_path = f"/v1/batches/{batch_id}/files/shard-00000.tar"
    tar_content, fetched_size = fetch(tar_path)
    assert fetched_size == len(tar_content) > 300_000
    content, fetched_size = fetch(tar_path, headers={"range": "bytes=1000-1099"})
    assert content == tar_content[1000:1100] and fetched_size <= 4096
    png, fetched_size = fetch(f"/batches/{batch_id}/0/image.png")
    assert png in tar_content and len(png) < fetched_size < len(png) + 4096
    thumbnail, fetched_size = fetch(f"/batches/{batch_id}/0/thumbnail.jpg")
    assert Image.open(io.BytesIO(thumbnail)).size == (256, 128) and fetched_size == len(png)
    page, fetched_size = fetch(f"/batches/{batch_id}")
    assert len(re.findall("<figure>", page.decode())) == 12 and fetched_size < 12_000

    open_store().files.remove(f"batches/{batch_id}/.index")
    sample_index.clear_cache()
    content, fetched_size = fetch(f"/batches/{batch_id}/0/image.png")
    assert content == png and fetched_size < len(tar_content) / 2
