"""Rule-based textures for layouts, on which the pseudo-labelling teacher trains when no real image has labels.

Sky is pale, trees are noisy and green or leafless, walls have windows, and vehicles have glass above tyres.
These rules are the only class prior of a style that is trained without labels.
"""

import cv2
import numpy as np
from scipy.ndimage import find_objects

from scenemill.core.layout import Layout
from scenemill.core.source_classes import SOURCE_CLASSES

_GREY = (120, 120, 120)
_DEFAULT_COLORS = [(30, 30, 35), (190, 190, 195), (140, 30, 30), (40, 55, 110), (95, 100, 105)]
_MASONRY_COLORS = [(140, 90, 70), (190, 175, 150), (130, 125, 120), (200, 200, 195), (100, 85, 75)]
_CLASS_COLORS = {
    "sky": [(235, 240, 248), (160, 195, 235), (195, 200, 210)],
    "road": [(85, 85, 90), (110, 108, 108)],
    "road line": [(215, 215, 210)],
    "sidewalk": [(145, 138, 130), (115, 112, 112)],
    "vegetation": [(55, 80, 40), (85, 110, 50), (70, 65, 50)],
    "terrain": [(85, 120, 50), (110, 115, 65)],
    "building": _MASONRY_COLORS,
    "wall": _MASONRY_COLORS,
    "fence": [(45, 45, 45), (120, 95, 70)],
    "pole": [(50, 50, 55), (140, 142, 145)],
    "traffic light": [(25, 25, 25)],
    "traffic sign": [(190, 35, 35), (35, 75, 170), (220, 190, 40)],
}
_VEHICLES = {"car", "truck", "bus", "train"}
_PEOPLE = {"person", "rider"}
_GLASS = (45, 55, 65)
_TYRE = (15, 15, 15)
_SKIN = (170, 125, 100)
_BARK = (62, 55, 45)


