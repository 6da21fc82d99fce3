import numpy as np
import pytest

from generator.insertion.composites import CompositeImages, list_pasted_classes
from scenemill.core.label_sets import CAMVID11
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.datasets import LabelledImages, scan_dataset

SKY, ROAD, FENCE, CAR, PERSON, POLE = map(CAMVID11.get_class_index, ("sky", "road", "fence", "car", "person", "pole"))


class PaletteImages(LabelledImages):
    """Each pixel has the palette colour of its class."""

    title = "palette"

    def __init__(self, masks, labels=CAMVID11):
        self.masks, self.labels = masks, labels

    def __len__(self):
        return len(self.masks)

    def get_name(self, index):
        return str(index)

    def is_generated(self, index):
        return False

    def read_sample(self, index):
        return self.labels.palette[self.masks[index]], self.masks[index]


def make_street(*boxes, scale=1):
    """Sky over road, with (class, left, top, right, bottom) boxes in 200x100 pixels."""
    mask = np.full((100, 200), SKY, np.uint8)
    mask[55:] = ROAD
    for class_index, left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = class_index
    return mask.repeat(scale, 0).repeat(scale, 1)


def create_masks(masks, class_indices=(PERSON, POLE), count=12):
    images = CompositeImages([scan_dataset(PaletteImages(masks))], list(class_indices), count, 0)
    return np.stack([images.read_sample(index)[1] for index in range(count)])


def test_only_rare_foreground_classes_are_pasted():
    mask = make_street((CAR, 0, 50, 60, 90), (FENCE, 70, 45, 80, 55), (PERSON, 100, 50, 106, 70))
    assert list_pasted_classes(scan_dataset(PaletteImages([mask]))) == [PERSON]


def test_a_class_that_no_source_supplies_is_pasted():
    mask = np.pad(np.ones((4, 4), np.uint8), 30)
    assert list_pasted_classes(
        scan_dataset(PaletteImages([mask], LabelSet(name="works", classes=["road", "cone"])))
    ) == [1]


@pytest.mark.parametrize("seed", range(5))
def test_masks_match_images_of_any_size_and_depend_only_on_seed_and_index(seed):
    rng = np.random.default_rng(seed)
    masks = [
        make_street((PERSON, left, 45, left + 10, bottom), scale=scale)
        for left, bottom, scale in rng.integers((20, 65, 1), (170, 85, 4), (6, 3))
    ]
    statistics = scan_dataset(PaletteImages(masks))
    images = CompositeImages([statistics], [PERSON], 6, seed)
    composites = list(map(images.create_composite, range(6)))
    assert sorted(composite.background_name for composite in composites) == list("012345")
    for composite in composites:
        background = masks[int(composite.background_name)]
        is_pasted = composite.mask_HW != background
        assert set(composite.mask_HW[is_pasted]) == {PERSON}
        assert set() < set(composite.source_hashes) <= set(statistics.image_hashes)
        errors = np.abs(composite.image_HW3.astype(int) - CAMVID11.palette[composite.mask_HW]).max(axis=2)
        assert np.median(errors[is_pasted]) <= 1  # Only the seams are blended.
        assert np.median(errors[~is_pasted]) == 0
    reread_image, _ = CompositeImages([statistics], [PERSON], 100, seed).read_sample(5)
    assert np.array_equal(reread_image, composites[5].image_HW3)


def test_resized_composites_have_the_same_objects():
    masks = [make_street((PERSON, 40 * index, 45, 40 * index + 12, 80), scale=4) for index in range(1, 5)]
    datasets = [scan_dataset(PaletteImages(masks))]
    large, small = (CompositeImages(datasets, [PERSON], 1, 0, width).read_sample(0)[1] for width in (None, 400))
    assert small.shape == (200, 400)
    assert np.mean(large[::2, ::2][small == PERSON] == PERSON) > 0.9


@pytest.mark.parametrize(("person_bottom", "is_car_occluded"), [(66, False), (92, True)])
def test_the_object_with_the_lower_base_is_in_front(person_bottom, is_car_occluded):
    mask = make_street((CAR, 110, 30, 190, 48), (CAR, 186, 48, 190, 78), (PERSON, 45, 25, 55, person_bottom))
    assert np.any(create_masks([mask])[:, mask == CAR] == PERSON) == is_car_occluded


def test_unlabelled_pixels_are_not_covered():
    mask = make_street((IGNORE, 100, 30, 200, 60), (PERSON, 45, 25, 55, 80))
    masks = create_masks([mask])
    assert np.all(masks[:, mask == IGNORE] == IGNORE)
    assert np.any(masks[:, 60:, 100:] == PERSON)


@pytest.mark.parametrize(
    "boxes",
    [[(PERSON, 0, 40, 8, 80)], [(PERSON, 50, 30, 60, 50), (CAR, 30, 50, 80, 80)]],
    ids=["at the side", "behind a car"],
)
def test_fragments_of_people_are_not_pasted(boxes):
    mask = make_street(*boxes)
    assert np.all(create_masks([mask]) == mask)


def test_a_standing_object_is_pasted_only_on_the_ground():
    masks = create_masks([make_street((FENCE, 100, 0, 200, 100), (POLE, 48, 20, 52, 80))])
    assert not np.any(masks[:, :, 105:] == POLE)
    assert np.any(masks[:, :, 60:100] == POLE)
