"""The rules that need only the mask. The detector here confirms every candidate."""

import numpy as np
import pytest

from generator.objects.bank import drop_overlapping_people
from generator.objects.classes import get_class_indices
from generator.objects.extraction import ObjectExtractor
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import IGNORE
from tests.fakes import confirm_candidate, draw_person, make_bank_entry, make_road_mask

get_index = CITYSCAPES19.get_class_index
EXTRACTOR = ObjectExtractor(CITYSCAPES19, confirm_candidate)


def extract_objects(mask_HW, class_name):
    class_indices = get_class_indices(class_name, CITYSCAPES19)
    return EXTRACTOR.extract_objects(CITYSCAPES19.palette[mask_HW], mask_HW, class_indices)[0]


@pytest.mark.parametrize(
    ("class_index", "window", "is_whole"),
    [
        pytest.param(get_index("road"), np.s_[:0], True, id="alone"),
        pytest.param(get_index("building"), np.s_[20:120, 60:100], True, id="building behind"),
        pytest.param(get_index("truck"), np.s_[80:130, 160:200], True, id="truck behind"),
        pytest.param(get_index("truck"), np.s_[110:170, 150:200], False, id="truck in front"),
        pytest.param(get_index("pole"), np.s_[20:170, 156:160], False, id="pole in front"),
        pytest.param(get_index("wall"), np.s_[140:160, 80:180], False, id="base behind a wall"),
        pytest.param(get_index("pole"), np.s_[135:150, 128:132], False, id="bollard in front"),
        pytest.param(IGNORE, np.s_[115:130, 120:135], False, id="unlabelled hole"),
        pytest.param(get_index("car"), np.s_[100:150, :100], False, id="cut by the frame"),
        pytest.param(get_index("car"), np.s_[128:150, 160:230], False, id="concave row"),
    ],
)
def test_a_car_is_extracted_only_if_nothing_hides_it(class_index, window, is_whole):
    mask_HW = make_road_mask(CITYSCAPES19)
    mask_HW[100:150, 100:160] = get_index("car")
    mask_HW[window] = class_index
    assert [entry.box for entry in extract_objects(mask_HW, "car")] == [(100, 100, 160, 150)] * is_whole


def test_a_rider_is_extracted_only_with_its_bike_and_a_ridden_bike_never_alone():
    mask_HW = make_road_mask(CITYSCAPES19)
    for left in (60, 200):
        draw_person(mask_HW, get_index("rider"), left, 150, 48)
    mask_HW[130:160, 200:220] = np.where(np.arange(20) < 3, mask_HW[130:160, 200:220], get_index("motorcycle"))
    (entry,) = extract_objects(mask_HW, "rider")
    assert (entry.bike, entry.box) == ("motorcycle", (200, 102, 220, 160))
    assert 0 < entry.azimuth < 15
    assert extract_objects(mask_HW, "motorcycle") == []


def test_height_follows_the_perspective_within_the_range_of_the_class():
    heights_m = []
    for top in (95, 50):
        mask_HW = make_road_mask(CITYSCAPES19)
        mask_HW[top:140, 100:160] = get_index("truck")
        heights_m += [entry.height_m for entry in extract_objects(mask_HW, "truck")]
    assert 1.8 <= heights_m[0] < heights_m[1] - 0.5 < 3.8


@pytest.mark.parametrize(("widths", "expected_count"), [([0.1, 0.1, 0.11, 0.17], 3), ([0.14, 0.14, 0.15, 0.17], 4)])
def test_a_head_is_too_wide_in_relation_to_the_others_of_its_dataset(widths, expected_count):
    mask_HW = np.full((4, 4), get_index("person"), np.uint8)
    entries = [make_bank_entry(mask_HW, "person", CITYSCAPES19, head_width=width) for width in widths]
    assert drop_overlapping_people(entries) == entries[:expected_count]
