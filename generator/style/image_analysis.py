"""What a simulator would know about a real image, estimated from the image and its mask: instances, lane paint and
the ego vehicle, with the appearance codes of its regions.

Shapes: H and W pixels, R regions, K classes followed by unlabelled and the ego vehicle, G grid cells, F features.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.signal import find_peaks

from generator.objects.lighting import measure_illumination
from generator.style.appearance import BLACK_LEVEL, CODED_CLASSES, GRID_SIDE, RegionAppearance, measure_regions
from generator.style.ego_vehicle import encode_ego_mask, find_ego_vehicle
from generator.style.image_regions import MIN_REGION_PIXELS, fill_from_nearest, fill_unlabelled_seams
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout

MAX_OBJECTS = 48
"""Per image, the largest first. The others remain in the region of their class."""
_PAINTED_CLASSES = frozenset({"road", "road line"})
_MIN_MARKING_CONTRAST = 0.22
"""The log ratio of lane paint to the road around it."""
_OBJECT_GRID_BLUR = 0.4
_BACKGROUND_GRID_BLUR = 0.7


@dataclass(frozen=True)
class ImageMeasurements:
    """The first K regions are the classes, and the others are objects."""

    appearance: RegionAppearance
    areas_R: np.ndarray
    geometry_RF: np.ndarray
    illumination_3: np.ndarray
    ego_mask_HW: np.ndarray
    """In the stored form."""


def analyze_image(image_HW3: np.ndarray, mask_HW: np.ndarray, labels: LabelSet) -> tuple[Layout, ImageMeasurements]:
    class_count = len(labels)
    is_ego_HW = find_ego_vehicle(image_HW3, mask_HW)
    mask_HW = fill_unlabelled_seams(mask_HW)
    is_ego_HW &= mask_HW == IGNORE
    regions_HW = np.minimum(mask_HW, class_count).astype(np.uint16) + is_ego_HW
    object_classes = _label_objects(image_HW3, mask_HW, labels, regions_HW)
    classes_R = np.array([*range(class_count + 2), *object_classes], np.uint8)
    is_road_HW = labels.make_membership_table(_PAINTED_CLASSES).take(mask_HW)
    layout = Layout(
        regions_HW,
        np.where(classes_R < class_count, classes_R, np.uint8(IGNORE)),
        markings_HW=find_markings(image_HW3, is_road_HW),
    )
    is_object_R = np.arange(len(classes_R)) >= class_count + 2
    boxes_R4, geometry_RF = measure_regions(layout, is_object_R)
    colors_R3, grids_RGG3, areas_R = _measure_colors(image_HW3, regions_HW, boxes_R4, is_object_R)
    return layout, ImageMeasurements(
        appearance=RegionAppearance(classes_R, labels.is_thing[classes_R], colors_R3, grids_RGG3, boxes_R4),
        areas_R=areas_R,
        geometry_RF=geometry_RF,
        illumination_3=measure_illumination(image_HW3),
        ego_mask_HW=encode_ego_mask(is_ego_HW),
    )


def find_markings(image_HW3: np.ndarray, is_road_HW: np.ndarray) -> np.ndarray:
    """Return (H, W) booleans: the road pixels that are brighter than the road on both sides (a white top-hat)."""
    # Red and green respond to both white and yellow paint.
    brightness_HW = cv2.addWeighted(image_HW3[..., 0], 0.5, image_HW3[..., 1], 0.5, 0) * is_road_HW
    kernel = np.ones((max(3, image_HW3.shape[1] // 40) | 1, max(3, image_HW3.shape[1] // 16) | 1), np.uint8)
    # Pixels outside the road must not lower the erosion. Blurring stops dark specks from lowering it.
    is_interior_HW = cv2.erode(is_road_HW.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    smooth_HW = np.where(is_interior_HW, cv2.blur(brightness_HW, (3, 3)), np.uint8(255))
    asphalt_HW = cv2.dilate(cv2.erode(smooth_HW, kernel) * is_interior_HW, kernel).astype(np.float32)
    threshold_HW = (asphalt_HW + 4 * BLACK_LEVEL) * np.exp(np.float32(_MIN_MARKING_CONTRAST)) - 4 * BLACK_LEVEL
    is_bright_HW = is_interior_HW & (brightness_HW > threshold_HW)
    # Thresholding at half of the local peak gives a line its true width, whatever its contrast.
    peak_HW = cv2.dilate(brightness_HW, np.ones((5, 5), np.uint8))
    return is_bright_HW & (brightness_HW > (peak_HW + asphalt_HW) / 2)


def _label_objects(image_HW3: np.ndarray, mask_HW: np.ndarray, labels: LabelSet, regions_HW: np.ndarray) -> list[int]:
    """Write a new region for every object to `regions_HW`, and return their classes."""
    objects = []
    is_present = np.bincount(mask_HW.ravel(), minlength=256) > 0
    for class_index in np.flatnonzero(labels.make_membership_table(CODED_CLASSES) & is_present):
        _, components_HW, statistics, _ = cv2.connectedComponentsWithStats((mask_HW == class_index).view(np.uint8))
        for component, (left, top, width, height, area) in enumerate(statistics):
            if component and area >= MIN_REGION_PIXELS:
                box = np.s_[top : top + height, left : left + width]
                is_inside_HW = components_HW[box] == component
                is_thing = labels.classes[class_index].is_thing
                instances = split_instances(image_HW3[box], is_inside_HW) if is_thing else [is_inside_HW]
                objects += [(int(class_index), box, instance_HW) for instance_HW in instances]
    objects = sorted(objects, key=lambda entry: -np.count_nonzero(entry[2]))[:MAX_OBJECTS]
    for region, (_, box, instance_HW) in enumerate(objects, start=len(labels) + 2):
        regions_HW[box][instance_HW] = region
    return [class_index for class_index, _, _ in objects]


def split_instances(image_HW3: np.ndarray, is_inside_HW: np.ndarray) -> list[np.ndarray]:
    """Split a connected component at the notches between roofs or heads, along image edges (a watershed)."""
    height, width = is_inside_HW.shape
    tops_W = is_inside_HW.argmax(axis=0)
    thicknesses_W = is_inside_HW.sum(axis=0)
    peaks, properties = find_peaks(np.pad(height - tops_W, 1), prominence=2, width=3)
    columns = peaks - 1
    # A mirror, or a hand, is a peak that is narrow or thin in comparison with the component.
    is_instance = properties["prominences"] >= 0.06 * thicknesses_W[columns]
    is_instance &= properties["widths"] >= 0.12 * thicknesses_W[columns]
    is_instance &= thicknesses_W[columns] >= 0.15 * height
    if is_instance.sum() < 2:
        return [is_inside_HW]
    markers_HW = np.zeros((height + 2, width + 2), np.int32)
    for marker, column in enumerate(columns[is_instance], start=1):
        markers_HW[1 + tops_W[column] : 2 + tops_W[column] + thicknesses_W[column] * 3 // 4, 1 + column] = marker
    # A checkerboard outside the component is flooded last.
    checkerboard_HW1 = (np.indices((height, width)).sum(axis=0) % 2 * 255).astype(np.uint8)[..., None]
    surface_HW3 = np.where(is_inside_HW[..., None], image_HW3, checkerboard_HW1)
    surface_HW3 = np.pad(surface_HW3, ((1, 1), (1, 1), (0, 0)))
    markers_HW = cv2.watershed(surface_HW3, markers_HW)[1:-1, 1:-1]
    markers_HW = fill_from_nearest(markers_HW, markers_HW > 0) * is_inside_HW
    return [markers_HW == marker for marker in np.unique(markers_HW[is_inside_HW])]


def _measure_colors(
    image_HW3: np.ndarray, regions_HW: np.ndarray, boxes_R4: np.ndarray, is_object_R: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (R, 3) mean colours, the (R, G, G, 3) grids and the (R,) areas."""
    height, width = regions_HW.shape
    region_count = len(boxes_R4)
    bins_HW = regions_HW.astype(np.intp)
    coordinates = [(2 * np.arange(side, dtype=np.float32) - side) / width for side in (width, height)]
    for axis, coordinate in ((1, coordinates[1][:, None]), (0, coordinates[0])):
        relative_HW = (coordinate - boxes_R4[:, axis].take(regions_HW)) / boxes_R4[:, 2 + axis].take(regions_HW)
        bins_HW = bins_HW * GRID_SIDE + ((relative_HW + 1) * (GRID_SIDE / 2)).astype(np.intp).clip(0, GRID_SIDE - 1)
    channels = (*(channel_HW.ravel() for channel_HW in cv2.split(image_HW3)), None)
    sums = [np.bincount(bins_HW.ravel(), channel, region_count * GRID_SIDE**2) for channel in channels]
    sums_R4GG = np.stack(sums).reshape(4, region_count, GRID_SIDE, GRID_SIDE).swapaxes(0, 1)
    totals_R4 = sums_R4GG.sum(axis=(2, 3))
    colors_R3 = totals_R4[:, :3] / np.maximum(totals_R4[:, 3:], 1)
    # A normalised convolution fills the empty cells; the kernel's floor makes distant ones tend to the mean.
    sigmas_R111 = np.where(is_object_R, _OBJECT_GRID_BLUR, _BACKGROUND_GRID_BLUR)[:, None, None, None]
    distances_GG = np.subtract.outer(np.arange(GRID_SIDE), np.arange(GRID_SIDE))
    kernels_R1GG = np.exp(-0.5 * (distances_GG / sigmas_R111) ** 2) + 0.002
    blurred_R4GG = kernels_R1GG @ sums_R4GG @ kernels_R1GG
    grids_R3GG = blurred_R4GG[:, :3] / np.maximum(blurred_R4GG[:, 3:], 1e-9) - colors_R3[..., None, None]
    grids_RGG3 = np.moveaxis(grids_R3GG, 1, 3).round().clip(-127, 127).astype(np.int8)
    return colors_R3.astype(np.float32), grids_RGG3, totals_R4[:, 3]
