"""Classifies actors and blueprints, and reads the boxes of the world's people and vehicles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sim_bridge.carla_client.messages import ActorRecord, BoxRecord

_VEHICLE_CLASSES = ("car", "truck", "bus", "train", "motorcycle", "bicycle")
_SCENERY_LABELS = ("Pedestrians", "Vehicles", "Car", "Truck", "Bus", "Train", "Motorcycle", "Bicycle")
"""Names of `carla.CityObjectLabel`."""


def classify_actor(type_id: str, attributes: Mapping[str, str], tag_classes: Sequence[str] = ()) -> str | None:
    """Returns None for lights, signs and props: their tags can be wrong, and their boxes do not match their meshes."""
    if type_id.startswith("walker.pedestrian."):
        return "person"
    if not type_id.startswith("vehicle."):
        return None
    fallback_class = "motorcycle" if attributes.get("number_of_wheels") == "2" else "car"
    candidates = (*tag_classes, attributes.get("base_type", "").lower(), fallback_class)
    return next(class_name for class_name in candidates if class_name in _VEHICLE_CLASSES)


def group_blueprints_by_class(world: Any) -> dict[str, list[Any]]:
    """Sorted by id, because the server's order is arbitrary and sampling must depend only on the seed."""
    blueprints_by_class: dict[str, list[Any]] = {}
    for blueprint in sorted(world.get_blueprint_library(), key=lambda blueprint: blueprint.id):
        attributes = {}
        if blueprint.has_attribute("base_type"):
            attributes["base_type"] = blueprint.get_attribute("base_type").as_str()
        if blueprint.has_attribute("number_of_wheels"):
            attributes["number_of_wheels"] = str(blueprint.get_attribute("number_of_wheels").as_int())
        if class_name := classify_actor(blueprint.id, attributes):
            blueprints_by_class.setdefault(class_name, []).append(blueprint)
    return blueprints_by_class


def get_pose(transform: Any) -> tuple[float, ...]:
    """Returns x, y, z, pitch, yaw and roll of a `carla.Transform` or `carla.BoundingBox`."""
    location, rotation = transform.location, transform.rotation
    return location.x, location.y, location.z, rotation.pitch, rotation.yaw, rotation.roll


class WorldReader:
    """The people and vehicles of the latest snapshot, whoever spawned them."""

    def __init__(self, world: Any) -> None:
        self._world = world
        # Parked vehicles are environment objects, not actors, and their boxes are already in world coordinates.
        self.scenery = [
            _describe_box(environment_object.bounding_box, [int(environment_object.type)])
            for environment_object in world.get_environment_objects()
            if str(environment_object.type) in _SCENERY_LABELS
        ]
        self.actors: dict[int, ActorRecord] = {}
        self.poses_N6 = np.zeros((0, 6))
        """In the order of `actors`."""
        self._known_ids: set[int] = set()

    def read_snapshot(self, snapshot: Any) -> None:
        actor_snapshots = {actor_snapshot.id: actor_snapshot for actor_snapshot in snapshot}
        self.actors = {actor_id: actor for actor_id, actor in self.actors.items() if actor_id in actor_snapshots}
        # Reading an actor's box is a remote call, so each actor is described once.
        for actor in self._world.get_actors(sorted(actor_snapshots.keys() - self._known_ids)):
            if classify_actor(actor.type_id, actor.attributes):
                box = _describe_box(actor.bounding_box, sorted(actor.semantic_tags))
                self.actors[actor.id] = {
                    **box,
                    "id": actor.id,
                    "type_id": actor.type_id,
                    "attributes": actor.attributes,
                }
        self._known_ids = set(actor_snapshots)
        poses = [get_pose(actor_snapshots[actor_id].get_transform()) for actor_id in self.actors]
        self.poses_N6 = np.reshape(poses, (-1, 6))


def _describe_box(box: Any, tags: list[int]) -> BoxRecord:
    return {"tags": tags, "pose": get_pose(box), "extent": (box.extent.x, box.extent.y, box.extent.z)}
