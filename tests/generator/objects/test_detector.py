"""The real detector on real images. Every other test replaces it."""

from functools import partial

import pytest
import torch

from generator.objects.classes import get_class_indices
from generator.objects.detector import detect_objects
from generator.objects.extraction import ObjectExtractor
from scenemill.core.label_sets import CAMVID11
from scenemill.datasets import open_dataset
from tests.fakes import draw_person, make_road_mask

EXTRACTOR = ObjectExtractor(CAMVID11, partial(detect_objects, device=torch.device("cpu")))


@pytest.mark.parametrize(
    ("name", "class_name", "expected"),
    [
        pytest.param("0001TP_008220", "car", [("bus", None)], id="bus labelled as a car"),
        pytest.param("0001TP_007890", "rider", [("rider", "bicycle")], id="cyclist"),
        pytest.param("0016E5_01890", "rider", [], id="three cyclists"),
        pytest.param("0001TP_007320", "person", [], id="two people"),
    ],
)
def test_camvid_objects_get_their_fine_classes(real_data, name, class_name, expected):
    dataset = open_dataset(f"camvid:{real_data}/camvid", "train")
    sample = dataset.read_sample([pair.name for pair in dataset.pairs].index(name))
    entries, candidate_count = EXTRACTOR.extract_objects(*sample, get_class_indices(class_name, CAMVID11))
    assert candidate_count > 0
    assert [(entry.class_name, entry.bike) for entry in entries] == expected


def test_a_label_on_an_empty_road_is_rejected():
    mask_HW = make_road_mask(CAMVID11)
    image_HW3 = CAMVID11.palette[mask_HW]
    draw_person(mask_HW, CAMVID11.get_class_index("person"), 100, 160, 60)
    assert EXTRACTOR.extract_objects(image_HW3, mask_HW, get_class_indices("person", CAMVID11)) == ([], 1)
