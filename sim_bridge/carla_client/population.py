"""Seeded spawning of vehicles and walkers."""

from collections import Counter
from typing import Any

import numpy as np

from sim_bridge.carla_client.actors import group_blueprints_by_class
from sim_bridge.carla_client.errors import ClientError, ClientInputError
from sim_bridge.carla_client.journal import ACTOR_ROLE_NAME, ChangeJournal
from sim_bridge.carla_client.library import load_carla

_DEFAULT_VEHICLE_WEIGHTS = {"car": 76, "truck": 6, "bus": 4, "motorcycle": 6, "bicycle": 8, "train": 0}
_WALKER_SPAWN_HEIGHT_M = 1.0
"""A walker's origin is at mid-body."""
_MAX_CROWD_AGENTS = 500
"""The client's limit. Every vehicle in the world is an agent, as is every walker that has a controller."""


class ActorSpawner:
    def __init__(
        self, client: Any, world: Any, carla_map: Any, journal: ChangeJournal, rng: np.random.Generator
    ) -> None:
        self._carla = load_carla()
        self._client = client
        self._world = world
        self._map = carla_map
        self._journal = journal
        self._rng = rng
        self._blueprints = group_blueprints_by_class(world)
        self._controllers: list[Any] = []
        self.diagnostics = Counter[str]()

    def spawn_vehicles(self, count: int, mix: dict[str, float]) -> list[int]:
        """Returns their ids. The first is the ego car, to which the cameras are attached."""
        spawn_points = self._map.get_spawn_points()
        spawn_points = [spawn_points[index] for index in self._rng.permutation(len(spawn_points))]
        weights = self._compute_vehicle_weights(mix)
        vehicle_ids: list[int] = []
        while not vehicle_ids:
            if not spawn_points:
                raise ClientError(f"map {self._map.name} has no free spawn point; clear it or choose another town")
            vehicle_ids = self._spawn_batch([(self._sample_blueprint("car"), spawn_points.pop())])
        probabilities = np.array(list(weights.values())) / sum(weights.values())
        class_names = self._rng.choice(list(weights), min(len(spawn_points), count), p=probabilities)
        return vehicle_ids + self._spawn_batch(
            [
                (self._sample_blueprint(class_name), spawn_point)
                for class_name, spawn_point in zip(class_names, spawn_points, strict=False)
            ]
        )

    def spawn_walkers(self, count: int) -> list[int]:
        if "person" not in self._blueprints or not count:
            return []
        self._world.set_pedestrians_seed(int(self._rng.integers(1 << 31)))
        locations = [self._world.get_random_location_from_navigation() for _ in range(count)]
        if None in locations:
            locations = self._sample_sidewalk_locations(count)
        offset = self._carla.Location(z=_WALKER_SPAWN_HEIGHT_M)
        transforms = [
            self._carla.Transform(location + offset, self._carla.Rotation(yaw=self._rng.uniform(0, 360)))
            for location in locations
        ]
        return self._spawn_batch([(self._sample_blueprint("person"), transform) for transform in transforms])

    def spawn_kinematic_actors(self, class_name: str, transforms: list[Any]) -> list[int]:
        """Spawns actors that only move when teleported. A rider is part of a bicycle or motorcycle actor."""
        candidates = ["bicycle", "motorcycle"] if class_name == "rider" else [class_name]
        class_names = [name for name in candidates if name in self._blueprints]
        if not class_names:
            raise ClientInputError(
                f"the server has no {candidates[0]} blueprint; remove {class_name} from `stage`, "
                "or add one to the server"
            )
        actor_ids = self._spawn_batch(
            [(self._sample_blueprint(self._rng.choice(class_names)), transform) for transform in transforms]
        )
        self._client.apply_batch_sync([self._carla.command.SetSimulatePhysics(id_, False) for id_ in actor_ids])
        return actor_ids

    def start_walkers(self, walker_ids: list[int]) -> None:
        """The walkers past the crowd's capacity are stationary. Requires a tick since the vehicles were spawned."""
        capacity = max(0, _MAX_CROWD_AGENTS - len(self._world.get_actors().filter("vehicle.*")))
        self.diagnostics["stationary walkers"] += len(walker_ids[capacity:])
        if not walker_ids[:capacity]:
            return
        blueprint = self._world.get_blueprint_library().find("controller.ai.walker")
        controller_ids = self._spawn_batch(
            [(blueprint, self._carla.Transform(), walker_id) for walker_id in walker_ids[:capacity]]
        )
        self._controllers = list(self._world.get_actors(controller_ids))
        self._world.tick()  # A controller cannot be started before the next tick.
        for controller in self._controllers:
            controller.start()
            if destination := self._world.get_random_location_from_navigation():
                controller.go_to_location(destination)
                controller.set_max_speed(self._rng.uniform(0.8, 1.8))

    def stop_walkers(self) -> None:
        for controller in self._controllers:
            controller.stop()

    def _compute_vehicle_weights(self, mix: dict[str, float]) -> dict[str, float]:
        for class_name, factor in mix.items():
            if (factor > 1 or class_name == "car") and class_name not in self._blueprints:
                raise ClientInputError(
                    f"the server has no {class_name} blueprint; remove {class_name} from `mix`, "
                    "or add one to the server"
                )
        return {
            class_name: weight * mix[class_name]
            for class_name, weight in _DEFAULT_VEHICLE_WEIGHTS.items()
            if class_name in self._blueprints
        }

    def _sample_sidewalk_locations(self, count: int) -> list[Any]:
        """The fallback for maps without a navigation mesh, where walkers are stationary."""
        lane_waypoints = self._map.generate_waypoints(3.0)
        sidewalk_waypoints = (
            self._map.get_waypoint(lane_waypoints[index].transform.location, lane_type=self._carla.LaneType.Sidewalk)
            for index in self._rng.permutation(len(lane_waypoints))[:count]
        )
        return [waypoint.transform.location for waypoint in sidewalk_waypoints if waypoint]

    def _sample_blueprint(self, class_name: str) -> Any:
        candidates = self._blueprints[class_name]
        blueprint = candidates[self._rng.integers(len(candidates))]
        if blueprint.has_attribute("role_name"):
            blueprint.set_attribute("role_name", ACTOR_ROLE_NAME)
        return blueprint

    def _spawn_batch(self, spawn_arguments: list[tuple[Any, ...]]) -> list[int]:
        """Returns the new actor ids. A spawn at an occupied location fails, and that actor is skipped."""
        commands = [self._carla.command.SpawnActor(*arguments) for arguments in spawn_arguments]
        actor_ids = [response.actor_id for response in self._client.apply_batch_sync(commands) if not response.error]
        self._journal.record_actors(self._world, actor_ids)
        self.diagnostics["failed spawns"] += len(spawn_arguments) - len(actor_ids)
        return actor_ids
