"""`capture.stage`: teleports spare actors into each camera's view, and keeps traffic out of the line of sight.

Shapes: N candidate poses. A camera's axes are forward, right and up.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from sim_bridge.carla_client.actors import WorldReader
from sim_bridge.carla_client.drivers import TrafficDriver
from sim_bridge.carla_client.errors import ClientInputError
from sim_bridge.carla_client.library import load_carla
from sim_bridge.carla_client.messages import StageRequest
from sim_bridge.carla_client.occupancy import OccupancyMap, clip_extents, detect_overlaps
from sim_bridge.carla_client.population import ActorSpawner
from sim_bridge.carla_client.rig import MountedCamera
from sim_bridge.carla_client.surfaces import sample_surface_poses

_ACTORS_PER_ENTRY = 3
"""An actor cannot change its blueprint, so each frame uses one of several."""
_MAX_EGO_MOVES = 100
_MAX_CANDIDATES = 20
_MAX_OCCLUDED_RETRIES = 3
_MIN_FRACTION_IN_IMAGE = 0.8
_MAX_OCCLUDED_FRACTION = 0.25
_DEPTH_MARGIN_M = 1.0
"""How much nearer than an actor a surface must be to occlude it. A rider's own bike is within this margin."""
_MAX_LATERAL_JITTER_M = 0.7
_STORAGE_Z_M = -100.0
_STORAGE_SPACING_M = 30.0
_NARROW_CLASSES = ("person", "rider", "bicycle")
_RIDER_BOUNDS_M = (-0.3, 0.3), (-0.3, 0.3), (0.7, 1.8)
_DEPTH_WEIGHTS_BGR = np.array([1 << 16, 1 << 8, 1]) * 1000 / ((1 << 24) - 1)


@dataclass(frozen=True)
class _Placement:
    actor_id: int
    pose: list[float]
    corners_83: np.ndarray
    """Of the staged class's part of the actor, in world coordinates."""
    footprint: tuple[float, ...]
    sight_line: tuple[float, ...]
    """The footprint between the camera and the actor."""


