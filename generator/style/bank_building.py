"""Collecting a style's appearance bank from the analyses of its training images.

Shapes: N reference images, K classes followed by unlabelled and the ego vehicle, R regions, G grid cells.
"""

from collections.abc import Sequence

import numpy as np

from generator.style.appearance import BLACK_LEVEL, AppearanceBank, relight_colors
from generator.style.image_analysis import ImageMeasurements
from scenemill.core.seeds import get_evenly_spaced_indices

_MAX_OBJECTS_BY_CLASS = 800
_MIN_RELATIVE_AREA = 0.25
"""Of the class's median area. A smaller patch is often mislabelled, or mixed with its surroundings."""


def build_appearance_bank(
    measurements: Sequence[ImageMeasurements], reference_indices: Sequence[int], class_count: int
) -> AppearanceBank:
    references = [measurements[index] for index in reference_indices]
    background_count = class_count + 2
    illuminations_N3 = np.stack([reference.illumination_3 for reference in references])
    grids_NKGG3 = np.stack([reference.appearance.grids_RGG3[:background_count] for reference in references])
    areas_NK = np.zeros((len(references), background_count))
    colors_NK3 = np.zeros((*areas_NK.shape, 3))
    for areas_K, colors_K3, reference in zip(areas_NK, colors_NK3, references, strict=True):
        appearance = reference.appearance
        np.add.at(areas_K, appearance.classes_R, reference.areas_R)
        color_sums_R3 = appearance.colors_R3 * reference.areas_R[:, None]
        np.add.at(colors_K3, appearance.classes_R, color_sums_R3)
    colors_NK3 /= np.maximum(areas_NK, 1)[..., None]
    for class_index, areas_N in enumerate(areas_NK.T):
        if not areas_N.any():
            colors_NK3[:, class_index] = np.exp(illuminations_N3) - BLACK_LEVEL
            continue
        # An ego mask must retain its own colours.
        min_area = 1 if class_index == class_count + 1 else _MIN_RELATIVE_AREA * np.median(areas_N[areas_N > 0])
        donors = np.flatnonzero(areas_N >= min_area)
        absent = np.flatnonzero(areas_N < min_area)
        nearest, log_gains_3 = match_illuminations(illuminations_N3[absent], illuminations_N3[donors])
        colors_NK3[absent, class_index] = relight_colors(colors_NK3[donors[nearest], class_index], log_gains_3)
        grids_NKGG3[absent, class_index] = grids_NKGG3[donors[nearest], class_index]

    def concatenate_objects(tables: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([table[background_count:] for table in tables])

    classes_M = concatenate_objects([image.appearance.classes_R for image in measurements])
    geometry_MF = concatenate_objects([image.geometry_RF for image in measurements])
    object_counts = [len(image.areas_R) - background_count for image in measurements]
    illuminations_M3 = np.repeat([image.illumination_3 for image in measurements], object_counts, axis=0)
    selected = _select_objects(classes_M, geometry_MF[:, 0])
    return AppearanceBank(
        illuminations_N3=illuminations_N3.astype(np.float32),
        class_colors_NK3=colors_NK3.clip(0, 255).round().astype(np.uint8),
        class_grids_NKGG3=grids_NKGG3,
        ego_masks_NHW=np.stack([reference.ego_mask_HW for reference in references]),
        object_classes_M=classes_M[selected],
        object_geometry_MF=geometry_MF[selected].astype(np.float32),
        object_illuminations_M3=illuminations_M3[selected].astype(np.float32),
        object_colors_M3=concatenate_objects([image.appearance.colors_R3 for image in measurements])[selected]
        .round()
        .astype(np.uint8),
        object_grids_MGG3=concatenate_objects([image.appearance.grids_RGG3 for image in measurements])[selected],
    )


def match_illuminations(targets_N3: np.ndarray, sources_M3: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) index of the nearest source of every target, and the (N, 3) log gains that relight it."""
    nearest_N = np.abs(targets_N3[:, None] - sources_M3).sum(axis=2).argmin(axis=1)
    return nearest_N, targets_N3 - sources_M3[nearest_N]


def _select_objects(classes_M: np.ndarray, log_heights_M: np.ndarray) -> np.ndarray:
    """Favour large objects, whose codes matter most."""
    selected: list[int] = []
    for class_index in np.unique(classes_M):
        indices = np.flatnonzero(classes_M == class_index)
        indices = indices[np.argsort(-log_heights_M[indices], kind="stable")]
        largest, others = np.split(indices, [_MAX_OBJECTS_BY_CLASS // 4])
        selected += [*largest, *others[get_evenly_spaced_indices(len(others), _MAX_OBJECTS_BY_CLASS - len(largest))]]
    return np.array(selected, np.intp)
