"""The request and the replies of a live capture. A pose is x, y, z, pitch, yaw and roll, in CARLA's axes."""

from typing import Any, TypedDict

import numpy as np


class StageRequest(TypedDict):
    class_name: str
    distance: tuple[float, float]
    where: str
    fraction: float


class CaptureRequest(TypedDict):
    journal_path: str
    town: str | None
    start_index: int
    stop_index: int
    seed: list[int]
    """With the index of a drive's first frame, the entropy of that drive."""
    size: tuple[int, int]
    cameras: list[dict[str, tuple[float, float]]]
    """For each camera, the ranges of `height`, `pitch`, `fov` and `yaw`."""
    mix: dict[str, float]
    vehicle_count: int
    walker_count: int
    navigates_in_first_drive: bool
    driver_class_name: str
    traffic_port: int
    stage: list[StageRequest]


class BoxRecord(TypedDict):
    tags: list[int]
    pose: tuple[float, ...]
    extent: tuple[float, float, float]


class ActorRecord(BoxRecord):
    """`pose` is that of the box, relative to the actor."""

    id: int
    type_id: str
    attributes: dict[str, str]


class SessionHeader(TypedDict):
    """The first reply."""

    version: tuple[int, ...]
    scenery: list[BoxRecord]


class RawFrame(TypedDict):
    images: list[np.ndarray]
    """Semantic, instance and depth, each (H, W, 4) in BGRA order."""
    camera: dict[str, Any]
    """`height`, `pitch`, `fov` and `yaw` on the vehicle."""
    camera_pose: tuple[float, ...]
    new_actors: list[ActorRecord]
    actor_ids: list[int]
    actor_poses_N6: np.ndarray
    diagnostics: dict[str, int]
    """Like `new_actors`, since the previous frame."""
