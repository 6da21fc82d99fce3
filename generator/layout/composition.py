"""Layout composition: background where there is no exact mask, then objects from far to near.

A node map holds a node index per pixel, or N + c where background class c has no node.
Shapes: N nodes, P background nodes, C background classes, K candidates, H and W of the frame, h and w of CANVAS_SIZE.
"""

import cv2
import numpy as np
import torch
from torch.nn import functional

from generator.layout.background_decoder import CANVAS_SIZE
from generator.layout.features import GraphFeatures
from scenemill.core.images import resize_mask
from scenemill.core.size import Size

HOLE = -1
UNLABELLED = -2
_MIN_PREDICTED_AREA_FRACTION = 0.25
_MIN_GAP_AREA_FRACTION = 0.9
_MIN_VISIBLE_FRACTION = 0.3


def find_reassignable_pixels(
    node_map_HW: np.ndarray, features: GraphFeatures, coverage_Nhw: np.ndarray, needs_mask_N: np.ndarray
) -> np.ndarray:
    """Return the (H, W) pixels that new background nodes may take from existing ones, if holes do not suffice."""
    node_map_hw = resize_mask(node_map_HW, CANVAS_SIZE)
    is_reassignable_HW = np.zeros(node_map_HW.shape, bool)
    for node in np.flatnonzero(needs_mask_N & ~features.is_object_N).tolist():
        coverage_hw = coverage_Nhw[node]
        if coverage_hw[np.isin(node_map_hw, (HOLE, node))].sum() < 0.3 * coverage_hw.sum():
            protected_nodes = np.append(np.flatnonzero(features.is_object_N), features.get_nodes_in_front(node))
            is_covered_HW = cv2.resize(coverage_hw, features.size) > 0.4 * coverage_hw.max()
            is_reassignable_HW |= is_covered_HW & ~np.isin(node_map_HW, protected_nodes)
    return is_reassignable_HW


def assign_background_pixels(
    features: GraphFeatures,
    logits_Chw: np.ndarray,
    classes_C: np.ndarray,
    coverage_Nhw: np.ndarray,
    needs_mask_N: np.ndarray,
    is_assignable_HW: np.ndarray,
) -> np.ndarray:
    """Return an (H, W) node map of the background."""
    nodes_P = np.flatnonzero(~features.is_object_N)
    channels_P = np.searchsorted(classes_C, features.classes_N[nodes_P])
    coverage_Phw = coverage_Nhw[nodes_P]
    box_distances_Phw = _compute_box_distances(features.boxes_N4[nodes_P])
    affinities_Phw = 3 * coverage_Phw - 20 * box_distances_Phw
    max_affinities_Chw = np.full_like(logits_Chw, -np.inf)
    for channel, affinity_hw in zip(channels_P, affinities_Phw, strict=True):
        max_affinities_Chw[channel] = np.maximum(max_affinities_Chw[channel], affinity_hw)
    nodeless_channels = np.setdiff1d(np.unique(logits_Chw.argmax(axis=0)), channels_P)
    node_scores_Phw = logits_Chw[channels_P] + affinities_Phw - max_affinities_Chw[channels_P]
    scores_Khw = np.concatenate([node_scores_Phw, logits_Chw[nodeless_channels]])

    # The argmax drops low-confidence nodes, but every node should be visible: raise scores to reach a minimum area.
    is_assignable_hw = resize_mask(is_assignable_HW.view(np.uint8), CANVAS_SIZE) > 0
    if is_assignable_hw.all():
        min_fraction = _MIN_PREDICTED_AREA_FRACTION
    else:
        # Between exact masks, the gap that a node fills predicts its shape better than its own mask does.
        coverage_Phw = np.maximum(coverage_Phw, 0.8 * (box_distances_Phw == 0))
        min_fraction = _MIN_GAP_AREA_FRACTION
    min_areas_P = min_fraction * (coverage_Phw * is_assignable_hw).sum(axis=(1, 2)) * needs_mask_N[nodes_P]
    increments_Phw = coverage_Phw / coverage_Phw.max(axis=(1, 2), keepdims=True, initial=1e-6)
    for _ in range(20):
        areas_P = np.bincount(scores_Khw.argmax(axis=0)[is_assignable_hw], minlength=len(scores_Khw))[: len(nodes_P)]
        undersized_indices = np.flatnonzero(areas_P < min_areas_P)
        if not len(undersized_indices):
            break
        scores_Khw[undersized_indices] += increments_Phw[undersized_indices]

    scores_1Khw = torch.from_numpy(scores_Khw.astype(np.float32))[None].contiguous(memory_format=torch.channels_last)
    scores_KHW = functional.interpolate(scores_1Khw, is_assignable_HW.shape, mode="bilinear")[0]
    candidate_indices_HW = scores_KHW.permute(1, 2, 0).numpy().argmax(2)
    return np.append(nodes_P, len(features) + nodeless_channels).astype(np.int16).take(candidate_indices_HW)


def draw_objects(
    node_map_HW: np.ndarray, features: GraphFeatures, boxes_N4: np.ndarray, logits_by_node: dict[int, np.ndarray]
) -> None:
    """Draw outlines into `node_map_HW`, whose existing objects occlude farther ones. `boxes_N4` is in pixels."""
    distances_N = features.distances_N
    for node in sorted(logits_by_node, key=lambda node: -distances_N[node]):
        left, top, right, bottom = boxes_N4[node]
        window = node_map_HW[top:bottom, left:right]
        is_visible = binarize_outline(logits_by_node[node], Size.from_array(window))
        is_nearer_N = np.where(np.isnan(distances_N), boxes_N4[:, 3] > bottom, distances_N < distances_N[node])
        is_visible &= ~np.isin(window, np.flatnonzero(is_nearer_N & features.is_object_N), kind="table")
        for occluder in features.get_nodes_in_front(node):
            # One distance describes a long wall poorly; it is nearer in the columns where it extends below the object.
            if not features.is_object_N[occluder]:
                extends_below = (node_map_HW[bottom - 1 :, left:right] == occluder).any(axis=0)
                is_unoccluded = is_visible & ~((window == occluder) & extends_below)
                if is_unoccluded.sum() >= _MIN_VISIBLE_FRACTION * is_visible.sum():
                    is_visible = is_unoccluded
        window[is_visible] = node


def binarize_outline(logits_SS: np.ndarray, size: Size) -> np.ndarray:
    """Threshold at 0.5, but retain 70% of the expected area so that a low-confidence outline is not empty."""
    probabilities_HW = cv2.resize(1 / (1 + np.exp(-logits_SS.clip(-20, 20))), size, interpolation=cv2.INTER_CUBIC)
    min_area = 0.7 * probabilities_HW.sum()
    mask_HW = probabilities_HW > 0.5
    if mask_HW.sum() >= min_area:
        return mask_HW
    return probabilities_HW >= np.sort(probabilities_HW, axis=None)[-max(1, round(min_area))]


def _compute_box_distances(boxes_P4: np.ndarray) -> np.ndarray:
    """Return the (P, h, w) L1 distance from each canvas pixel to each box, in normalized coordinates."""

    def compute_axis_distances(axis: int) -> np.ndarray:
        centers = (np.arange(CANVAS_SIZE[axis]) + 0.5) / CANVAS_SIZE[axis]
        before_start = boxes_P4[:, axis, None] - centers
        after_end = centers - boxes_P4[:, axis + 2, None]
        return np.maximum(before_start, after_end).clip(0)

    return (compute_axis_distances(0)[:, None] + compute_axis_distances(1)[:, :, None]).astype(np.float32)
