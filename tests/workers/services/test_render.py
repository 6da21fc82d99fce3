import numpy as np
import pytest

from graphgen.graphs import build_scene_graph
from scenemill import edits
from scenemill.batches.directory_layout import make_id_tables
from scenemill.core.images import decode_image
from scenemill.core.label_sets import CAMVID11
from scenemill.graph_files import parse_graph
from tests.fakes import make_flat_frame
from workers.services.render.arrays import render_to_arrays
from workers.services.render.files import render_to_directory

CAR_INDEX = CAMVID11.get_class_index("car")


@pytest.fixture
def graph():
    return build_scene_graph(make_flat_frame(("car", 1, (8, 40, 40, 70), 9.0), ("car", 2, (60, 40, 100, 70), 12.0)))


def test_arrays_match_the_rendered_files(graph, tmp_path):
    rendered = render_to_arrays(graph, "cpu", {"seed": 3})
    output_directory = tmp_path / "render"
    result = render_to_directory(graph, output_directory, "cpu", {"seed": 3}).model_dump(mode="json")

    label_ids_HW = make_id_tables(CAMVID11)[0][rendered.class_mask]
    np.testing.assert_array_equal(rendered.image, decode_image((output_directory / "image.png").read_bytes()))
    np.testing.assert_array_equal(label_ids_HW, decode_image((output_directory / "labelIds.png").read_bytes()))
    assert rendered.classes == list(CAMVID11.names)
    assert rendered.notes == {key: result[key] for key in ("filled", "hidden", "unmet", "unpainted")}
    assert result.keys() == {"out", "files", "size", *rendered.notes}


def test_instance_mask_numbers_each_object(graph):
    rendered = render_to_arrays(graph, "cpu", {})
    assert rendered.instance_mask.dtype == np.uint16
    assert np.unique(rendered.instance_mask).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(rendered.instance_mask > 0, rendered.class_mask == CAR_INDEX)


@pytest.mark.parametrize("added_count", [0, 1])
def test_completion_instance_mask_includes_existing_and_inserted_objects(tmp_path, added_count):
    street = {"nodes": [{"id": "road", "class": "road"}]}
    start_directory = tmp_path / "start"
    render_to_directory(street, start_directory, "cpu", {"size": "256x128"})
    settings = {"start": start_directory / "image.png", "start_mask": start_directory / "labelIds.png"}
    start = render_to_arrays(street, "cpu", settings)
    graph = edits.add(parse_graph(street), "person") if added_count else street

    rendered = render_to_arrays(graph, "cpu", settings)

    assert rendered.notes.keys() == {"added", "already", "absent", "unmet"}
    assert len(rendered.notes["added"]) == added_count
    assert rendered.instance_mask.max() == start.instance_mask.max() + added_count
    np.testing.assert_array_equal(rendered.instance_mask > 0, CAMVID11.is_thing[rendered.class_mask])
