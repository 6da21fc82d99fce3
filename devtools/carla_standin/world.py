"""The stand-in's actors and scenery."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from devtools.carla_standin.scene import (
    BICYCLE,
    BUS,
    CAR,
    MIDDLE_Y,
    MOTORCYCLE,
    PERSON,
    RIDER,
    START_X,
    TRUCK,
    Solid,
    get_street_tags,
    make_buildings,
    pose_to_matrix,
)
from devtools.carla_standin.traffic_monitor import is_walker_hit

# Tag, base_type, wheels, extent.
BLUEPRINTS = {
    "vehicle.test.saloon": (CAR, "car", 4, (2.0, 0.9, 0.75)),
    "vehicle.test.lorry": (TRUCK, "truck", 4, (3.2, 1.2, 1.5)),
    "vehicle.test.coach": (BUS, "Bus", 4, (5.0, 1.3, 1.6)),
    "vehicle.test.ninja": (MOTORCYCLE, "", 2, (1.0, 0.35, 0.55)),
    "vehicle.test.bike": (BICYCLE, "bicycle", 2, (0.85, 0.3, 0.5)),
    "walker.pedestrian.0001": (PERSON, None, None, (0.2, 0.2, 0.9)),
}
EGO_POSE = [START_X + 20, MIDDLE_Y + 1.75, 0, 0, 0, 0]
CAMERA_X = EGO_POSE[0] + 2.1
_TOWN_VIEW_DISTANCE_M = 90


@dataclass
class StandInActor:
    id: int
    type_id: str
    pose: list
    parent: int = 0
    attributes: dict = field(default_factory=dict)
    overrides: dict = field(default_factory=dict)
    """name, tag, tags, offset, extent (as rendered), reported (extent), mask_id, glass, speed."""

    @property
    def tag(self):
        return self.overrides.get("tag", BLUEPRINTS.get(self.type_id, [None])[0])

    @property
    def extent(self):
        return np.array(
            self.overrides.get("extent", BLUEPRINTS[self.type_id][3] if self.type_id in BLUEPRINTS else (1, 1, 1)),
            float,
        )

    @property
    def offset(self):
        return self.overrides.get("offset", [0, 0, 0 if self.tag == PERSON else float(self.extent[2])])


class StandInWorld:
    """One straight street, or `town`."""

    def __init__(self, config, town=None):
        self.town = town
        self.get_ground_tags = town.get_ground_tags if town else get_street_tags
        self.config, self.actors, self._ids = config, {}, itertools.count(config.get("first_id", 10))
        self.scenery = list(town.buildings if town else make_buildings()) if config.get("buildings", True) else []
        for index, spec in enumerate(config.get("scenery", [])):
            mask_id = spec.get("mask_id", 50000 + index)
            self.scenery.append(
                Solid(spec.get("name"), spec["tag"], pose_to_matrix(spec["pose"]), np.array(spec["extent"]), mask_id)
            )
        for spec in config.get("actors", []):
            self.add_actor(spec["type"], spec["pose"], attributes=spec.get("attributes", {}), overrides=spec)

    def list_spawn_points(self):
        if self.town:
            return self.town.spawn_points
        lanes = [
            [START_X + 20 + 22 * (n // 2), MIDDLE_Y + (-1.75 if n % 2 else 1.75), 0, 0, 180 * (n % 2), 0]
            for n in range(50)
        ]
        return lanes[: self.config.get("spawn_points", 1)]

    def add_actor(self, type_id, pose, **fields):
        actor = StandInActor(next(self._ids), type_id, list(pose), **fields)
        self.actors[actor.id] = actor
        return actor

    def is_occupied(self, pose):
        return any(
            actor.type_id in BLUEPRINTS
            and (math.dist(actor.pose[:3], pose[:3]) < 1 or (actor.tag != PERSON and is_walker_hit(actor, pose)))
            for actor in self.actors.values()
        )

    def is_on_ground(self, pose, tag):
        return pose[2] > -1 and self.get_ground_tags(np.array(pose[0]), np.array(pose[1])) == tag

    def advance_time(self, seconds):
        for actor in self.actors.values():
            actor.pose[0] += actor.overrides.get("speed", 0) * seconds

    def get_world_pose(self, actor):
        if actor.parent not in self.actors:
            return actor.pose
        transform = pose_to_matrix(self.actors[actor.parent].pose) @ pose_to_matrix(actor.pose)
        pitch, yaw, roll = (
            np.arcsin(transform[2, 0]),
            np.arctan2(transform[1, 0], transform[0, 0]),
            np.arctan2(-transform[2, 1], transform[2, 2]),
        )
        return [*transform[:3, 3].tolist(), *np.degrees([pitch, yaw, roll]).tolist()]

    def list_solids(self, camera_pose):
        def is_in_range(location):
            return not self.town or math.dist(location[:3], camera_pose[:3]) < _TOWN_VIEW_DISTANCE_M

        solids = [solid for solid in self.scenery if is_in_range(solid.transform[:, 3])]
        for actor in self.actors.values():
            if actor.type_id not in BLUEPRINTS or not is_in_range(actor.pose):
                continue
            mask_id = actor.overrides.get(
                "mask_id", actor.id * 7919 + 13 if self.config.get("scramble_ids") else actor.id
            )
            transform, name = (
                pose_to_matrix(actor.pose) @ pose_to_matrix([*actor.offset, 0, 0, 0]),
                actor.overrides.get("name", actor.id),
            )
            solids.append(Solid(name, actor.tag, transform, actor.extent, mask_id, actor.overrides.get("glass", False)))
            if actor.tag in (BICYCLE, MOTORCYCLE):
                solids.append(
                    Solid(
                        name,
                        RIDER,
                        transform @ pose_to_matrix([0, 0, 0.8, 0, 0, 0]),
                        np.array([0.2, 0.25, 0.4]),
                        mask_id,
                    )
                )
        return solids
