from generator.style.label_mapping import merge_label_sets, narrow_label_set
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.core.labels import LabelSet


def test_the_finer_label_set_is_used_whichever_style_has_it():
    assert merge_label_sets(CAMVID11, CITYSCAPES19) == merge_label_sets(CITYSCAPES19, CAMVID11) == CITYSCAPES19


def test_custom_classes_retain_their_ids_and_gain_the_classes_that_they_lack():
    custom = LabelSet.parse({"classes": [{"name": "cone", "id": 28}, {"name": "auto", "covers": "car"}]}, "test")
    merged = merge_label_sets(custom, CITYSCAPES19)
    assert merged.classes[:2] == custom.classes
    assert merged.names[2:] == [name for name in CITYSCAPES19.names if name != "car"]


def test_a_coarse_class_trains_its_first_source_class():
    table = narrow_label_set(CAMVID11, CITYSCAPES19).make_conversion_table(CITYSCAPES19)
    names = {name: CITYSCAPES19.names[table[index]] for index, name in enumerate(CAMVID11.names)}
    assert (names["car"], names["tree"], names["sign"], names["road"]) == ("car", "vegetation", "traffic sign", "road")
