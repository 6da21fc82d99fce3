import numpy as np
import pytest

from scenemill.core.label_sets import CAMVID11, CITYSCAPES19, PAPER8, load_label_set
from scenemill.core.labels import IGNORE, LabelSet, find_common_label_set
from scenemill.errors import InputError


def test_cityscapes19_matches_official_table():
    from cityscapesscripts.helpers.labels import labels

    expected = sorted((label.trainId, label.name, label.id, label.color) for label in labels if 0 <= label.trainId < 19)
    actual = [(index, label.name, label.export_id, label.color) for index, label in enumerate(CITYSCAPES19.classes)]
    assert actual == expected


def test_fine_classes_merge_into_coarse_classes():
    table = CITYSCAPES19.make_conversion_table(CAMVID11)
    assert {CAMVID11.names[table[CITYSCAPES19.get_class_index(name)]] for name in ("car", "truck", "bus")} == {"car"}
    assert table[CITYSCAPES19.get_class_index("train")] == table[IGNORE] == IGNORE


def test_conversion_that_splits_a_class_is_rejected():
    with pytest.raises(InputError, match=r"divides its .*car"):
        CAMVID11.make_conversion_table(PAPER8)


def test_class_index_lookup_accepts_label_name_and_source_name():
    assert CAMVID11.get_class_index("person") == CAMVID11.get_class_index("pedestrian") == 9


def test_common_label_set_is_the_coarser_one():
    assert find_common_label_set(CITYSCAPES19, CAMVID11) == find_common_label_set(CAMVID11, CITYSCAPES19) == CAMVID11


def test_label_set_file_gets_defaults_and_round_trips():
    labels = load_label_set("examples/labels.yaml")
    assert labels.get_class_index("bus") == labels.names.index("vehicle")
    assert labels.classes[-1].covers == ()
    assert np.flatnonzero(labels.is_thing).tolist() == [5, 6]
    assert LabelSet.model_validate_json(labels.model_dump_json()) == labels


@pytest.mark.parametrize(
    ("classes", "expected_message"),
    [
        ("[road, Road]", "share name 'road'"),
        ("[{name: a, id: 3}, {name: b, id: 3}]", "share id 3"),
        ("[{name: a, covers: carr}]", "did you mean 'car'"),
        ("[{name: a, colour: [1, 2, 3]}]", "did you mean 'color'"),
        ("[{name: a, id: 255}]", "also in `ignore`"),
    ],
)
def test_invalid_label_set_error_names_file_and_cause(tmp_path, classes, expected_message):
    (tmp_path / "custom.yaml").write_text(f"classes: {classes}")
    with pytest.raises(InputError, match=f"custom.yaml.*{expected_message}"):
        load_label_set(tmp_path / "custom.yaml")
