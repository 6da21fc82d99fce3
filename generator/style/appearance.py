"""The colours of a layout's regions: each has a mean and a coarse grid of offsets from it, its appearance code.

In training they are measured in the real image. In generation, the background takes them from one reference image,
and every object from a real object of similar outline, position, illumination and viewpoint.

Shapes: R regions, N reference images, K classes followed by unlabelled and the ego vehicle, M real objects,
G cells of a grid along one side, F features. Boxes are (centre x, centre y, half-width, half-height), in half-widths
of the frame from its centre.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.source_classes import THINGS

GRID_SIDE = 6
GRID_SHAPE = (GRID_SIDE, GRID_SIDE, 3)
BLACK_LEVEL = 8
"""Added to a colour before its logarithm is taken."""
CODED_CLASSES = THINGS | {"traffic light", "traffic sign"}
"""Their regions have codes of their own. All regions of another class have one code, which spans the frame."""
VEHICLES = frozenset({"car", "truck", "bus"})
_GEOMETRY_WEIGHTS = np.array([1.0, 3.0, 1.5, 4.0], np.float32)
_BRIGHTNESS_WEIGHT = 1.5
_ILLUMINATION_WEIGHT = 0.7
_VIEWPOINT_WEIGHT = 1.5
_NEIGHBOR_COUNT = 6
_ILLUMINATION_NEIGHBOR_FRACTION = 0.1


@dataclass(frozen=True)
class RegionAppearance:
    classes_R: np.ndarray
    """Indices into K."""
    is_thing_R: np.ndarray
    colors_R3: np.ndarray
    """RGB in [0, 255]."""
    grids_RGG3: np.ndarray
    """int8 offsets from `colors_R3`."""
    boxes_R4: np.ndarray
    """The extent of every grid."""

    @classmethod
    def from_flat_colors(cls, classes_R: np.ndarray, colors_R3: np.ndarray, labels: LabelSet) -> Self:
        region_count = len(classes_R)
        return cls(
            classes_R=np.minimum(classes_R, len(labels)),
            is_thing_R=labels.is_thing[classes_R],
            colors_R3=colors_R3.astype(np.float32),
            grids_RGG3=np.zeros((region_count, *GRID_SHAPE), np.int8),
            boxes_R4=np.tile(np.array([0, 0, 1, 1], np.float32), (region_count, 1)),
        )


@dataclass(frozen=True)
class _Candidates:
    """The real objects of one class."""

    indices_M: np.ndarray
    illuminations_3M: np.ndarray
    features_FM: np.ndarray

    def measure_illumination(self, illumination_3: np.ndarray) -> np.ndarray:
        """Return the (M,) distances from `illumination_3`."""
        offsets_3M = illumination_3[:, None] - self.illuminations_3M
        return np.abs(offsets_3M).mean(axis=0)


@dataclass(frozen=True)
class AppearanceBank:
    """The codes that a style stores. Its references are those of the style's colour statistics."""

    illuminations_N3: np.ndarray
    """Log colours."""
    class_colors_NK3: np.ndarray
    class_grids_NKGG3: np.ndarray
    ego_masks_NHW: np.ndarray
    """The ego vehicle's coverage of every cell of a coarse grid, from 0 to 255."""
    object_classes_M: np.ndarray
    object_geometry_MF: np.ndarray
    object_illuminations_M3: np.ndarray
    object_colors_M3: np.ndarray
    object_grids_MGG3: np.ndarray

    def sample_appearance(
        self, layout: Layout, reference_index: int, labels: LabelSet, rng: np.random.Generator
    ) -> RegionAppearance:
        """The last region of `layout` must be the ego vehicle's.

        A region's mean colour does not depend on any outline, so it is retained when an edit moves an object.
        """
        classes_R = np.minimum(layout.classes_R, len(labels))
        classes_R[-1] = len(labels) + 1
        is_coded_R = labels.make_membership_table(CODED_CLASSES)[classes_R]
        is_vehicle_R = labels.make_membership_table(VEHICLES)[classes_R]
        boxes_R4, geometry_RF = measure_regions(layout, is_coded_R)
        colors_R3 = self.class_colors_NK3[reference_index, classes_R].astype(np.float32)
        grids_RGG3 = self.class_grids_NKGG3[reference_index, classes_R] * ~is_coded_R[:, None, None, None]
        illumination_3 = self.illuminations_N3[reference_index]
        quantiles_R2 = rng.random((len(classes_R), 2))
        yaws_R = np.full(len(classes_R), np.nan) if layout.yaws_R is None else layout.yaws_R
        viewpoints_R2 = encode_viewpoints(np.where(is_vehicle_R, yaws_R, np.nan))
        coded_classes = set(classes_R[is_coded_R].tolist())
        groups = [
            (np.flatnonzero(classes_R == class_index), candidates, candidates.measure_illumination(illumination_3))
            for class_index, candidates in self._candidates.items()
            if class_index in coded_classes
        ]
        for regions, candidates, illumination_distances_M in groups:
            pool_size = max(_NEIGHBOR_COUNT, int(_ILLUMINATION_NEIGHBOR_FRACTION * len(candidates.indices_M)))
            pool = candidates.indices_M[illumination_distances_M.argsort(kind="stable")[:pool_size]]
            donors = pool[(quantiles_R2[regions, 0] * len(pool)).astype(int)]
            log_gains_R3 = illumination_3 - self.object_illuminations_M3[donors]
            colors_R3[regions] = relight_colors(self.object_colors_M3[donors], log_gains_R3)

        features_RF = _build_features(geometry_RF, colors_R3, viewpoints_R2)
        # The viewpoint of a region without a yaw is NaN, and does not count.
        is_known_RF = ~np.isnan(features_RF)
        features_RF[~is_known_RF] = 0
        for regions, candidates, illumination_distances_M in groups:
            distances_RM = is_known_RF[regions] @ candidates.features_FM**2
            distances_RM -= 2 * features_RF[regions] @ candidates.features_FM
            distances_RM += (_ILLUMINATION_WEIGHT * illumination_distances_M) ** 2
            neighbor_count = min(_NEIGHBOR_COUNT, len(candidates.indices_M))
            neighbors = np.sort(distances_RM.argpartition(neighbor_count - 1)[:, :neighbor_count])
            chosen = neighbors[np.arange(len(regions)), (quantiles_R2[regions, 1] * neighbor_count).astype(int)]
            grids_RGG3[regions] = self.object_grids_MGG3[candidates.indices_M[chosen]]
        return RegionAppearance(classes_R, labels.is_thing[classes_R], colors_R3, grids_RGG3, boxes_R4)

    @cached_property
    def _candidates(self) -> dict[int, _Candidates]:
        """By class index."""
        viewpoints_M2 = estimate_viewpoints(self.object_grids_MGG3)
        features_MF = _build_features(self.object_geometry_MF, self.object_colors_M3, viewpoints_M2)
        candidates = {}
        for class_index in np.unique(self.object_classes_M).tolist():
            indices_M = np.flatnonzero(self.object_classes_M == class_index)
            illuminations_3M = self.object_illuminations_M3[indices_M].T.copy()
            candidates[class_index] = _Candidates(indices_M, illuminations_3M, features_MF[indices_M].T.copy())
        return candidates


