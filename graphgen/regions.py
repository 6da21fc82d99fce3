"""Segmentation of a frame into the regions that become nodes.

Shapes: H and W pixels, S segments (instances and connected components), R regions (0 is unlabelled).
"""

import cv2
import numpy as np

from scenemill.core.frame import Frame
from scenemill.core.graph import MAX_NODES
from scenemill.core.labels import IGNORE
from scenemill.core.region_maps import RegionRuns
from scenemill.core.relations import compute_box_centers
from scenemill.core.source_classes import FIXTURES, THINGS

_INSTANCE_CLASSES = THINGS | FIXTURES | {"building", "vegetation"}
"""On other classes, instance ids only reflect how a simulator tiles its ground and fence meshes."""
_MIN_FIXTURE_FRACTION = 0.0003
_MIN_BACKGROUND_FRACTION = 0.004
_MAX_REGIONS_PER_CLASS = MAX_NODES // 8


def extract_regions(frame: Frame, semantic_HW: np.ndarray) -> tuple[np.ndarray, list[tuple[str, int]]]:
    """Return the (H, W) uint16 regions, and the class name and instance id of regions 1 and up.

    A small segment is merged into the nearest region of its class, so no pixel changes class.
    """
    segments_HW, classes_S, instance_ids_S = _label_segments(frame, semantic_HW)
    segment_runs = RegionRuns(segments_HW)
    areas_S = segment_runs.areas_R[1:]
    centers_S2 = compute_box_centers(segment_runs.boxes_R4[1:])
    regions_S = np.zeros(len(areas_S), np.uint16)
    instances: list[tuple[str, int]] = []
    for class_index in np.unique(classes_S[classes_S != IGNORE]):
        class_name = frame.class_names[class_index]
        segments = np.flatnonzero(classes_S == class_index)
        segments = segments[np.argsort(-areas_S[segments], kind="stable")]
        is_large = areas_S[segments] >= _get_min_area_fraction(class_name) * semantic_HW.size
        is_large[0] = True
        large_segments = segments[is_large][:_MAX_REGIONS_PER_CLASS]
        offsets_SR2: np.ndarray = centers_S2[segments, None] - centers_S2[large_segments]
        nearest_indices = np.linalg.norm(offsets_SR2, axis=2).argmin(axis=1)
        first_region = len(instances) + 1
        regions_S[segments] = first_region + nearest_indices
        regions_S[large_segments] = first_region + np.arange(len(large_segments))
        instances += [(class_name, int(instance_id)) for instance_id in instance_ids_S[large_segments]]
    return segment_runs.map_regions(np.append(np.uint16(0), regions_S)), instances


def _get_min_area_fraction(class_name: str) -> float:
    """Return the fraction of the frame below which a segment is merged. People and vehicles have no minimum."""
    if class_name in THINGS:
        return 0
    return _MIN_FIXTURE_FRACTION if class_name in FIXTURES else _MIN_BACKGROUND_FRACTION


def _label_segments(frame: Frame, semantic_HW: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Label every (class, instance) pair and every connected component without an instance, starting from 1.

    Return the (H, W) labels, and the (S,) class indices and instance ids.
    """
    instance_HW = np.zeros(semantic_HW.shape, np.int32)
    if frame.instance_HW is not None:
        has_instances = np.zeros(256, bool)
        has_instances[: len(frame.class_names)] = [name in _INSTANCE_CLASSES for name in frame.class_names]
        instance_HW = frame.instance_HW.astype(np.int32) * cv2.LUT(semantic_HW, has_instances.view(np.uint8))
    stuff_HW = np.where(instance_HW == 0, semantic_HW, np.uint8(IGNORE))
    stuff_runs = RegionRuns(stuff_HW)
    for class_index in np.flatnonzero(stuff_runs.areas_R[:IGNORE]).tolist():
        left, top, right, bottom = stuff_runs.boxes_R4[class_index]
        # OpenCV numbers components by blocks of 2x2 pixels, so an even offset retains their order.
        window = np.s_[top & ~1 : bottom, left & ~1 : right]
        # Components get negative ids, so that they cannot collide with instance ids.
        instance_HW[window] -= cv2.connectedComponents((stuff_HW[window] == class_index).view(np.uint8))[1]
    # Sorting the few thousand runs of equal pixels is much faster than sorting the pixels.
    instances, classes = instance_HW.ravel(), semantic_HW.ravel()
    run_starts = np.append(0, np.flatnonzero((instances[1:] != instances[:-1]) | (classes[1:] != classes[:-1])) + 1)
    run_keys = instances[run_starts].astype(np.int64) << 8 | classes[run_starts]
    keys_S, run_segments = np.unique(run_keys, return_inverse=True)
    segments = np.repeat(run_segments.astype(np.int32) + 1, np.diff(run_starts, append=len(classes)))
    return segments.reshape(semantic_HW.shape), keys_S & 255, np.maximum(keys_S >> 8, 0)
