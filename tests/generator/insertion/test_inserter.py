from collections import Counter

import numpy as np
import pytest

from generator.insertion.inserter import ObjectInserter
from generator.insertion.model import PlacementModel
from generator.insertion.placement import PlacementPredictor, PlacementRequest
from generator.objects.bank import ObjectBank
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from tests.fakes import make_bank_entry, make_road_mask

GREY = 92
"""The light of `make_bank_entry`."""
OBJECT_COLOR = 160, 40, 40
SOURCE_BACKGROUND = 0, 255, 0


def make_inserter(labels, parts, entry_fields):
    """Every entry is one object on a green background, which tints its outermost pixels."""
    mask_HW = make_road_mask(labels)
    image_HW3 = np.full((*mask_HW.shape, 3), SOURCE_BACKGROUND, np.uint8)
    for class_name, window in parts.items():
        mask_HW[window] = labels.get_class_index(class_name)
    image_HW3[91:149, 131:189] = OBJECT_COLOR
    entries = [make_bank_entry(mask_HW, labels=labels, **fields) for fields in entry_fields]
    bank = ObjectBank(entries, lambda _: (image_HW3, mask_HW), labels)
    return ObjectInserter(PlacementPredictor(PlacementModel.load(), labels), labels, None, bank)


def make_vehicle_inserter(*entry_fields):
    return make_inserter(CAMVID11, {"car": np.s_[90:150, 130:190]}, entry_fields)


def insert_object(inserter, class_name, seed, labels=CAMVID11, brightness=GREY, **options):
    mask_HW = make_road_mask(labels)
    image_HW3 = np.full((*mask_HW.shape, 3), brightness, np.uint8)
    requests = [PlacementRequest(class_name)]
    steps = inserter.insert_objects(image_HW3, mask_HW, requests, "exemplars", np.random.default_rng(seed), **options)
    return steps and steps[0]


def test_a_bus_in_the_class_car_is_inserted_at_the_size_of_a_bus():
    inserter = make_vehicle_inserter({"class_name": "car", "height_m": 1.5}, {"class_name": "bus", "height_m": 3.3})
    for seed in range(3):
        car, bus = (insert_object(inserter, class_name, seed) for class_name in ("car", "bus"))
        assert bus.layout.classes_R[-1] == CAMVID11.get_class_index("car")
        car_height, bus_height = (step.proposal.size.height * step.proposal.distance for step in (car, bus))
        assert bus_height / car_height == pytest.approx(3.3 / 1.5, rel=0.15)


def test_consecutive_samples_use_every_entry_equally():
    inserter = make_vehicle_inserter(*[{"class_name": "car"}] * 5)
    steps = [insert_object(inserter, "car", index, sequence_index=index) for index in range(10)]
    assert Counter(step.entry_index for step in steps) == dict.fromkeys(range(5), 2)


def test_a_vehicle_stays_near_the_direction_in_which_it_was_seen_or_the_mirrored_one():
    inserter = make_vehicle_inserter({"class_name": "car", "azimuth": 22})
    columns = [insert_object(inserter, "car", seed).proposal.box[1] for seed in range(8)]
    offsets = np.array([(extent.start + extent.stop) / 2 - 160 for extent in columns])
    assert np.abs(offsets).min() > 65
    assert offsets.min() < 0 < offsets.max()


def test_a_cutout_brings_no_background_and_is_relit():
    inserter = make_vehicle_inserter({"class_name": "car"})
    for brightness, expected_red in ((GREY, 160), (67, 123)):
        step = insert_object(inserter, "car", 0, brightness=brightness)
        assert step.image_HW3[..., 1].max() == brightness
        assert np.median(step.image_HW3[step.proposal.box][..., 0]) == pytest.approx(expected_red, abs=3)


def test_a_daylight_cutout_goes_into_a_dark_image_only_after_many_images_were_skipped():
    inserter = make_vehicle_inserter({"class_name": "car"})
    assert insert_object(inserter, "car", 0, brightness=30, skipped_count=0) is None
    assert insert_object(inserter, "car", 0, brightness=30, skipped_count=20)


def test_a_rider_and_its_bike_keep_their_own_classes():
    parts = {"rider": np.s_[90:120, 130:190], "bicycle": np.s_[120:150, 130:190]}
    inserter = make_inserter(CITYSCAPES19, parts, [{"class_name": "rider", "bike": "bicycle"}])
    step = insert_object(inserter, "rider", 0, CITYSCAPES19)
    assert [CITYSCAPES19.names[step.layout.classes_R[region]] for region in step.regions] == ["rider", "bicycle"]
    column_H = step.layout.mask_HW[step.proposal.box][:, 5]
    assert [CITYSCAPES19.names[index] for index in column_H[[1, -2]]] == ["rider", "bicycle"]
