import html
import re

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from downstream.gain import Gain
from frontend.web.config_form import ConfigForm
from frontend.web.config_schema import format_inputs, iter_field_specs, list_field_specs, parse_inputs
from frontend.web.job_examples import list_examples
from frontend.web.site import ROUTERS
from scenemill.config.jobs import LayoutJobConfig, dump_explicit_fields
from scenemill.config.recipe import Recipe
from tests.frontend.helpers import make_http_client
from tests.frontend.web.helpers import NAME_WITH_MARKUP, assert_fits_phone, click_button, get_input, make_form_client
from tests.queue_helpers import add_test_graphs, make_recipe, make_runner, run_queued_job
from workers.jobs.improve.result import Diagnosis, RemedyResult, WeakClass
from workers.services.access import open_store
from workers.services.job_configs import list_form_config_classes
from workers.services.resource_names import list_resource_names
from workers.store.models import JobRow


def test_every_field_of_every_kind_has_an_input_and_every_example_is_queued(cli, client, camvid):
    add_test_graphs(20)
    cli.run_json("datasets", "add", "real", camvid)
    run_queued_job(client, make_recipe(2))
    http = make_form_client()
    names = list_resource_names(open_store())
    for kind, config_class in list_form_config_classes().items():
        specs = list_field_specs(config_class)
        # A field that the queue rejects is shown only if it has a value.
        paths = {
            spec.path
            for spec in iter_field_specs(specs)
            if spec.type != "section" and spec.key != "kind" and len(spec.choices) != 1
        }
        page = http.get(f"/new/{kind}", params=dict.fromkeys(paths, "x")).raise_for_status().text
        assert paths <= set(re.findall(r'name="([\w.]+)"', page)), kind
        for title, values in list_examples(kind, names).items():
            response = http.post(f"/new/{kind}", data=format_inputs(specs, values))
            errors = re.findall(r'error" role="alert">(.*)<', response.text)
            assert response.url.path.startswith("/jobs/"), (kind, title, errors)
            assert client.call("GET", "jobs", response.url.path.removeprefix("/jobs/"))["kind"] == kind


def test_a_recipe_survives_conversion_to_inputs():
    values = {
        "capture": {"count": 5, "size": "640x320", "camera": {"fov": 50, "pitch": [-2, 3]}, "mix": {"person": 3}}
        | {"stage": [{"class": "rider", "distance": [5, 12], "fraction": 0.5}, "bus:10-30"]},
        "collection": ["a, b", 'the "c"'],
        "sample": {"target": {"car": 0.1, "road": 0.5}, "require": ["person>=2"], "unused": True},
        "generate": {"check": True, "condition": {"dusk": 0.25}, "painter": "neural"},
        "score": {"preset": "quick", "train": "real@train", "val": "real@val", "on_top_of": ["aa", "bb"]},
        "gate": {},
    }
    recipe = Recipe.parse(values, "the test")
    specs = list_field_specs(Recipe)
    restored = Recipe.parse(parse_inputs(specs, format_inputs(specs, dump_explicit_fields(recipe))), "the form")
    assert restored == recipe
    assert restored.explicit_keys == recipe.explicit_keys


