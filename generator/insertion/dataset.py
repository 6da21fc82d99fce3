"""Training examples for the placement model: a simulated scene with some objects removed, and the targets.

Shapes: T insertion steps, H and W pixels, R regions, S outline side.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from generator.insertion.scene_encoding import (
    FIRST_THING_CATEGORY,
    INSERTABLE_CLASSES,
    MAP_SIZE,
    OTHER_CATEGORY,
    SceneFeatures,
    make_category_lookup,
)
from generator.layout.heads import OUTLINE_SIDE
from generator.objects.classes import RIDER_CLASSES
from generator.style.image_regions import fill_from_nearest
from scenemill.core.graph import SceneGraph
from scenemill.core.images import resize_mask
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES

INSERTIONS_PER_EXAMPLE = 2
_MIN_HEIGHT_FRACTION = 0.06
_CATEGORY_LOOKUP = make_category_lookup(list(SOURCE_CLASSES))
_DROPOUT_CATEGORIES = _CATEGORY_LOOKUP[
    [SOURCE_CLASSES.index(name) for name in ("sidewalk", "fence", "pole", "traffic sign")]
]
"""Categories that real datasets often leave unlabelled."""


@dataclass(frozen=True)
class UnoccludedInstance:
    """An object that is neither occluded nor truncated."""

    class_index: int
    """Index into INSERTABLE_CLASSES."""
    box: tuple[int, int, int, int]
    mask_HW: np.ndarray
    pixels_per_metre: float


@dataclass(frozen=True)
class PlacementScene:
    categories_HW: np.ndarray
    horizon: float
    camera_height: float
    instances: list[UnoccludedInstance]

    @classmethod
    def from_graph(cls, graph: SceneGraph) -> "PlacementScene":
        """`graph` must have masks, distances and a camera."""
        camera = graph.camera
        assert camera and camera.height and camera.pitch is not None
        # Bikes are labelled as riders here, so that each ridden bike merges with its rider.
        layout = graph.to_layout(lambda name: SOURCE_CLASSES.index("rider" if name in RIDER_CLASSES else name))
        ridden_regions = {bike for _, bike in graph.find_rider_bike_pairs()}
        horizon = camera.cy + camera.fy * math.tan(math.radians(camera.pitch))
        nodes = [
            node for node in graph.nodes if node.class_name in INSERTABLE_CLASSES and node.region and node.distance
        ]
        distances_R = np.full(len(layout.classes_R), np.inf)
        distances_R[[node.region or 0 for node in nodes]] = [node.distance for node in nodes]
        instances = []
        for node in nodes:
            mask_HW = layout.regions_HW == node.region
            left, top, width, height = cv2.boundingRect(mask_HW.view(np.uint8))
            right, bottom = left + width, top + height
            if height < _MIN_HEIGHT_FRACTION * layout.size.height or not node.distance or left == 0 or top == 0:
                continue
            padded_box = slice(top - 1, bottom + 1), slice(left - 1, right + 1)
            is_occluded = (distances_R[layout.regions_HW[padded_box]] < node.distance).mean() > 0.02
            is_grounded = abs((bottom - horizon) * node.distance / camera.fy / camera.height - 1) < 0.45
            if right < layout.size.width and bottom < layout.size.height and is_grounded and not is_occluded:
                class_name = "rider" if node.region in ridden_regions else node.class_name
                instance = UnoccludedInstance(
                    class_index=list(INSERTABLE_CLASSES).index(class_name),
                    box=(left, top, right, bottom),
                    mask_HW=mask_HW[top:bottom, left:right].copy(),
                    pixels_per_metre=camera.fy / node.distance,
                )
                instances.append(instance)
        return cls(_CATEGORY_LOOKUP[layout.mask_HW], horizon, camera.height, instances)


@dataclass(frozen=True)
class PlacementExample:
    features: SceneFeatures
    maps_THW: np.ndarray
    """The category map before each insertion."""
    classes_T: np.ndarray
    camera_2: np.ndarray
    """The normalized horizon row and the inverse camera height."""
    boxes_T4: np.ndarray
    scales_T: np.ndarray
    """Frame heights per metre at each object's distance."""
    outlines_TSS: np.ndarray


