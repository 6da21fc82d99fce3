"""Matches 3D boxes to instance masks by geometry, because CARLA's instance ids do not reliably identify actors.

Shapes: H and W pixels, P pixels of people and vehicles, B boxes, G instance masks, C class indices.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from scenemill.core.camera import Camera
from scenemill.core.source_classes import SOURCE_CLASSES, THINGS
from sim_bridge.boxes import OrientedBox
from sim_bridge.libraries import load_open3d

_MARGINS_M = (0.05, 0.5)
"""Box padding per pass. The first pass separates adjacent objects; the second includes limbs, mirrors and riders."""
_MIN_INSIDE_FRACTION = 0.25
"""Of a mask's pixels. It is low because pixels of glass can have the depth of the background."""
_FIRST_MATCHED_ID = 1 << 17
_NO_BOX = -1
_PERSON = SOURCE_CLASSES.index("person")
_IS_MATCHABLE = np.isin(np.arange(256), [SOURCE_CLASSES.index(name) for name in THINGS - {"rider"}])


def match_boxes(
    classes_HW: np.ndarray,
    ids_HW: np.ndarray | None,
    depth_HW: np.ndarray,
    camera: Camera,
    boxes: Sequence[OrientedBox],
) -> tuple[np.ndarray, dict[int, tuple[str, OrientedBox]]]:
    """Returns new instance ids, and (mask class, box) by id for the matched ones. Fully occluded boxes are omitted."""
    rows_P, columns_P = np.divmod(np.flatnonzero(_IS_MATCHABLE.take(classes_HW)), classes_HW.shape[1])
    depth_order_P = np.argsort(depth_HW[rows_P, columns_P])
    rows_P, columns_P = rows_P[depth_order_P], columns_P[depth_order_P]
    rays_P3 = np.stack(
        [(columns_P + 0.5 - camera.cx) / camera.fx, (rows_P + 0.5 - camera.cy) / camera.fy, np.ones(len(rows_P))], 1
    )
    points_P3 = rays_P3 * depth_HW[rows_P, columns_P][:, None]
    classes_P = classes_HW[rows_P, columns_P]
    box_indices_P = _find_containing_boxes(points_P3, classes_P == _PERSON, boxes)

    new_ids_HW = np.zeros(classes_HW.shape, np.int32) if ids_HW is None else ids_HW.copy()
    ids_P = new_ids_HW[rows_P, columns_P]
    if ids_P.any():
        _apply_majority_vote(box_indices_P, ids_P << 8 | classes_P, np.stack([columns_P, rows_P], axis=1), boxes)
    is_matched_P = box_indices_P != _NO_BOX
    new_ids_HW[rows_P, columns_P] = np.where(is_matched_P, _FIRST_MATCHED_ID + box_indices_P, ids_P)
    vote_bins = box_indices_P[is_matched_P] * 256 + classes_P[is_matched_P]
    votes_BC = np.bincount(vote_bins, minlength=256 * len(boxes)).reshape(-1, 256)
    return new_ids_HW, {
        _FIRST_MATCHED_ID + box_index: (SOURCE_CLASSES[votes_BC[box_index].argmax()], boxes[box_index])
        for box_index in np.flatnonzero(votes_BC.any(axis=1)).tolist()
    }


def _find_containing_boxes(points_P3: np.ndarray, is_person_P: np.ndarray, boxes: Sequence[OrientedBox]) -> np.ndarray:
    """Returns a box index per point. `points_P3` must be sorted by depth."""
    open3d = load_open3d()
    box_indices_P = np.full(len(points_P3), _NO_BOX)
    depths_P = np.ascontiguousarray(points_P3[:, 2])
    centers_B3 = np.array([box.center_3 for box in boxes])
    radii_B = np.linalg.norm([box.size_3 / 2 + _MARGINS_M[-1] for box in boxes], axis=1)
    spans_B2 = np.searchsorted(depths_P, centers_B3[:, 2:] + np.outer(radii_B, (-1, 1)))
    for margin in _MARGINS_M:
        for box_index in np.flatnonzero(spans_B2[:, 1] > spans_B2[:, 0]).tolist():
            box = boxes[box_index]
            span = slice(*spans_B2[box_index])
            is_eligible = (box_indices_P[span] == _NO_BOX) & (is_person_P[span] == (box.class_name == "person"))
            is_in_range = np.abs(points_P3[span, 0] - box.center_3[0]) < radii_B[box_index]
            candidates = span.start + np.flatnonzero(is_eligible & is_in_range)
            if len(candidates):
                padded_box = open3d.geometry.OrientedBoundingBox(box.center_3, box.axes_33, box.size_3 + 2 * margin)
                candidate_points = open3d.utility.Vector3dVector(points_P3[candidates])
                inside_indices = padded_box.get_point_indices_within_bounding_box(candidate_points)
                box_indices_P[candidates[inside_indices]] = box_index
    return box_indices_P


def _apply_majority_vote(
    box_indices_P: np.ndarray, mask_keys_P: np.ndarray, pixels_P2: np.ndarray, boxes: Sequence[OrientedBox]
) -> None:
    """Assign each whole mask, in place, to the box that contains most of it. Split a mask whose id two objects use."""
    order_P = np.argsort(mask_keys_P, kind="stable")
    groups = np.split(order_P, np.flatnonzero(np.diff(mask_keys_P[order_P])) + 1)
    groups = [group for group in groups if mask_keys_P[group[0]] >> 8]
    votes_GB = np.array([np.bincount(box_indices_P[group] + 1, minlength=len(boxes) + 1)[1:] for group in groups])
    # A box belongs to the mask with the most pixels in it, so that adjacent objects are never merged.
    votes_GB *= np.arange(len(groups))[:, None] == votes_GB.argmax(axis=0)
    for group, votes_B in zip(groups, votes_GB, strict=True):
        if votes_B.sum() < _MIN_INSIDE_FRACTION * len(group):
            box_indices_P[group] = _NO_BOX
            continue
        initial_indices = box_indices_P[group]
        best_index = int(votes_B.argmax())
        best_group = group[initial_indices == best_index]
        box_indices_P[group] = best_index
        for other_index in np.flatnonzero(votes_B).tolist():
            if other_index == best_index:
                continue
            other_group = group[initial_indices == other_index]
            if _is_separate_object(
                pixels_P2[best_group], pixels_P2[other_group], boxes[best_index], boxes[other_index]
            ):
                box_indices_P[other_group] = other_index


def _is_separate_object(
    first_pixels_P2: np.ndarray, second_pixels_P2: np.ndarray, first_box: OrientedBox, second_box: OrientedBox
) -> bool:
    """False for two boxes of one object, and if the second object is visible through the first one's windows."""
    if first_box.contains_point(second_box.center_3) or second_box.contains_point(first_box.center_3):
        return False
    hull = cv2.convexHull(first_pixels_P2.astype(np.int32))
    return cv2.pointPolygonTest(hull, second_pixels_P2.mean(axis=0).tolist(), False) < 0