def render_textures(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Return an (H, W, 3) image. The class indices of `layout` refer to SOURCE_CLASSES."""
    height, width = layout.regions_HW.shape
    image_HW3 = np.full((height, width, 3), _GREY, np.float32)
    fine_noise_HW = _sample_value_noise(layout, 2, rng)
    coarse_noise_HW = _sample_value_noise(layout, 7, rng)
    sky_3 = rng.choice(_CLASS_COLORS["sky"])
    is_winter = rng.random() < 0.5
    for region, box in enumerate(find_objects(layout.regions_HW + 1)):
        if box and layout.classes_R[region] < len(SOURCE_CLASSES):
            class_name = SOURCE_CLASSES[layout.classes_R[region]]
            inside_HW = layout.regions_HW[box] == region
            colors_HW3 = _render_region(class_name, inside_HW, rng)
            roughness = {"vegetation": 0.25, "terrain": 0.12}.get(class_name, 0.05) * rng.uniform(0.3, 1.3)
            colors_HW3 *= np.exp(roughness * (fine_noise_HW[box] + coarse_noise_HW[box]))[..., None]
            if class_name == "sky":
                colors_HW3[:] = sky_3
            elif class_name == "vegetation" and is_winter and box[0].start < 0.4 * height:
                colors_HW3 = _render_leafless_tree(inside_HW, sky_3, rng)
            image_HW3[box][inside_HW] = colors_HW3[inside_HW]
    illumination_HW1 = rng.uniform(0.35, 1.1) * np.exp(0.08 * _sample_value_noise(layout, 64, rng))[..., None]
    return cv2.GaussianBlur(image_HW3 * illumination_HW1, (0, 0), 0.7).clip(0, 255).astype(np.uint8)


def _render_region(class_name: str, inside_HW: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    colors_HW3 = np.empty((*inside_HW.shape, 3), np.float32)
    colors_HW3[:] = rng.choice(_CLASS_COLORS.get(class_name, _DEFAULT_COLORS)) * rng.uniform(0.85, 1.15)
    rows_HW, columns_HW = np.indices(inside_HW.shape)
    x_HW, y_HW = columns_HW / inside_HW.shape[1], rows_HW / len(inside_HW)
    if class_name == "building":
        # Storeys follow the roof line, which gives them perspective.
        storeys_HW = inside_HW.cumsum(axis=0) / np.maximum(inside_HW.sum(axis=0), 1) * rng.integers(3, 7)
        bays_HW = columns_HW / max(6, len(inside_HW) / rng.uniform(5, 10))
        colors_HW3[(storeys_HW % 1 > 0.35) & (bays_HW % 1 > 0.4)] *= rng.uniform(0.7, 1.5)
        colors_HW3[(abs(storeys_HW % 1 - 0.68) < 0.26) & (abs(bays_HW % 1 - 0.7) < 0.22)] = _GLASS
        for _ in range(rng.integers(12)):  # Doors, shop fronts and ledges.
            corner_2 = rng.uniform((0, 0.45), 1) * inside_HW.shape[::-1]
            opposite_corner_2 = corner_2 + rng.uniform(0.02, 0.35, 2) * len(inside_HW)
            color = rng.choice(_DEFAULT_COLORS + _MASONRY_COLORS) * rng.uniform(0.2, 1)
            cv2.rectangle(colors_HW3, corner_2.astype(int), opposite_corner_2.astype(int), color.tolist(), -1)
    elif class_name == "road":
        for _ in range(rng.integers(5)):  # Lane markings, which converge at the horizon.
            endpoints_22 = np.array([[rng.uniform(0.4, 0.6), 0], [rng.uniform(-0.3, 1.3), 1]]) * inside_HW.shape[::-1]
            markings_HW = cv2.line(
                np.zeros(inside_HW.shape, np.uint8), *endpoints_22.astype(int), 1, int(rng.integers(1, 5))
            )
            colors_HW3[(markings_HW > 0) & (np.log(y_HW + 0.05) * 2 % 1 < rng.uniform(0.4, 1.3))] = 210
    elif class_name in _VEHICLES:
        colors_HW3[(abs(y_HW - 0.22) < 0.14) & (abs(x_HW - 0.5) < 0.36)] = _GLASS
        colors_HW3[(abs(y_HW - 0.52) < 0.05) & (abs(x_HW - 0.5) > 0.33)] = (200, 40, 30)
        colors_HW3[y_HW > 0.78] = _TYRE
    elif class_name in _PEOPLE:
        colors_HW3[y_HW > 0.52] = rng.choice(_DEFAULT_COLORS) * 0.5
        colors_HW3[y_HW < 0.14] = _SKIN
    elif class_name == "sidewalk":
        colors_HW3[cv2.erode(inside_HW.view(np.uint8), np.ones((5, 5), np.uint8)) == 0] *= 1.3
    elif class_name == "fence":
        colors_HW3[columns_HW % 5 < 2] = 150
    elif class_name == "traffic sign":
        colors_HW3[(x_HW - 0.5) ** 2 + (y_HW - 0.5) ** 2 < 0.08] = 230
    return colors_HW3


def _render_leafless_tree(inside_HW: np.ndarray, sky_3: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw twigs that diverge upwards, over the sky colour."""
    height, width = inside_HW.shape
    starts_N2 = rng.random((int(height * width * rng.uniform(0.03, 0.09)) + 1, 2)) * (width, height)
    angles_N = rng.normal(0, 0.6, len(starts_N2))
    ends_N2 = starts_N2 + rng.uniform(4, 22, (len(starts_N2), 1)) * np.column_stack(
        [np.sin(angles_N), -np.cos(angles_N)]
    )
    twigs_HW = np.zeros((2 * height, 2 * width), np.uint8)
    cv2.polylines(twigs_HW, (2 * np.stack([starts_N2, ends_N2], axis=1)).astype(np.int32), False, 255, 1, cv2.LINE_AA)
    opacity_HW1 = cv2.resize(twigs_HW, (width, height), interpolation=cv2.INTER_AREA)[..., None] / 255
    opacity_HW1 = np.clip(opacity_HW1 + np.linspace(0, 1, height)[:, None, None] ** 2, 0, 1)
    return sky_3 + opacity_HW1 * (np.array(_BARK) * rng.uniform(0.5, 1.4) - sky_3)


def _sample_value_noise(layout: Layout, cell_size: int, rng: np.random.Generator) -> np.ndarray:
    grid = rng.standard_normal((layout.size.height // cell_size + 2, layout.size.width // cell_size + 2), np.float32)
    return cv2.resize(grid, layout.size, interpolation=cv2.INTER_CUBIC)