@given(st.lists(st.text(' ,"ab<é', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_list_items_may_contain_commas_and_quotes(collections):
    specs = list_field_specs(LayoutJobConfig)
    assert parse_inputs(specs, format_inputs(specs, {"collections": collections})) == {"collections": collections}


def test_each_validation_error_is_attached_to_its_field():
    form = ConfigForm(Recipe, {"capture": "true", "capture.count": "many", "capture.camera.fov": "5", "seed": "-1"})
    assert form.validate(form.parse_values()) is None
    assert form.errors.keys() == {"capture.count", "capture.camera.fov", "seed"}


@pytest.mark.parametrize(
    ("inputs", "path", "message"),
    [
        ({"generate.style": "camvd"}, "generate.style", "did you mean 'camvid'"),
        ({"collection": "town, twon"}, "collection", "no collection 'twon'"),
        ({"score": "true", "score.train": "real"}, "score.train", "is given without"),
        ({"score": "true", "score.val": "absent@val"}, "score.val", "not a registered dataset"),
    ],
)
def test_a_rejected_job_is_not_queued_and_its_error_is_beside_the_field(client, inputs, path, message):
    add_test_graphs(1)
    response = make_form_client().post("/new/batch", data={"collection": "town"} | inputs)
    assert response.status_code == 422
    assert message in html.unescape(re.search(f'id="{path}-error".*', response.text)[0])
    assert client.call("GET", "jobs")["items"] == []


def test_editing_a_schedule_retains_the_kind_of_its_recipe(cli, client, camvid):
    cli.run_json("datasets", "add", "real", camvid)
    client.put_schedule("weekly", {"cron": "0 2 * * 0", "recipe": {"kind": "improve", "improve": {"dataset": "real"}}})
    page = make_form_client().get("/schedule-form?edit=weekly").raise_for_status().text
    assert "<option selected>improve</option>" in page.partition('name="recipe.kind"')[2]


def test_the_page_of_an_improve_job_shows_its_diagnosis_remedies_and_advice(client):
    add_test_graphs()
    job = run_queued_job(client, make_recipe(1))
    gain = Gain(mean=1.26, interval=(0.5, 2), run_range=1, verdict="gain")
    weak_class = WeakClass(name="pole", iou=4, confused_with="building")
    improvement = {
        "diagnosis": Diagnosis(training_count=8, held_out_count=2, miou=41.5, weak_classes=[weak_class]).model_dump(),
        "remedies": {
            "streets": RemedyResult(count=1, held_out_gain=gain).model_dump(mode="json"),
            "augment": RemedyResult(skip_reason="no ground is visible").model_dump(mode="json"),
        },
        "advice": "Collect poles.",
    }
    with open_store().begin_write() as session:
        session.execute(sa.update(JobRow).values(result=job["result"] | improvement))
    page = make_form_client().get(f"/jobs/{job['id']}").raise_for_status().text
    expected_texts = ("41.5", "mistaken for building", "+1.3 (gain)", "no ground is visible", "Collect poles.")
    assert [text for text in expected_texts if text not in page] == []


def test_every_form_rejects_another_origin():
    http = make_http_client(origin="http://127.0.0.1:9")
    paths = [route.path for router in ROUTERS for route in router.routes if "POST" in route.methods]
    assert "/new/{kind}" in paths
    assert {path: http.post(re.sub(r"\{.*?\}", "0", path)).status_code for path in paths} == dict.fromkeys(paths, 403)


def test_a_batch_is_corrected_previewed_submitted_and_copied(page, client):
    add_test_graphs(12)
    page.goto("/")
    page.get_by_role("link", name="Start from an example").click()
    page.get_by_role("link", name="From stored graphs").click()
    expect(get_input(page, "collection")).to_have_value("town")
    get_input(page, "name").fill(NAME_WITH_MARKUP)
    get_input(page, "generate.size").fill("64")
    click_button(page, "Submit")
    expect(page.locator(".field:has([name='generate.size']) .field-error")).to_contain_text("is not a size")
    expect(get_input(page, "generate.size")).to_be_focused()
    get_input(page, "generate.size").fill("64x32")
    click_button(page, "Preview 8 images")
    get_input(page, "sample.count").fill("11")
    make_runner().drain_queues()
    expect(page.locator("#preview img")).to_have_count(8)
    expect(get_input(page, "sample.count")).to_be_focused()
    click_button(page, "Submit")
    expect(page.locator("h1")).to_have_text(NAME_WITH_MARKUP)
    make_runner().drain_queues()
    expect(page.locator("#verdict")).to_contain_text("not evaluated")
    assert [batch["count"] for batch in client.list_batches()] == [11, 8]
    job_url = page.url
    page.get_by_role("link", name="Edit a copy").click()
    expect(get_input(page, "name")).to_have_value(NAME_WITH_MARKUP)
    expect(get_input(page, "sample.count")).to_have_value("11")
    assert_fits_phone(page, job_url, "/jobs", "/new/batch", "/new/score", "/new/style", "/batches")
