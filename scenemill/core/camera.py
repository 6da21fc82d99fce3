"""Cameras and 3D boxes. The camera frame is x right, y down, z forward, in metres."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

import cv2
import numpy as np
import pydantic

from scenemill.core.schema import StrictModel
from scenemill.core.size import Size

Vector = tuple[float, float, float]
_MIN_DEPTH_M = 1e-3


def compute_crop_transform(frame_size: Size, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and scale that map a frame's (x, y) to its centre crop at `size`: `(xy - offset) * scale`."""
    rows, columns = frame_size.get_center_crop(size)
    offset_2 = np.array([columns.start, rows.start])
    return offset_2, size / (np.array([columns.stop, rows.stop]) - offset_2)


class Camera(StrictModel):
    """A pinhole camera. Pixel (0, 0) has its centre at (0.5, 0.5)."""

    fx: float
    fy: float
    cx: float
    cy: float
    height: float | None = None
    """Metres above the road."""
    pitch: float | None = None
    """Degrees above the road's direction."""

    @classmethod
    def from_fov(cls, size: Size, fov: float, height: float | None = None, pitch: float | None = None) -> "Camera":
        """Build a camera with square pixels and a central principal point. `fov` is horizontal, in degrees."""
        focal_length = round(size.width / 2 / math.tan(math.radians(fov) / 2), 2)
        return cls(fx=focal_length, fy=focal_length, cx=size.width / 2, cy=size.height / 2, height=height, pitch=pitch)

    def fit_to_size(self, frame_size: Size, size: Size) -> "Camera":
        """Return the intrinsics of this camera's frame after it is centre-cropped and resized to `size`."""
        offset_2, scale_2 = compute_crop_transform(frame_size, size)
        fx, fy = (scale_2 * (self.fx, self.fy)).tolist()
        cx, cy = (scale_2 * ((self.cx, self.cy) - offset_2)).tolist()
        return self.model_copy(update={"fx": fx, "fy": fy, "cx": cx, "cy": cy})

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Map (..., 3) points to (..., 2) pixel coordinates. A point behind the camera lands far outside the image."""
        depths = np.maximum(points[..., 2:], _MIN_DEPTH_M)
        normalized = points[..., :2] / depths
        return normalized * (self.fx, self.fy) + (self.cx, self.cy)


def make_box_grid(steps: np.ndarray) -> np.ndarray:
    """Return (P, 3) points in a box's own frame, whose faces are at -0.5 and 0.5, at `steps` along each axis."""
    return np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)


BOX_CORNERS_83 = make_box_grid(np.array([-0.5, 0.5]))


@lru_cache(maxsize=4096)
def _compute_rotation_matrix(rotation: Vector) -> np.ndarray:
    matrix_33 = cv2.Rodrigues(np.array(rotation, float))[0]
    matrix_33.flags.writeable = False
    return matrix_33


class Box3D(StrictModel):
    center: Vector
    size: Vector
    """Width, height, length."""
    rotation: Vector
    """The rotation vector, in radians, from the camera's axes to the object's right, down and forward axes."""

    @property
    def axes_33(self) -> np.ndarray:
        """Columns: the object's right, down and forward axes."""
        return _compute_rotation_matrix(self.rotation)

    def transform_points(self, points_P3: np.ndarray) -> np.ndarray:
        """Map points of `make_box_grid` to the camera frame."""
        return points_P3 * self.size @ self.axes_33.T + self.center

    def extend_to_enclose(self, others: Sequence["Box3D"]) -> "Box3D":
        """Return the smallest box with this rotation that contains this box and `others`."""
        if not others:
            return self
        corners_P3 = np.vstack([box.transform_points(BOX_CORNERS_83) for box in (self, *others)]) @ self.axes_33
        center_3 = self.axes_33 @ (corners_P3.min(axis=0) + corners_P3.max(axis=0)) / 2
        size_3 = np.ptp(corners_P3, axis=0)
        return Box3D(center=center_3.round(2).tolist(), size=size_3.round(2).tolist(), rotation=self.rotation)

    @property
    def observation_angle(self) -> float:
        """KITTI's `alpha`, in [-pi, pi]: -pi/2 for an object seen from behind, and 0 for one that faces right."""
        forward_x, _, forward_z = self.axes_33[:, 2]
        return math.remainder(math.atan2(-forward_z, forward_x) - math.atan2(self.center[0], self.center[2]), math.tau)


def make_range_validators(min_value: float, max_value: float) -> Any:
    def to_pair(value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value, value)

    def validate_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
        if not min_value <= bounds[0] <= bounds[1] <= max_value:
            raise ValueError(
                f"{list(bounds)} is not a range within {min_value} to {max_value}; give a number or [low, high]"
            )
        return bounds

    return pydantic.BeforeValidator(to_pair), pydantic.AfterValidator(validate_bounds)


class CameraRanges(StrictModel):
    """The ranges from which every frame's camera is sampled uniformly. A single number fixes a parameter."""

    height: Annotated[tuple[float, float], *make_range_validators(0.3, 10)] = (1.1, 1.7)
    """Metres above the road."""
    pitch: Annotated[tuple[float, float], *make_range_validators(-45, 45)] = (-2.5, 4.0)
    """Degrees; positive is up."""
    fov: Annotated[tuple[float, float], *make_range_validators(20, 130)] = (45.0, 75.0)
    """Horizontal field of view, in degrees."""
    yaw: Annotated[tuple[float, float], *make_range_validators(-180, 180)] = (-6.0, 6.0)
    """Degrees from the lane's direction; positive is right."""

    def sample_parameters(self, rng: np.random.Generator) -> tuple[float, ...]:
        """Return the height, pitch, field of view and yaw."""
        return tuple(round(rng.uniform(*bounds), 3) for bounds in (self.height, self.pitch, self.fov, self.yaw))
