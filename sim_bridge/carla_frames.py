"""Decodes CARLA's raw camera images, live or recorded, into a frame. Images are (H, W, 3) in RGB order."""

from collections.abc import Sequence

import cv2
import numpy as np

from scenemill.core.camera import Camera
from scenemill.core.frame import Annotation, Frame
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES, THINGS
from sim_bridge.box_matching import match_boxes
from sim_bridge.boxes import OrientedBox, to_box3ds
from sim_bridge.carla_tags import TagTable

_MAX_DEPTH_M = 1000
_SKY = SOURCE_CLASSES.index("sky")
_CAR = SOURCE_CLASSES.index("car")
_HAS_UNIQUE_ID = np.isin(np.arange(256), [SOURCE_CLASSES.index(name) for name in THINGS | {"building"}])
"""By class index. All copies of a tree or a lamp can have the same instance id, so those ids are discarded."""


def decode_carla_frame(
    tags: TagTable,
    semantic_HW3: np.ndarray | None,
    instance_HW3: np.ndarray | None,
    depth_HW3: np.ndarray | None,
    camera: Camera | None = None,
    boxes: Sequence[OrientedBox] = (),
) -> Frame:
    """Requires `semantic_HW3` or `instance_HW3`. `boxes` are used only together with `depth_HW3` and `camera`."""
    tag_image_HW3 = instance_HW3 if semantic_HW3 is None else semantic_HW3
    assert tag_image_HW3 is not None
    tags_HW = cv2.extractChannel(tag_image_HW3, 0)
    classes_HW = cv2.LUT(tags_HW, tags.class_indices)

    ids_HW = None
    if instance_HW3 is not None:
        # The instance camera renders objects behind terrain, so an id is valid only where the semantic tag agrees.
        is_valid_HW = (instance_HW3[..., 0] == tags_HW) & _HAS_UNIQUE_ID.take(classes_HW)
        raw_ids_HW = instance_HW3[..., 1].astype(np.int32) + (instance_HW3[..., 2].astype(np.int32) << 8)
        ids_HW = (1 + raw_ids_HW) * is_valid_HW

    depth_HW = None
    if depth_HW3 is not None:
        channel_weights = np.array([[1, 1 << 8, 1 << 16]]) * _MAX_DEPTH_M / ((1 << 24) - 1)
        depth_HW = cv2.transform(depth_HW3.astype(np.float32), channel_weights)
        depth_HW[classes_HW == _SKY] = np.inf

    objects = {}
    if boxes and camera and depth_HW is not None:
        ids_HW, matches = match_boxes(classes_HW, ids_HW, depth_HW, camera, boxes)
        box3ds = to_box3ds([box for _, box in matches.values()])
        for (instance_id, (class_name, box)), box3d in zip(matches.items(), box3ds, strict=True):
            if tags.has_single_vehicle_tag and class_name == "car" and box.class_name != "car":
                class_name = box.class_name
                classes_HW[(ids_HW == instance_id) & (classes_HW == _CAR)] = SOURCE_CLASSES.index(class_name)
            objects[instance_id] = Annotation(class_name, box3d)
    return Frame(Size.from_array(classes_HW), classes_HW, ids_HW, depth_HW, camera, objects)
