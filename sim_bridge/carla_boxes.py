"""Boxes in CARLA's world coordinates: x forward, y right, z up, in metres and degrees.

Shapes: N boxes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from scenemill.core.camera import Camera
from sim_bridge.boxes import OrientedBox

_DEFAULT_EXTENTS = {
    "person": (0.2, 0.2, 0.9),
    "bicycle": (0.85, 0.35, 0.85),
    "motorcycle": (1.05, 0.4, 0.85),
    "car": (2.3, 1.0, 0.8),
    "truck": (3.5, 1.2, 1.5),
    "bus": (5.2, 1.4, 1.8),
    "train": (10.0, 1.4, 1.9),
}
BOX_CLASSES = tuple(_DEFAULT_EXTENTS)
_MIN_EXTENT_RATIO = 0.1
_MAX_EXTENT_RATIO = 5.0
_TO_CAMERA_AXES = np.array([(0, 1, 0), (0, 0, -1), (1, 0, 0)], float)
"""From (forward, right, up) to (right, down, forward)."""


def poses_to_matrices(poses_N6: ArrayLike) -> np.ndarray:
    """(N, 4, 4) from x, y, z, pitch, yaw and roll."""
    poses = np.reshape(poses_N6, (-1, 6))
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    matrices[:, :3, :3] = Rotation.from_euler("ZYX", poses[:, [4, 3, 5]] * (1, -1, -1), degrees=True).as_matrix()
    matrices[:, :3, 3] = poses[:, :3]
    return matrices


@dataclass(frozen=True)
class CarlaBox:
    class_name: str
    pose_44: np.ndarray
    extent_3: np.ndarray
    """Half the length, width and height."""
    is_repaired: bool = False

    @classmethod
    def from_reported(cls, class_name: str, pose_6: ArrayLike, extent_3: ArrayLike, is_actor_box: bool) -> "CarlaBox":
        """CARLA reports zero, negative and out-of-range extents; the class's defaults replace the invalid ones."""
        default_3 = np.array(_DEFAULT_EXTENTS[class_name])
        reported_3 = np.array(extent_3)
        pose = np.nan_to_num(np.array(pose_6, float))
        ratios_3 = np.abs(reported_3) / default_3
        is_valid_3 = (ratios_3 >= _MIN_EXTENT_RATIO) & (ratios_3 <= _MAX_EXTENT_RATIO)
        repaired_3 = np.where(is_valid_3, np.abs(reported_3), default_3)
        if is_actor_box and not is_valid_3.all():
            # The same bug offsets the centre. A walker's origin is at mid-body, a vehicle's on the ground.
            pose[:] = 0, 0, repaired_3[2] * (class_name != "person"), 0, 0, 0
        is_repaired = not np.array_equal(repaired_3, reported_3)
        return cls(class_name, poses_to_matrices(pose)[0], repaired_3, is_repaired)

    def apply_transform(self, transform_44: np.ndarray) -> "CarlaBox":
        return CarlaBox(self.class_name, transform_44 @ self.pose_44, self.extent_3, self.is_repaired)


def to_camera_frame(camera_pose_44: np.ndarray, boxes: Sequence[CarlaBox], camera: Camera) -> list[OrientedBox]:
    """Also culls the boxes that are entirely outside the horizontal field of view."""
    if not boxes:
        return []
    poses_N34 = _TO_CAMERA_AXES @ (np.linalg.inv(camera_pose_44) @ np.stack([box.pose_44 for box in boxes]))[:, :3]
    sizes_N3 = 2 * np.stack([box.extent_3 for box in boxes])[:, [1, 2, 0]]
    axes_N33 = poses_N34[..., :3] @ _TO_CAMERA_AXES.T
    radii_N = sizes_N3.max(axis=1) + 1
    x_N, _, z_N = poses_N34[..., 3].T
    is_in_view_N = (np.abs(x_N) - radii_N) * camera.fx < (z_N + radii_N) * camera.cx
    return [
        OrientedBox(boxes[index].class_name, poses_N34[index, :, 3], axes_N33[index], sizes_N3[index])
        for index in np.flatnonzero(is_in_view_N).tolist()
    ]


def merge_part_boxes(boxes: Sequence[CarlaBox]) -> list[CarlaBox]:
    """Static objects have one box per mesh part. A part whose centre is inside a larger box is merged into that box."""
    merged_boxes: list[CarlaBox] = []
    for part in sorted(boxes, key=lambda box: -box.extent_3.prod()):
        for index, parent in enumerate(merged_boxes):
            center_3 = (part.pose_44[:3, 3] - parent.pose_44[:3, 3]) @ parent.pose_44[:3, :3]
            if part.class_name == parent.class_name and (np.abs(center_3) <= parent.extent_3 + 0.1).all():
                rotation_33 = parent.pose_44[:3, :3].T @ part.pose_44[:3, :3]
                part_extent_3 = np.abs(rotation_33) @ part.extent_3
                lower_3 = np.minimum(-parent.extent_3, center_3 - part_extent_3)
                upper_3 = np.maximum(parent.extent_3, center_3 + part_extent_3)
                translation_44 = poses_to_matrices([*(lower_3 + upper_3) / 2, 0, 0, 0])[0]
                merged_boxes[index] = CarlaBox(
                    parent.class_name, parent.pose_44 @ translation_44, (upper_3 - lower_3) / 2, parent.is_repaired
                )
                break
        else:
            merged_boxes.append(part)
    return merged_boxes
