"""Background templates: label maps from the training set, used for graphs that lack background nodes.

For such a graph the network predicts the mean of all streets, which has no trees or sidewalks.

Shapes: T templates, C background classes, N nodes, L shifts, h and w of CANVAS_SIZE. A template holds indices into C.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from generator.layout.background_decoder import CANVAS_SIZE
from generator.layout.dataset import LayoutScene
from generator.layout.features import GraphFeatures
from scenemill.core.images import decode_image, resize_mask
from scenemill.core.size import Size
from scenemill.core.source_classes import GROUND

_TEMPLATE_COUNT = 64
_MAX_CANDIDATES = 800
_TEMPLATE_SIZE = Size(3 * CANVAS_SIZE.width, 3 * CANVAS_SIZE.height)
_ROW_SHIFTS = range(-4, 5)
"""Canvas rows by which a template may be shifted to align its horizon with the nodes."""
_HORIZON_WEIGHT = 0.1
_SUPPORT_WEIGHT = 8.0
_NODE_WEIGHT = 4.0


def extract_templates(scenes: Sequence[LayoutScene], classes_C: np.ndarray) -> np.ndarray:
    """Return the (T, H, W) least occluded backgrounds. Occluded pixels take the nearest visible class."""
    candidates = []
    for scene in scenes[:_MAX_CANDIDATES]:
        features = scene.features
        class_indices_R = np.full(1 << 16, -1, np.int16)
        class_indices_R[scene.region_ids_N] = np.where(
            features.is_object_N, -1, np.searchsorted(classes_C, features.classes_N)
        )
        candidates.append(class_indices_R[resize_mask(decode_image(scene.encoded_regions), _TEMPLATE_SIZE)])
    from scipy.ndimage import distance_transform_edt  # Slow to import, and only training needs it.

    templates = []
    for labels_HW in sorted(candidates, key=lambda candidate_HW: (candidate_HW < 0).sum())[:_TEMPLATE_COUNT]:
        nearest_2HW = distance_transform_edt(labels_HW < 0, return_distances=False, return_indices=True)
        templates.append(labels_HW[tuple(nearest_2HW)].clip(0))
    return np.stack(templates).astype(np.uint8)


def is_background_missing(features: GraphFeatures, coverage_Nhw: np.ndarray) -> bool:
    """The nodes of a captured graph cover the whole frame; those of a user-written or KITTI graph do not."""
    is_covered_hw = coverage_Nhw.sum(axis=0) > 0.05
    return bool(is_covered_hw.mean() < 0.9 or np.isnan(features.cells_N2[~features.is_object_N, 1]).any())


def sample_template(
    templates_THW: np.ndarray,
    features: GraphFeatures,
    node_classes: list[str],
    logits_Chw: np.ndarray,
    coverage_Nhw: np.ndarray,
    background_classes: list[str],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a node map from a template that matches the predicted horizon, object support and background nodes."""
    scores_Chw = _score_classes(features, node_classes, logits_Chw, coverage_Nhw, background_classes)
    candidates_THW = np.concatenate([templates_THW, templates_THW[..., ::-1]])
    downsampled_Thw = candidates_THW[:, 1::3, 1::3]
    rows_h1, columns_w = np.arange(CANVAS_SIZE.height)[:, None], np.arange(CANVAS_SIZE.width)
    scores_LT = np.array(
        [scores_Chw[_shift_rows(downsampled_Thw, shift), rows_h1, columns_w].sum(axis=(1, 2)) for shift in _ROW_SHIFTS]
    )
    perturbed_scores_LT = scores_LT + rng.gumbel(size=len(candidates_THW))
    shift_index, template_index = np.unravel_index(perturbed_scores_LT.argmax(), scores_LT.shape)
    template_HW = _shift_rows(candidates_THW[template_index], 3 * _ROW_SHIFTS[shift_index])

    fractions, node_indices = [], []
    for class_index in np.unique(template_HW).tolist():
        # Upsampling each class with interpolation avoids aliasing.
        fractions.append(cv2.resize(cv2.blur((template_HW == class_index) * np.uint8(255), (2, 2)), features.size))
        class_name = background_classes[class_index]
        # A scene has one road and one sky, so a node of that class receives all of its pixels.
        if class_name in ("road", "sky") and class_name in node_classes:
            node_indices.append(node_classes.index(class_name))
        else:
            node_indices.append(len(node_classes) + class_index)
    return np.array(node_indices, np.int16)[np.stack(fractions, axis=2).argmax(axis=2)]


def _score_classes(
    features: GraphFeatures,
    node_classes: list[str],
    logits_Chw: np.ndarray,
    coverage_Nhw: np.ndarray,
    background_classes: list[str],
) -> np.ndarray:
    """Return the (C, h, w) score that a template earns for having each class at each pixel."""
    is_ground_C = np.isin(background_classes, list(GROUND))
    ground_hw = torch.from_numpy(logits_Chw).softmax(dim=0).numpy()[is_ground_C].sum(axis=0)
    scores_Chw = _HORIZON_WEIGHT * np.where(is_ground_C[:, None, None], ground_hw, 1 - ground_hw)
    nodes = zip(node_classes, features.is_object_N, features.boxes_N4, coverage_Nhw, strict=True)
    for class_name, is_object, box_4, coverage_hw in nodes:
        if not is_object:
            scores_Chw[background_classes.index(class_name)] += _NODE_WEIGHT * coverage_hw / (coverage_hw.sum() + 1e-6)
        elif class_name not in ("traffic light", "traffic sign"):
            left, _, right, bottom = (box_4 * (CANVAS_SIZE * 2)).astype(int).clip(0, np.array(CANVAS_SIZE * 2) - 1)
            preferred_surface = "sidewalk" if class_name in ("person", "pole") else "road"
            support_C1 = (0.6 * is_ground_C + 0.4 * (np.array(background_classes) == preferred_surface))[:, None]
            scores_Chw[:, bottom, left : right + 1] += _SUPPORT_WEIGHT * support_C1 / (right + 1 - left)
    return scores_Chw


def _shift_rows(maps_HW: np.ndarray, row_count: int) -> np.ndarray:
    return maps_HW.take(np.arange(maps_HW.shape[-2]) + row_count, axis=-2, mode="clip")