class Stager:
    """Without entries, it only runs the driver."""

    def __init__(
        self,
        entries: list[StageRequest],
        cameras: list[MountedCamera],
        carla_map: Any,
        reader: WorldReader,
        rng: np.random.Generator,
    ) -> None:
        self._entries = entries
        self._cameras = cameras
        self._reader = reader
        self._rng = rng
        self._surface_poses = {name: sample_surface_poses(carla_map, name) for name in {e["where"] for e in entries}}
        for surface, poses_N6 in self._surface_poses.items():
            if not len(poses_N6):
                raise ClientInputError(f"map {carla_map.name} has no {surface}; change `where` in `stage`, or the town")
        self._actor_ids: dict[tuple[MountedCamera, int], list[int]] = {}
        self._storage_poses: dict[int, list[float]] = {}
        self._entry_indices = {camera: self._sample_entry_indices() for camera in cameras}
        self._placements: dict[MountedCamera, list[_Placement]] = {}
        self._retry_counts = Counter[MountedCamera]()

    def spawn_actors(self, spawner: ActorSpawner) -> None:
        """They are stored underground whenever they are not staged."""
        storage_poses = ([_STORAGE_SPACING_M * slot, 0, _STORAGE_Z_M, 0, 0, 0] for slot in itertools.count())
        for camera, (entry_index, entry) in itertools.product(self._cameras, enumerate(self._entries)):
            poses = list(itertools.islice(storage_poses, _ACTORS_PER_ENTRY))
            actor_ids = spawner.spawn_kinematic_actors(entry["class_name"], list(map(_make_transform, poses)))
            self._actor_ids[camera, entry_index] = actor_ids
            self._storage_poses.update(zip(actor_ids, poses, strict=False))

    def move_actors(self, occupancy: OccupancyMap, driver: TrafficDriver, ego_id: int) -> None:
        """The ego car drives on until the first camera has room for its entries. Traffic then makes way for them."""
        for actor_id, pose in self._storage_poses.items():
            if actor_id in occupancy:
                occupancy.teleport_actor(actor_id, _make_transform(pose))
        first_camera, *other_cameras = self._cameras
        for _ in range(_MAX_EGO_MOVES if driver.teleported_ids else 1):
            driver.move_ego(occupancy)
            self._placements = {}
            if self._plan_placements(first_camera, occupancy, driver, ego_id):
                break
        for camera in other_cameras:
            self._plan_placements(camera, occupancy, driver, ego_id)
        for placement in itertools.chain(*self._placements.values()):
            occupancy.reserve_footprint(placement.footprint)
            occupancy.reserve_footprint(placement.sight_line)
        driver.move_traffic(occupancy)
        occupancy.release_reservations()
        for placements in self._placements.values():
            placements[:] = [
                placement
                for placement in placements
                if occupancy.teleport_if_free(placement.actor_id, _make_transform(placement.pose))
            ]

    def accept_view(
        self, camera: MountedCamera, transform: Any, depth_HW4: np.ndarray, diagnostics: Counter[str]
    ) -> bool:
        """Only the rendered depth shows whether scenery occludes an actor; such a view is rejected a few times."""
        placements = self._placements[camera]
        visible_count = sum(not _is_occluded(p.corners_83, camera, transform, depth_HW4) for p in placements)
        if visible_count < len(placements) and self._retry_counts[camera] < _MAX_OCCLUDED_RETRIES:
            self._retry_counts[camera] += 1
            diagnostics["skipped frames with an occluded staged object"] += 1
            return False
        diagnostics["staged objects not placed"] += len(self._entry_indices[camera]) - visible_count
        self._retry_counts[camera] = 0
        self._entry_indices[camera] = self._sample_entry_indices()
        return True

    def _sample_entry_indices(self) -> list[int]:
        return [index for index, entry in enumerate(self._entries) if self._rng.random() < entry["fraction"]]

    def _plan_placements(
        self, camera: MountedCamera, occupancy: OccupancyMap, driver: TrafficDriver, ego_id: int
    ) -> bool:
        """Returns whether every entry of `camera` has a placement."""
        placements = self._placements[camera] = []
        ego_pose = occupancy.get_pose(ego_id)
        camera_pose_44 = np.array(_make_transform(ego_pose).get_matrix()) @ camera.mount_transform.get_matrix()
        for entry_index in self._entry_indices[camera]:
            actor_ids = [actor_id for actor_id in self._actor_ids[camera, entry_index] if actor_id in occupancy]
            if not actor_ids:
                continue
            actor_id = actor_ids[self._rng.integers(len(actor_ids))]
            planned = list(itertools.chain(*self._placements.values()))
            occluders_N6 = np.vstack(
                [occupancy.copy_footprints([ego_id, *driver.teleported_ids]), *(other.footprint for other in planned)]
            )
            obstacles_N6 = np.vstack(
                [occluders_N6, occupancy.make_footprint(ego_id, ego_pose), *(other.sight_line for other in planned)]
            )
            poses_N6, corners_N83 = self._sample_candidates(
                self._entries[entry_index], actor_id, camera, camera_pose_44
            )
            for pose, corners_83 in zip(poses_N6.tolist(), corners_N83, strict=True):
                footprint = occupancy.make_footprint(actor_id, pose)
                sight_line = _make_sight_line(camera_pose_44[:3, 3], corners_83)
                if (
                    not detect_overlaps(footprint, obstacles_N6).any()
                    and not detect_overlaps(sight_line, occluders_N6).any()
                ):
                    placements.append(_Placement(actor_id, pose, corners_83, footprint, sight_line))
                    break
        return len(placements) == len(self._entry_indices[camera])

    def _sample_candidates(
        self, entry: StageRequest, actor_id: int, camera: MountedCamera, camera_pose_44: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns poses at which the actor is in the image and within the entry's distances, and their corners."""
        class_name, (min_distance, max_distance) = entry["class_name"], entry["distance"]
        half_length, half_width, half_height = clip_extents(self._reader.actors[actor_id]["extent"])
        poses_N6 = self._surface_poses[entry["where"]]
        forward_N, right_N, _ = ((poses_N6[:, :3] - camera_pose_44[:3, 3]) @ camera_pose_44[:3, :3]).T
        is_near_N = (forward_N > min_distance - 1) & (forward_N < max_distance + half_length + 1)
        poses_N6 = self._rng.permutation(poses_N6[is_near_N & (np.abs(right_N) < forward_N * camera.half_tangents[0])])

        is_narrow = class_name in _NARROW_CLASSES
        max_jitter_2 = np.array([0.5, _MAX_LATERAL_JITTER_M * is_narrow])
        jitter_N13 = np.pad(self._rng.uniform(-1, 1, (len(poses_N6), 1, 2)) * max_jitter_2, [(0, 0), (0, 0), (0, 1)])
        poses_N6[:, :3] = _transform_points(poses_N6, jitter_N13)[:, 0]
        if class_name == "person" or (is_narrow and entry["where"] == "crossing"):
            poses_N6[:, 3:6:2] = 0
            poses_N6[:, 4] += self._rng.choice([0, 180], len(poses_N6)) + 90 * (entry["where"] == "crossing")

        bounds = (-half_length, half_length), (-half_width, half_width), (0, 2 * half_height)
        corners_83 = np.array(list(itertools.product(*(_RIDER_BOUNDS_M if class_name == "rider" else bounds))))
        corners_N83 = _transform_points(poses_N6, corners_83[None])
        if class_name == "person":
            poses_N6[:, 2] += half_height  # A walker's origin is at mid-body.

        depths_N8, lower_N2, upper_N2 = _project_corners(corners_N83, camera, camera_pose_44)
        inside_fractions_N = ((upper_N2.clip(0, 1) - lower_N2.clip(0, 1)) / (upper_N2 - lower_N2)).prod(axis=1)
        # The median depth of the visible pixels lies between the nearest corner and the centre, nearer to the former.
        nearest_N = depths_N8.min(axis=1)
        farthest_N = np.minimum(depths_N8.mean(axis=1), nearest_N + (max_distance - min_distance) / 2)
        is_valid_N = (nearest_N >= min_distance) & (farthest_N <= max_distance)
        indices = np.flatnonzero(is_valid_N & (inside_fractions_N >= _MIN_FRACTION_IN_IMAGE))[:_MAX_CANDIDATES]
        return poses_N6[indices], corners_N83[indices]


def _make_transform(pose: list[float]) -> Any:
    carla = load_carla()
    return carla.Transform(carla.Location(*pose[:3]), carla.Rotation(*pose[3:]))


def _transform_points(poses_N6: np.ndarray, points_NV3: np.ndarray) -> np.ndarray:
    """Ignores pitch and roll."""
    yaws_N1 = np.radians(poses_N6[:, 4:5])
    x_NV, y_NV, z_NV = np.moveaxis(points_NV3, -1, 0)
    cos_N1, sin_N1 = np.cos(yaws_N1), np.sin(yaws_N1)
    rotated = np.broadcast_arrays(x_NV * cos_N1 - y_NV * sin_N1, x_NV * sin_N1 + y_NV * cos_N1, z_NV)
    return poses_N6[:, None, :3] + np.stack(rotated, axis=-1)


def _project_corners(
    corners_N83: np.ndarray, camera: MountedCamera, camera_pose_44: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the corners' depths, and their lower and upper bounds in fractions of the image's width and height."""
    points_N83 = (corners_N83 - camera_pose_44[:3, 3]) @ camera_pose_44[:3, :3]
    depths_N81 = points_N83[..., :1].clip(0.01)
    image_points_N82 = 0.5 + points_N83[..., 1:] * (0.5, -0.5) / depths_N81 / camera.half_tangents
    return depths_N81[..., 0], image_points_N82.min(axis=1), image_points_N82.max(axis=1)


def _make_sight_line(camera_location_3: np.ndarray, corners_83: np.ndarray) -> tuple[float, ...]:
    center_3 = corners_83.mean(axis=0)
    x, y, _ = center_3 - camera_location_3
    yaw = math.atan2(y, x)
    half_width = np.abs((corners_83 - center_3) @ (-math.sin(yaw), math.cos(yaw), 0)).max()
    return *((center_3 + camera_location_3) / 2).tolist(), yaw, math.hypot(x, y) / 2, float(half_width)


def _is_occluded(corners_83: np.ndarray, camera: MountedCamera, transform: Any, depth_HW4: np.ndarray) -> bool:
    depths_18, lower_12, upper_12 = _project_corners(corners_83[None], camera, np.array(transform.get_matrix()))
    left, top = np.floor(lower_12[0].clip(0, 1) * camera.size).astype(int)
    right, bottom = np.ceil(upper_12[0].clip(0, 1) * camera.size).astype(int)
    is_nearer_HW = depth_HW4[top:bottom, left:right, :3] @ _DEPTH_WEIGHTS_BGR < depths_18.min() - _DEPTH_MARGIN_M
    return not is_nearer_HW.size or bool(is_nearer_HW.mean() > _MAX_OCCLUDED_FRACTION)
