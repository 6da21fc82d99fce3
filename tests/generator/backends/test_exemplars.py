import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from generator.backends.exemplars.compositing import ExemplarCompositor
from generator.backends.exemplars.index import ExemplarIndex, Exemplars
from generator.objects.bank import ObjectBank
from generator.style.color_statistics import ColorStatistics
from graphgen.graphs import build_scene_graph
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from tests.fakes import make_bank_entry, make_flat_frame, make_road_mask

POLE, ROAD, CAR = map(CAMVID11.names.index, ("pole", "road", "car"))
BRIGHTNESS_BY_CONDITION = (1.0, 0.25)
SIZE = 256, 128


def make_compositor(labels, mask_HW, **entry_fields):
    """There is one exemplar in class colours for each condition."""
    images = [(labels.palette[mask_HW] * brightness).astype(np.uint8) for brightness in BRIGHTNESS_BY_CONDITION]
    index = ExemplarIndex(Exemplars.from_images((image, mask_HW) for image in images), labels)
    entries = [make_bank_entry(mask_HW, labels=labels, image_index=number, **entry_fields) for number in range(2)]
    class_count = len(labels) + 1
    color_statistics = ColorStatistics(np.zeros((2, class_count, 3)), np.zeros((class_count, 3, 3)), np.array([0, 1]))
    return ExemplarCompositor(index, ObjectBank(entries, index.load_exemplar, labels), color_statistics, labels)


def compose_scene(compositor, *objects, labels=CAMVID11, reference_index=0, seed=0):
    graph = build_scene_graph(make_flat_frame(*objects, size=SIZE))
    layout = graph.to_layout(labels.get_class_index)
    return layout, compositor.compose_layout(graph, layout, reference_index, np.random.default_rng(seed))


@pytest.fixture(scope="module")
def compositor():
    """Its car has a notch between the wheels."""
    mask_HW = make_road_mask(CAMVID11, SIZE)
    mask_HW[60:100, 100:160] = CAR
    mask_HW[90:100, 120:140] = ROAD
    return make_compositor(CAMVID11, mask_HW, class_name="car")


def test_mask_follows_the_pasted_outline_and_an_occluding_pole_is_preserved(compositor):
    _, composite = compose_scene(
        compositor, ("car", 1, (100, 70, 160, 110), 9.0), ("pole", 0, (105, 40, 108, 120), 5.0)
    )
    mask = composite.layout.mask_HW
    assert (mask[102:108, 122:138] == ROAD).all()
    assert (mask[72:98, 110:158] == CAR).all()
    assert (mask[40:120, 105:108] == POLE).all()
    assert not composite.covered_HW[40:120, 105:108].any()


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([("car", 1, (100, 50, 160, 110), 9.0), ("wall", 0, (60, 90, 200, 120), 5.0)], id="behind a wall"),
        pytest.param([("car", 1, (100, 88, 160, 128), 9.0)], id="cut by the frame"),
        pytest.param([("bus", 1, (100, 70, 160, 110), 9.0)], id="bus in the class car"),
        pytest.param([("car", 1, (190, 70, 250, 110), 9.0)], id="seen from another direction"),
    ],
)
def test_an_object_that_no_entry_fits_is_left_to_the_network(compositor, objects):
    layout, composite = compose_scene(compositor, *objects)
    assert np.array_equal(composite.layout.mask_HW, layout.mask_HW)
    assert not composite.covered_HW[layout.mask_HW == CAR].any()


@pytest.mark.parametrize(("bike", "is_replaced"), [("bicycle", True), ("motorcycle", False)])
def test_a_rider_and_its_bike_are_replaced_together(bike, is_replaced):
    rider_index, bicycle_index = map(CITYSCAPES19.get_class_index, ("rider", "bicycle"))
    mask_HW = make_road_mask(CITYSCAPES19, SIZE)
    mask_HW[60:100, 120:140] = bicycle_index
    mask_HW[60:90, 120:140] = rider_index
    compositor = make_compositor(CITYSCAPES19, mask_HW, class_name="rider", bike="bicycle")
    objects = ("rider", 1, (110, 70, 130, 90), 9.0), (bike, 2, (110, 90, 130, 110), 9.0)
    _, composite = compose_scene(compositor, *objects, labels=CITYSCAPES19)
    assert len(composite.layout.cutout_regions) == 2 * is_replaced
    rider_height = 30 if is_replaced else 20
    expected = [rider_index] * rider_height + [CITYSCAPES19.get_class_index(bike)] * (40 - rider_height)
    assert composite.layout.mask_HW[70:110, 120].tolist() == expected


@given(st.integers(0, 99), st.integers(0, 250), st.integers(30, 120), st.integers(4, 70), st.sampled_from([0, 1]))
def test_pasted_pixels_match_their_class_and_the_requested_condition(
    compositor, seed, left, top, height, reference_index
):
    car = "car", 1, (left, top, left + height * 3 // 2, top + height), 9.0
    _, composite = compose_scene(compositor, car, reference_index=reference_index, seed=seed)
    expected = CAMVID11.palette[composite.layout.mask_HW] * BRIGHTNESS_BY_CONDITION[reference_index]
    is_mismatch = np.abs(composite.image_HW3 - expected).max(axis=2)[composite.covered_HW] > 30
    assert composite.covered_HW.mean() > 0.3
    # The tolerance allows for shadows and the exemplar's soft edges.
    assert is_mismatch.mean() < 0.06
