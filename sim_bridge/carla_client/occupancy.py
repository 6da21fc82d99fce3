"""The ground that people and vehicles occupy, so that no actor is teleported onto another.

A footprint is a rectangle: x, y, z, yaw in radians, half the length and half the width. Shapes: N footprints.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sim_bridge.carla_client.actors import WorldReader, get_pose
from sim_bridge.carla_client.library import load_carla
from sim_bridge.carla_client.messages import ActorRecord

_VEHICLE_CLEARANCE_M = (0.5, 0.15)
_WALKER_CLEARANCE_M = (0.7, 0.7)
"""A walker moves during the tick, and CARLA kills it when a vehicle enters a trigger volume around its body."""
_EXTENT_BOUNDS_M = (0.2, 0.2, 0.5), (12.0, 1.6, 2.5)
"""CARLA reports zero, negative and out-of-range extents."""
_MIN_VERTICAL_DISTANCE_M = 3.5


def clip_extents(extents_N3: Any) -> np.ndarray:
    return np.clip(np.abs(np.nan_to_num(extents_N3)), *_EXTENT_BOUNDS_M)


def detect_overlaps(footprint: Sequence[float], footprints_N6: np.ndarray) -> np.ndarray:
    """Returns (N,) booleans, by the separating axis theorem."""
    x, y, z, yaw, half_length, half_width = footprint
    x_N, y_N, z_N, yaws_N, half_lengths_N, half_widths_N = (footprints_N6 - (x, y, z, 0, 0, 0)).T
    distances_N, bearings_N = np.hypot(x_N, y_N), np.arctan2(y_N, x_N)
    cos_N, sin_N = np.abs(np.cos(yaws_N - yaw)), np.abs(np.sin(yaws_N - yaw))
    is_overlap_N = np.abs(z_N) < _MIN_VERTICAL_DISTANCE_M
    for axis_yaw, limits_N in (
        (yaw, half_length + half_lengths_N * cos_N + half_widths_N * sin_N),
        (yaw + math.pi / 2, half_width + half_lengths_N * sin_N + half_widths_N * cos_N),
        (yaws_N, half_lengths_N + half_length * cos_N + half_width * sin_N),
        (yaws_N + math.pi / 2, half_widths_N + half_length * sin_N + half_width * cos_N),
    ):
        is_overlap_N &= distances_N * np.abs(np.cos(bearings_N - axis_yaw)) < limits_N
    return is_overlap_N


class OccupancyMap:
    """Starts from a snapshot, and follows the teleports of one tick in the order in which the server applies them."""

    def __init__(self, reader: WorldReader) -> None:
        actors = list(reader.actors.values())
        self._rows = {actor_id: row for row, actor_id in enumerate(reader.actors)}
        self._poses_N6 = np.reshape([*reader.poses_N6, *(box["pose"] for box in reader.scenery)], (-1, 6))
        extents_N3 = clip_extents(np.reshape([box["extent"] for box in (*actors, *reader.scenery)], (-1, 3)))
        self._footprints_N6 = np.column_stack(
            [self._poses_N6[:, :3], np.radians(self._poses_N6[:, 4]), extents_N3[:, :2]]
        )
        self._footprints_N6[: len(actors), 4:] += np.reshape([_compute_padding(actor) for actor in actors], (-1, 2))
        self._occupied_count = len(self._footprints_N6)
        self.commands: list[Any] = []

    def __contains__(self, actor_id: int) -> bool:
        """False for an actor that the server or another client has destroyed."""
        return actor_id in self._rows

    def get_pose(self, actor_id: int) -> list[float]:
        return self._poses_N6[self._rows[actor_id]].tolist()

    def make_footprint(self, actor_id: int, pose: Sequence[float]) -> tuple[float, ...]:
        return *pose[:3], math.radians(pose[4]), *self._footprints_N6[self._rows[actor_id], 4:].tolist()

    def enlarge_footprint(self, actor_id: int, min_half_size: Sequence[float]) -> None:
        half_size_2 = self._footprints_N6[self._rows[actor_id], 4:]
        half_size_2[:] = np.maximum(half_size_2, min_half_size)

    def reserve_footprint(self, footprint: Sequence[float]) -> None:
        self._footprints_N6 = np.vstack([self._footprints_N6, footprint])

    def release_reservations(self) -> None:
        self._footprints_N6 = self._footprints_N6[: self._occupied_count]

    def copy_footprints(self, excluded_ids: Iterable[int]) -> np.ndarray:
        return np.delete(self._footprints_N6, [self._rows[id_] for id_ in excluded_ids if id_ in self], axis=0)

    def teleport_if_free(self, actor_id: int, transform: Any) -> bool:
        footprint = self.make_footprint(actor_id, get_pose(transform))
        is_overlap_N = detect_overlaps(footprint, self._footprints_N6)
        is_overlap_N[self._rows[actor_id]] = False
        if is_overlap_N.any():
            return False
        self.teleport_actor(actor_id, transform)
        return True

    def teleport_actor(self, actor_id: int, transform: Any) -> None:
        pose = get_pose(transform)
        self._poses_N6[self._rows[actor_id]] = pose
        self._footprints_N6[self._rows[actor_id]] = self.make_footprint(actor_id, pose)
        self.commands.append(load_carla().command.ApplyTransform(actor_id, transform))


def _compute_padding(actor: ActorRecord) -> tuple[float, ...]:
    """The clearance, plus the offset of the box from the actor's origin unless that is out of range."""
    clearance = _WALKER_CLEARANCE_M if actor["type_id"].startswith("walker.") else _VEHICLE_CLEARANCE_M
    offsets = (abs(offset) if abs(offset) < 2 else 0 for offset in actor["pose"][:2])
    return tuple(offset + margin for offset, margin in zip(offsets, clearance, strict=True))