def sample_placement_example(scene: PlacementScene, rng: np.random.Generator) -> PlacementExample:
    """Remove random instances from `scene`, and take a random crop that contains their boxes."""
    # Sampling is class-balanced, because cars and people would otherwise dominate.
    classes_N = np.array([instance.class_index for instance in scene.instances])
    keys_N = rng.gumbel(size=len(classes_N)) - np.log(np.bincount(classes_N)[classes_N])
    targets = [scene.instances[index] for index in np.argsort(-keys_N)[:INSERTIONS_PER_EXAMPLE]]
    boxes_T4 = np.array([target.box for target in targets])
    categories_HW = scene.categories_HW.copy()
    crop_start_2, crop_stop_2 = _sample_crop(Size.from_array(categories_HW), boxes_T4, rng)
    for target in targets:
        _erase_instance(categories_HW, target, rng)

    dropout_lookup = np.arange(256, dtype=np.uint8)
    dropout_lookup[_DROPOUT_CATEGORIES[rng.random(len(_DROPOUT_CATEGORIES)) < 0.06]] = OTHER_CATEGORY
    is_flipped = rng.random() < 0.5
    column_step = -1 if is_flipped else 1
    # A view, so it reflects the instances restored below.
    crop_HW = categories_HW[crop_start_2[1] : crop_stop_2[1], crop_start_2[0] : crop_stop_2[0]][:, ::column_step]
    features = SceneFeatures.from_categories(cv2.LUT(crop_HW, dropout_lookup))
    maps = []
    for target in targets:
        maps.append(cv2.LUT(resize_mask(crop_HW, MAP_SIZE), dropout_lookup))
        left, top, right, bottom = target.box
        box = np.s_[top:bottom, left:right]
        np.copyto(categories_HW[box], scene.categories_HW[box], where=target.mask_HW)

    crop_size_2 = crop_stop_2 - crop_start_2
    boxes_T4 = (boxes_T4 - np.tile(crop_start_2, 2)) / np.tile(crop_size_2, 2)
    if is_flipped:
        boxes_T4[:, ::2] = 1 - boxes_T4[:, 2::-2]
    outline_size = OUTLINE_SIDE, OUTLINE_SIDE
    outlines = [cv2.resize(target.mask_HW[:, ::column_step].astype(np.float32), outline_size) for target in targets]
    horizon = (scene.horizon - crop_start_2[1]) / crop_size_2[1]
    scales_T = np.array([target.pixels_per_metre for target in targets]) / crop_size_2[1]
    return PlacementExample(
        features=features,
        maps_THW=np.stack(maps),
        classes_T=np.array([target.class_index for target in targets]),
        camera_2=np.array((horizon, 1 / scene.camera_height), np.float32),
        boxes_T4=boxes_T4.astype(np.float32),
        scales_T=scales_T.astype(np.float32),
        outlines_TSS=np.array(outlines, np.float32),
    )


def _sample_crop(size: Size, boxes_T4: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the (x, y) start and stop of a crop that contains `boxes_T4`."""
    size_2 = np.array(size)
    margin_2 = (size_2 * (rng.uniform(0, 0.4), rng.uniform(0, 0.35)) * (rng.random(2) < 0.7)).astype(int)
    offset_2 = rng.integers(margin_2 + 1)
    start_2 = np.minimum(offset_2, boxes_T4[:, :2].min(axis=0))
    stop_2 = np.maximum(size_2 - margin_2 + offset_2, boxes_T4[:, 2:].max(axis=0))
    return start_2, stop_2


def _erase_instance(categories_HW: np.ndarray, instance: UnoccludedInstance, rng: np.random.Generator) -> None:
    """Inpaint the instance, and the same shape at decoy columns so that artifacts do not leak the target location."""
    left, top, right, bottom = instance.box
    for x in (left, *rng.integers(1, categories_HW.shape[1] - right + left, 2)):
        window_HW = categories_HW[top - 1 : bottom + 1, x - 1 : x + right - left + 1]
        if x == left or not ((window_HW >= FIRST_THING_CATEGORY) & (window_HW < OTHER_CATEGORY)).any():
            window_HW[:] = fill_from_nearest(window_HW, ~np.pad(instance.mask_HW, 1))
