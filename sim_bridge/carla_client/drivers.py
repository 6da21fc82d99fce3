"""Traffic drivers, which move the spawned vehicles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sim_bridge.carla_client.library import load_carla
from sim_bridge.carla_client.occupancy import OccupancyMap

_STEP_RANGE_M = (3.0, 7.0)
_SEARCH_STEP_M = 2.5
_MAX_SEARCH_STEPS = 20
_MAX_RESTART_ATTEMPTS = 10


class TrafficDriver:
    """Moves no vehicle."""

    teleported_ids: Sequence[int] = ()
    """The vehicles that `move_ego` and `move_traffic` move."""

    def __init__(self, client: Any, port: int, rng: np.random.Generator) -> None:
        self.client = client
        self.port = port
        self.rng = rng

    def start(self, vehicles: list[Any], carla_map: Any) -> None:
        """The first of `vehicles` is the ego car."""

    def move_ego(self, occupancy: OccupancyMap) -> None:
        pass

    def move_traffic(self, occupancy: OccupancyMap) -> None:
        pass

    def stop(self) -> None:
        pass


class TrafficManagerDriver(TrafficDriver):
    """CARLA's Traffic Manager. It simulates traffic lights and physics, but listens on every network interface."""

    _manager: Any = None

    def start(self, vehicles: list[Any], carla_map: Any) -> None:
        self._manager = self.client.get_trafficmanager(self.port)
        self._manager.set_synchronous_mode(True)
        self._manager.set_random_device_seed(int(self.rng.integers(1 << 31)))
        for vehicle in vehicles:
            vehicle.set_autopilot(True, self.port)

    def stop(self) -> None:
        if self._manager:
            self._manager.set_synchronous_mode(False)


class LaneFollowingDriver(TrafficDriver):
    """Teleports each vehicle along its lane, without physics. Every tick is a new scene, and no port is opened.

    A vehicle whose target is occupied skips ahead to the next free one. None waits for another, so none can deadlock.
    """

    def start(self, vehicles: list[Any], carla_map: Any) -> None:
        self.teleported_ids = [vehicle.id for vehicle in vehicles]
        self._waypoints = {vehicle.id: carla_map.get_waypoint(vehicle.get_location()) for vehicle in vehicles}
        self._restart_waypoints = [carla_map.get_waypoint(point.location) for point in carla_map.get_spawn_points()]
        commands = load_carla().command
        self.client.apply_batch_sync([commands.SetSimulatePhysics(vehicle.id, False) for vehicle in vehicles])

    def move_ego(self, occupancy: OccupancyMap) -> None:
        self._move_vehicle(self.teleported_ids[0], occupancy)

    def move_traffic(self, occupancy: OccupancyMap) -> None:
        for actor_id in self.teleported_ids[1:]:
            if actor_id in occupancy:
                self._move_vehicle(actor_id, occupancy)

    def _move_vehicle(self, actor_id: int, occupancy: OccupancyMap) -> None:
        for target in self._iter_targets(self._waypoints[actor_id]):
            if occupancy.teleport_if_free(actor_id, target.transform):
                self._waypoints[actor_id] = target
                return

    def _iter_targets(self, waypoint: Any) -> Iterator[Any]:
        for step_length in [self.rng.uniform(*_STEP_RANGE_M)] + [_SEARCH_STEP_M] * _MAX_SEARCH_STEPS:
            successors = waypoint.next(step_length)
            if not successors:
                break
            waypoint = successors[self.rng.integers(len(successors))]
            yield waypoint
        # The lane ends or is full.
        for index in self.rng.integers(len(self._restart_waypoints), size=_MAX_RESTART_ATTEMPTS):
            yield self._restart_waypoints[index]
