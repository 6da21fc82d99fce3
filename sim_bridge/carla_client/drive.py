"""One drive: a population, an ego car with cameras, and the ticks whose images are worth storing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from sim_bridge.carla_client import drivers
from sim_bridge.carla_client.actors import WorldReader, get_pose
from sim_bridge.carla_client.errors import ClientError, ClientTransientError
from sim_bridge.carla_client.journal import ChangeJournal
from sim_bridge.carla_client.messages import CaptureRequest, RawFrame
from sim_bridge.carla_client.occupancy import OccupancyMap
from sim_bridge.carla_client.population import ActorSpawner
from sim_bridge.carla_client.rig import MountedCamera, copy_pixels, warm_up_streams
from sim_bridge.carla_client.staging import Stager

_MAX_ACCEPTED_TICKS = 200
"""Traffic and camera parameters are resampled for each drive."""
_MIN_CHANGED_FRACTION = 0.1
"""A frame is a near-duplicate if a smaller fraction of its tags differs from the camera's last accepted frame."""
_MIN_CHANGED_FRACTION_AFTER_MOVE = 0.005
"""The threshold that applies once the camera has moved `_MIN_MOVE_DISTANCE_M`."""
_MIN_MOVE_DISTANCE_M = 2.5
_MAX_CONSECUTIVE_SKIPS = 300
_CAMERA_CLEARANCE_M = 0.4


@dataclass(frozen=True)
class DriveContext:
    """What the drives of a session share."""

    request: CaptureRequest
    client: Any
    world: Any
    carla_map: Any
    timeout_s: float
    journal: ChangeJournal
    reader: WorldReader
    diagnostics: Counter[str]
    """Since the previous frame."""


class Drive:
    def __init__(self, context: DriveContext, start_index: int) -> None:
        request = context.request
        self._context = context
        self._rng = np.random.default_rng([*request["seed"], start_index])
        self._navigates = request["navigates_in_first_drive"] or start_index != request["start_index"]
        self._driver: drivers.TrafficDriver = getattr(drivers, request["driver_class_name"])(
            context.client, request["traffic_port"], self._rng
        )
        self._cameras = [
            MountedCamera(request["size"], ranges, self._rng, context.timeout_s) for ranges in request["cameras"]
        ]
        self._stager = Stager(request["stage"], self._cameras, context.carla_map, context.reader, self._rng)
        self._previous_views: dict[MountedCamera, tuple[Any, np.ndarray]] = {}
        self._sent_actor_ids: set[int] = set()

    def start(self, teardown: ExitStack) -> None:
        """`teardown` runs every callback, in reverse order, even if another one raises."""
        context, request, world = self._context, self._context.request, self._context.world
        spawner = ActorSpawner(context.client, world, context.carla_map, context.journal, self._rng)
        teardown.callback(context.journal.destroy_actors, context.client, world)
        teardown.callback(self._driver.stop)
        teardown.callback(spawner.stop_walkers)
        vehicle_ids = spawner.spawn_vehicles(request["vehicle_count"], request["mix"])
        self._ego_id = vehicle_ids[0]
        walker_ids = spawner.spawn_walkers(request["walker_count"])
        self._stager.spawn_actors(spawner)
        world.tick()  # New actors have no location before the next tick.
        vehicles = sorted(world.get_actors(vehicle_ids), key=lambda actor: vehicle_ids.index(actor.id))
        self._driver.start(vehicles, context.carla_map)
        if self._navigates:
            spawner.start_walkers(walker_ids)
        else:
            spawner.diagnostics["stationary walkers"] += len(walker_ids)
        context.diagnostics.update(spawner.diagnostics)
        for camera in self._cameras:
            teardown.callback(camera.stop_sensors)
            camera.attach_sensors(world, vehicles[0], context.journal)
        warm_up_streams(world, self._cameras)
        context.reader.read_snapshot(world.get_snapshot())

    def iter_frames(self) -> Iterator[RawFrame]:
        accepted_count = skip_count = 0
        while accepted_count < _MAX_ACCEPTED_TICKS:
            frame_id = self._advance_world()
            skip_count += 1
            for camera in self._cameras:
                images = camera.read_images(frame_id)
                pixels = [copy_pixels(image) for image in images]
                if self._accept_view(camera, images[0].transform, pixels):
                    skip_count = 0
                    yield self._build_frame(camera, images[0].transform, pixels)
            accepted_count += not skip_count
            if skip_count == _MAX_CONSECUTIVE_SKIPS:
                self._context.diagnostics["stuck drives"] += 1
                return

    def _advance_world(self) -> int:
        """Returns the new frame id."""
        context = self._context
        occupancy = OccupancyMap(context.reader)
        if self._ego_id not in occupancy:
            raise ClientTransientError("the camera's car was destroyed on the server; run again to resume")
        for camera in self._cameras:
            location = camera.mount_transform.location
            occupancy.enlarge_footprint(self._ego_id, np.abs([location.x, location.y]) + _CAMERA_CLEARANCE_M)
        self._stager.move_actors(occupancy, self._driver, self._ego_id)
        if occupancy.commands:
            context.client.apply_batch_sync(occupancy.commands)
        frame_id = context.world.tick()
        snapshot = context.world.get_snapshot()
        if snapshot.frame != frame_id:
            raise ClientError(
                f"the world is at frame {snapshot.frame}, not {frame_id}: another client is ticking the server; stop it"
            )
        context.reader.read_snapshot(snapshot)
        return frame_id

    def _accept_view(self, camera: MountedCamera, transform: Any, pixels: list[np.ndarray]) -> bool:
        tags_HW = pixels[0][::2, ::2, 2]
        if camera in self._previous_views:
            previous_transform, previous_tags_HW = self._previous_views[camera]
            has_moved = transform.location.distance(previous_transform.location) >= _MIN_MOVE_DISTANCE_M
            threshold = _MIN_CHANGED_FRACTION_AFTER_MOVE if has_moved else _MIN_CHANGED_FRACTION
            if np.mean(tags_HW != previous_tags_HW) < threshold:
                self._context.diagnostics["skipped near-duplicates"] += 1
                return False
        if not self._stager.accept_view(camera, transform, pixels[2], self._context.diagnostics):
            return False
        self._previous_views[camera] = transform, tags_HW
        return True

    def _build_frame(self, camera: MountedCamera, transform: Any, pixels: list[np.ndarray]) -> RawFrame:
        reader, diagnostics = self._context.reader, self._context.diagnostics
        frame: RawFrame = {
            "images": pixels,
            "camera": camera.parameters,
            "camera_pose": get_pose(transform),
            "new_actors": [actor for id_, actor in reader.actors.items() if id_ not in self._sent_actor_ids],
            "actor_ids": list(reader.actors),
            "actor_poses_N6": reader.poses_N6,
            "diagnostics": dict(diagnostics),
        }
        self._sent_actor_ids = set(reader.actors)
        diagnostics.clear()
        return frame
