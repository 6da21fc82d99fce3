import numpy as np
import pytest
import torch

from generator.layout.features import GraphFeatures
from generator.layout.targets import RegionMap, RegionMapBatch
from scenemill.core.size import Size

NAN = float("nan")
ROAD, CAR = 0, 1


def make_map(distances):
    """From the left: unlabelled, road, and two cars. Every box is the whole frame."""
    no_values = np.full(3, NAN, np.float32)
    features = GraphFeatures(
        Size(8, 4),
        classes_N=np.array([ROAD, CAR, CAR]),
        is_object_N=np.array([False, True, True]),
        cells_N2=np.column_stack([no_values] * 2),
        depths_N=no_values,
        distances_N=np.float32(distances),
        boxes_N4=np.float32([[0, 0, 1, 1]] * 3),
        edges_E3=np.zeros((0, 3), np.int32),
    )
    return RegionMap(features, np.tile(np.uint8([0, 7, 2, 3]).repeat(2), (4, 1)), np.array([7, 2, 3]))


@pytest.mark.parametrize(
    ("distances", "expected_car_rows"),
    [
        ([1, 5, 9], [[NAN, 0, 1, 0], [NAN, 0, NAN, 1]]),
        ([1, 9, 5], [[NAN, 0, 1, NAN], [NAN, 0, 0, 1]]),
        ([1, NAN, 5], [[NAN, 0, 1, 0], [NAN, 0, 0, 1]]),
    ],
)
def test_only_unlabelled_pixels_and_nearer_objects_occlude(distances, expected_car_rows):
    maps = RegionMapBatch.from_maps([make_map([3, 2, 1]), make_map(distances)], torch.device("cpu"))
    masks_NSS = maps.crop_masks(torch.tensor([3, 4, 5]), 4)
    np.testing.assert_array_equal(masks_NSS[:, 0], [[NAN, 1, NAN, NAN], *expected_car_rows])


def test_background_outside_the_holes_is_context_and_the_rest_is_the_target():
    maps = RegionMapBatch.from_maps([make_map([1, 5, 9])] * 2, torch.device("cpu"))
    is_context_N = torch.tensor([True] * 3 + [False] * 3)
    top_half_BK4 = torch.tensor([[[-5, -5, 200, 32]]] * 2)
    context_BHWC, targets_BHWC = maps.split_background(is_context_N, top_half_BK4, torch.tensor([ROAD]))
    assert context_BHWC.mean((1, 2, 3)).tolist() == [1 / 8, 0]
    assert targets_BHWC.mean((1, 2, 3)).tolist() == [1 / 8, 1 / 4]
    assert context_BHWC[0, 16:, 16:32].all()
