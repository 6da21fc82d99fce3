import base64
import html
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from scenemill.core.images import decode_image
from tests.frontend.web.helpers import add_test_style, assert_fits_phone, click_button, make_form_client
from tests.queue_helpers import add_test_graphs, make_recipe, run_queued_job


class Editor:
    def __init__(self, page):
        self.page = page
        self.image = page.locator("#generated-image")

    def run_edit(self, action):
        """Run `action`, and wait until the page shows the server's answer."""
        with self.page.expect_response(lambda response: response.request.method == "POST"):
            action()
        expect(self.page.locator("#editor")).to_have_attribute("aria-busy", "false")

    def select_option(self, label, value):
        self.run_edit(lambda: self.page.get_by_label(label, exact=True).first.select_option(value))

    def click_button(self, name):
        self.run_edit(lambda: click_button(self.page, name))

    def read_graph(self):
        return json.loads(self.page.get_by_label("Graph", exact=True).input_value())

    def get_box(self, node_id):
        return self.page.locator(f".box[data-node={node_id}] path").bounding_box()


@pytest.fixture
def editor(page):
    editor = Editor(page)
    editor.run_edit(lambda: page.goto("/editor"))
    return editor


def test_a_relation_row_changes_or_removes_only_its_own_edge(editor, page):
    editor.select_option("car-1 to car-2", "behind")
    expect(page.get_by_label("Depth of car-1")).to_have_value("4")
    editor.select_option("Depth of car-2", "7")
    expect(page.locator("#messages .error")).to_contain_text("'car-1' at 18 to 27 m")
    expect(page.locator("#messages .error")).to_contain_text("'car-2' at over 60 m")
    expect(page.get_by_label("Depth of car-2")).to_have_value("2")
    editor.select_option("car-1 to car-2", "left of")
    assert editor.read_graph()["edges"] == [["car-1", "left of", "car-2"]]
    page.get_by_label("New relation").select_option("behind")
    editor.click_button("Relate")
    assert len(editor.read_graph()["edges"]) == 2
    editor.click_button("Remove car-1 left of car-2")
    assert editor.read_graph()["edges"] == [["car-1", "behind", "car-2"]]


def test_edits_are_dragged_undone_restored_and_saved(editor, page, read_stored_graphs):
    page.get_by_label("New class").select_option("person")
    page.get_by_label("New column").select_option("13")
    editor.select_option("Column of car-1", "4")
    expect(page.get_by_label("New class")).to_have_value("person")
    editor.click_button("Add")
    assert editor.read_graph()["nodes"][-1] == {"id": "person-1", "class": "person", "cell": [13, None], "depth": 3}
    image_before_drag = editor.image.get_attribute("src")

    old_box = editor.get_box("car-2")
    x, y = old_box["x"] + old_box["width"] / 2, old_box["y"] + old_box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    expect(page.locator("form.selected b")).to_have_text("car-2")
    page.mouse.move(x + 60, y + 20, steps=2)
    editor.run_edit(page.mouse.up)
    new_box = editor.get_box("car-2")
    assert new_box["x"] + new_box["width"] / 2 == pytest.approx(x + 60, abs=8)
    assert new_box["y"] + new_box["height"] == pytest.approx(old_box["y"] + old_box["height"] + 20, abs=8)
    assert new_box["height"] > 1.2 * old_box["height"]
    assert int(page.get_by_label("Depth of car-2").input_value()) < 4
    image_after_drag = editor.image.get_attribute("src")

    editor.run_edit(page.reload)
    assert editor.image.get_attribute("src") == image_after_drag
    page.get_by_role("link", name="Batches").click()
    page.wait_for_url("/batches")
    page.go_back()
    expect(editor.image).to_have_attribute("src", image_after_drag)
    editor.click_button("Undo")
    assert editor.image.get_attribute("src") == image_before_drag != image_after_drag
    editor.run_edit(lambda: page.keyboard.press("Control+Shift+Z"))
    assert editor.image.get_attribute("src") == image_after_drag

    page.get_by_label("Collection").fill("edited")
    editor.click_button("Save the graph")
    expect(page.locator("#saved")).to_contain_text("edited")
    (graph,) = read_stored_graphs("edited")
    assert graph.is_laid_out and {"car-1", "car-2", "person-1"} <= {node.id for node in graph.nodes}
    assert_fits_phone(page, "/editor", "/collections/edited")


@pytest.mark.parametrize("generate", [{"size": "128x64"}, {"size": "64x64", "layout": "predicted"}])
def test_a_sample_opens_with_its_own_style_seed_and_relations(client, generate):
    add_test_graphs(4)
    add_test_style("own")
    batch_id = run_queued_job(client, make_recipe(seed=77, generate=generate | {"style": "own"}))["batch"]
    http = make_form_client()
    for index in (1, 2):
        page = http.post("/editor", data={"batch": batch_id, "sample": index}).raise_for_status().text
        image_HW3 = decode_image(base64.b64decode(re.search(r'"generated-image" src="[^,]*,([^"]*)"', page)[1]))
        sample_HW3 = decode_image(http.get(f"/batches/{batch_id}/{index}/image.png").content)
        # Kernels may round differently in a minibatch of another size.
        assert np.abs(image_HW3.astype(int) - sample_HW3).max() <= 2
        edges = json.loads(html.unescape(re.search(r"<textarea.*?>(.*?)</textarea>", page)[1]))["edges"]
        assert len(edges) == page.count('name="old_relation"') > 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"graph": "{"}, "not valid JSON"),
        ({"graph": json.dumps({"nodes": [{"id": f"n{i}", "class": "car"} for i in range(301)]})}, "limit of 300"),
        ({"action": "drag", "offset_x": "nan"}, "offset_x"),
    ],
)
def test_invalid_editor_input_is_rejected(fields, message):
    response = make_form_client().post("/editor", data=fields)
    assert response.status_code == 422 and message in response.text
