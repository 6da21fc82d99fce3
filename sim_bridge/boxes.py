"""Oriented 3D boxes in camera coordinates, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from scenemill.core.camera import Box3D


@dataclass(frozen=True)
class OrientedBox:
    class_name: str
    center_3: np.ndarray
    axes_33: np.ndarray
    """Columns: the object's right, down and forward axes."""
    size_3: np.ndarray
    """Width, height, length."""

    @classmethod
    def from_yaw(cls, class_name: str, center: Sequence[float], yaw: float, size: Sequence[float]) -> "OrientedBox":
        """An upright box. `yaw` is in radians, to the right of the camera's forward axis."""
        return cls(class_name, np.array(center), Rotation.from_rotvec((0, yaw, 0)).as_matrix(), np.array(size))

    def contains_point(self, point_3: np.ndarray) -> bool:
        return bool((np.abs((point_3 - self.center_3) @ self.axes_33) <= self.size_3 / 2).all())


def to_box3ds(boxes: Sequence[OrientedBox]) -> list[Box3D]:
    """Rounds to centimetres, the precision that graphs store."""
    if not boxes:
        return []
    rotations = Rotation.from_matrix(np.stack([box.axes_33 for box in boxes]), assume_valid=True).as_rotvec()
    return [
        Box3D(center=box.center_3.round(2).tolist(), size=box.size_3.round(2).tolist(), rotation=rotation)
        for box, rotation in zip(boxes, rotations.round(3).tolist(), strict=True)
    ]
