"""A camera on a vehicle: three co-located sensors, synchronised by frame id."""

import math
import queue
from collections.abc import Sequence
from typing import Any

import numpy as np

from sim_bridge.carla_client.errors import ClientError
from sim_bridge.carla_client.journal import ChangeJournal
from sim_bridge.carla_client.library import load_carla

CAMERA_BLUEPRINTS = (
    "sensor.camera.semantic_segmentation",
    "sensor.camera.instance_segmentation",
    "sensor.camera.depth",
)
_MAX_WARMUP_TICKS = 10
_BODY_CLEARANCE_M = 0.1


class MountedCamera:
    def __init__(
        self, size: tuple[int, int], ranges: dict[str, tuple[float, float]], rng: np.random.Generator, timeout_s: float
    ) -> None:
        self.size = size
        self.parameters = {name: round(rng.uniform(*bounds), 3) for name, bounds in ranges.items()}
        self.half_tangents = math.tan(math.radians(self.parameters["fov"]) / 2) * np.array([1, size[1] / size[0]])
        """The tangents of half the horizontal and vertical fields of view."""
        self._timeout_s = timeout_s
        self._sensors: list[Any] = []
        self._queues = {camera_id: queue.SimpleQueue[Any]() for camera_id in CAMERA_BLUEPRINTS}

    def attach_sensors(self, world: Any, vehicle: Any, journal: ChangeJournal) -> None:
        self.mount_transform = self._compute_mount_transform(vehicle.bounding_box)
        for camera_id in CAMERA_BLUEPRINTS:
            blueprint = world.get_blueprint_library().find(camera_id)
            blueprint.set_attribute("image_size_x", str(self.size[0]))
            blueprint.set_attribute("image_size_y", str(self.size[1]))
            blueprint.set_attribute("fov", str(self.parameters["fov"]))
            sensor = world.spawn_actor(blueprint, self.mount_transform, attach_to=vehicle)
            self._sensors.append(sensor)
            journal.record_actors(world, [sensor.id])
            sensor.listen(self._queues[camera_id].put)

    def read_images(self, frame_id: int) -> list[Any]:
        """Returns each sensor's image of exactly `frame_id`."""
        images = []
        for camera_id in CAMERA_BLUEPRINTS:
            image = self._wait_for_image(camera_id, frame_id, self._timeout_s)
            if not image:
                raise ClientError(
                    f"{camera_id} sent no image of frame {frame_id}; check that the server renders (no -nullrhi)"
                )
            images.append(image)
        return images

    def is_streaming(self, frame_id: int) -> bool:
        timeout_s = self._timeout_s / _MAX_WARMUP_TICKS / 2
        return all(self._wait_for_image(camera_id, frame_id, timeout_s) for camera_id in CAMERA_BLUEPRINTS)

    def stop_sensors(self) -> None:
        for sensor in self._sensors:
            sensor.stop()

    def _compute_mount_transform(self, vehicle_box: Any) -> Any:
        """Moves out from the box's centre along the yaw, until the whole box is behind the image plane."""
        carla = load_carla()
        yaw = self.parameters["yaw"]
        cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
        radius = abs(vehicle_box.extent.x * cos) + abs(vehicle_box.extent.y * sin) + _BODY_CLEARANCE_M
        location = carla.Location(
            vehicle_box.location.x + radius * cos, vehicle_box.location.y + radius * sin, self.parameters["height"]
        )
        return carla.Transform(location, carla.Rotation(pitch=self.parameters["pitch"], yaw=yaw))

    def _wait_for_image(self, camera_id: str, frame_id: int, timeout_s: float) -> Any:
        """Discards stale images. Returns None on timeout."""
        try:
            while (image := self._queues[camera_id].get(timeout=timeout_s)).frame < frame_id:
                pass
        except queue.Empty:
            return None
        if image.frame > frame_id:
            raise ClientError(
                f"{camera_id} is at frame {image.frame}, not {frame_id}: another client is ticking the server; stop it"
            )
        return image


def warm_up_streams(world: Any, cameras: Sequence[MountedCamera]) -> None:
    """`listen` returns before its stream is connected, so the first images can be dropped."""
    for _ in range(_MAX_WARMUP_TICKS):
        frame_id = world.tick()
        if all(camera.is_streaming(frame_id) for camera in cameras):
            return


def copy_pixels(image: Any) -> np.ndarray:
    """Returns (H, W, 4) in BGRA order. A copy, because the client reuses the buffer once `image` is released."""
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4).copy()
