"""Lane paint, instances, the ego vehicle and the camera, found in drawn images whose true values are known."""

import cv2
import numpy as np
import pytest

from generator.style.appearance import encode_viewpoints, estimate_viewpoints
from generator.style.bank_building import build_appearance_bank
from generator.style.camera_estimation import estimate_camera
from generator.style.ego_vehicle import draw_ego_vehicle, find_ego_vehicle
from generator.style.image_analysis import analyze_image
from scenemill.core.label_sets import CITYSCAPES19 as LABELS
from scenemill.core.labels import IGNORE
from scenemill.core.layout import Layout
from scenemill.core.seeds import make_rng

ROAD, SKY, CAR, PERSON = map(LABELS.get_class_index, ("road", "sky", "car", "person"))


def draw_street(horizon=64):
    image = np.full((128, 256, 3), 80, np.uint8)
    mask = np.full((128, 256), ROAD, np.uint8)
    image[:horizon], mask[:horizon] = 220, SKY
    return image, mask


def test_paint_is_found_inside_the_road_but_a_sunlit_half_is_not():
    image, mask = draw_street()
    image[64:, 150:] = 140
    is_paint = cv2.line(np.zeros(mask.shape, np.uint8), (40, 120), (110, 70), 1, 2) > 0
    image[is_paint] = 200
    assert np.array_equal(analyze_image(image, mask, LABELS)[0].markings_HW, is_paint)


def test_touching_cars_are_split_along_their_colour_edge():
    image, mask = draw_street()
    for center, color in (((80, 80), (200, 30, 30)), ((125, 80), (30, 30, 200))):
        cv2.ellipse(image, center, (30, 20), 0, 0, 360, color, -1)
        cv2.ellipse(mask, center, (30, 20), 0, 0, 360, CAR, -1)
    layout, measurements = analyze_image(image, mask, LABELS)
    colors = measurements.appearance.colors_R3[layout.regions_HW[80, [70, 135]]]
    np.testing.assert_allclose(colors, [(200, 30, 30), (30, 30, 200)], atol=8)


@pytest.mark.parametrize(("top", "is_ego"), [(105, True), (64, False)])
def test_a_bonnet_is_the_ego_vehicle_and_an_unlabelled_road_is_not(top, is_ego):
    image, mask = draw_street()
    mask[top:] = IGNORE
    assert np.array_equal(find_ego_vehicle(image, mask), (mask == IGNORE) & is_ego)


def test_drawn_ego_vehicle_is_unlabelled_and_hides_at_most_half_of_an_object():
    image, mask = draw_street()
    mask[102:] = IGNORE
    stored_mask = analyze_image(image, mask, LABELS)[1].ego_mask_HW
    regions = (np.arange(128) >= 64).repeat(256).reshape(128, 256).astype(np.uint16)
    classes = np.array([SKY, ROAD, PERSON], np.uint8)
    drawn = draw_ego_vehicle(Layout(regions, classes, markings_HW=regions > 0), stored_mask, LABELS)
    assert (drawn.mask_HW == IGNORE).sum() / 256 == pytest.approx(26, abs=1)
    assert np.array_equal(drawn.markings_HW, drawn.mask_HW == ROAD)

    regions[100:120, 50:60] = 2
    drawn = draw_ego_vehicle(Layout(regions, classes), stored_mask, LABELS)
    assert 100 <= (drawn.mask_HW == PERSON).sum() < 200
    assert (drawn.mask_HW[-1] == IGNORE).all()


@pytest.mark.parametrize(("camera_height", "horizon"), [(1.2, 50), (2.0, 70)])
def test_camera_height_and_horizon_are_recovered_from_cars(camera_height, horizon):
    rng = make_rng("cars")
    measurements = []
    for _ in range(24):
        image, mask = draw_street(horizon)
        for left, height in ((20, rng.integers(8, 12)), (120, rng.integers(30, 40))):
            base = horizon + round(height * camera_height / 1.55)
            mask[base - height : base, left : left + 2 * height] = CAR
        measurements.append(analyze_image(image, mask, LABELS)[1])
    camera = estimate_camera(measurements, LABELS)
    assert np.mean(camera.height) == pytest.approx(camera_height, abs=0.06)
    focal_length = 128 / np.tan(np.radians(np.mean(camera.fov) / 2))
    assert 64 + focal_length * np.tan(np.radians(np.mean(camera.pitch))) == pytest.approx(horizon, abs=1.5)
    assert estimate_camera(measurements[:5], LABELS) is None


@pytest.mark.parametrize("yaw", [-np.pi / 2, np.pi / 2, -0.3, 0.3 - np.pi])
def test_a_cars_code_has_its_tail_lights_where_its_yaw_puts_them(yaw):
    measurements = []
    for lamp_columns in ([], [104, 136], [104], [136]):
        image, mask = draw_street()
        mask[60:90, 100:148] = CAR
        for column in lamp_columns:
            image[70:80, column : column + 8] = 230, 20, 20
        layout, measured = analyze_image(image, mask, LABELS)
        measurements += [measured] * 6
    bank = build_appearance_bank(measurements, [0], len(LABELS))
    layout = Layout(layout.regions_HW, layout.classes_R, yaws_R=np.full(len(layout.classes_R), yaw, np.float32))
    layout = draw_ego_vehicle(layout, bank.ego_masks_NHW[0], LABELS)
    grid = bank.sample_appearance(layout, 0, LABELS, make_rng("code")).grids_RGG3[layout.regions_HW[70, 120]]
    np.testing.assert_allclose(estimate_viewpoints(grid[None]), encode_viewpoints(np.array([yaw])), atol=0.2)