def relight_colors(colors_3: np.ndarray, log_gains_3: np.ndarray) -> np.ndarray:
    return np.clip((colors_3.astype(np.float32) + BLACK_LEVEL) * np.exp(log_gains_3) - BLACK_LEVEL, 0, 255)


def measure_regions(layout: Layout, is_coded_R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (R, 4) boxes, and (R, F) geometry: log height, log aspect ratio, x, and the box's filled fraction."""
    width, height = layout.size
    boxes_R4 = np.tile(np.array([0, 0, 1, height / width], np.float32), (len(is_coded_R), 1))
    fill_fractions_R = np.ones(len(is_coded_R), np.float32)
    runs = layout.runs
    regions = np.flatnonzero(is_coded_R & (runs.areas_R > 0))
    starts_R2, stops_R2 = runs.boxes_R4[regions, :2], runs.boxes_R4[regions, 2:]
    sizes_R2 = stops_R2 - starts_R2
    # A pixel's coordinate is that of its top left corner, half a pixel before its centre.
    centers_R2 = starts_R2 + stops_R2 - (width + 1, height + 1)
    boxes_R4[regions] = np.hstack([centers_R2, sizes_R2]) / width
    fill_fractions_R[regions] = runs.areas_R[regions] / sizes_R2.prod(axis=1)
    x_R, _, half_widths_R, half_heights_R = boxes_R4.T
    geometry = np.log(half_heights_R), np.log(half_widths_R / half_heights_R), x_R, fill_fractions_R
    return boxes_R4, np.column_stack(geometry)


def encode_viewpoints(yaws_R: np.ndarray) -> np.ndarray:
    """Return (R, 2): how visible a vehicle's tail lights are, from 0 to 1, and that times their x within its box.

    At a yaw (KITTI's alpha) of -pi/2 a vehicle is seen from behind; at 0 it faces right, so its rear is on the left.
    """
    visibility_R = np.clip(0.5 - 1.5 * np.sin(yaws_R), 0, 1)
    return np.column_stack([visibility_R, -0.7 * np.cos(yaws_R) * visibility_R])


def estimate_viewpoints(grids_MGG3: np.ndarray) -> np.ndarray:
    """Like `encode_viewpoints`, for real objects, which have no yaw: tail lights are the red cells at mid-height."""
    red, green, blue = np.moveaxis(grids_MGG3[:, 1:-1].astype(np.float32), 3, 0)
    redness_MG = (red - (green + blue) / 2 - 3).clip(0).max(axis=1)
    visibility_M = np.tanh(redness_MG.max(axis=1) / 14)
    cell_x_G = (2 * np.arange(GRID_SIDE) + 1) / GRID_SIDE - 1
    return np.column_stack([visibility_M, visibility_M * (redness_MG @ cell_x_G) / (redness_MG.sum(axis=1) + 1e-6)])


def _build_features(geometry_MF: np.ndarray, colors_M3: np.ndarray, viewpoints_M2: np.ndarray) -> np.ndarray:
    brightness_M = np.log(colors_M3.mean(axis=1) + BLACK_LEVEL)
    return np.column_stack(
        [geometry_MF * _GEOMETRY_WEIGHTS, brightness_M * _BRIGHTNESS_WEIGHT, viewpoints_M2 * _VIEWPOINT_WEIGHT]
    )
