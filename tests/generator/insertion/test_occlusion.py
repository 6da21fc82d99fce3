import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from generator.insertion.occlusion import OcclusionEstimator
from scenemill.core.label_sets import CITYSCAPES19
from tests.fakes import make_flat_frame


@given(st.integers(52, 90), st.integers(52, 90))
def test_car_occludes_exactly_the_objects_that_are_farther_away(car_bottom, object_bottom):
    mask_HW = make_flat_frame(("car", 1, (40, 30, 90, car_bottom), 9.0)).semantic_HW
    box = np.s_[20:object_bottom, 80:100]
    is_nearer, is_ambiguous = OcclusionEstimator(mask_HW, CITYSCAPES19).find_occluders(box, horizon=48)
    is_car = mask_HW[box] == CITYSCAPES19.get_class_index("car")
    is_within_clearance = abs(car_bottom - object_bottom) <= 0.08 * (object_bottom - 48)
    assert np.array_equal(is_ambiguous, is_car & is_within_clearance)
    assert np.array_equal(is_nearer, is_car & (car_bottom > object_bottom and not is_within_clearance))
