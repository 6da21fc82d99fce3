"""Measures how the actors move, for tests and benchmarks to assert on."""

import math
from collections import Counter

from devtools.carla_standin.scene import PERSON, ROAD

_WALKER_TRIGGER_RADIUS_M = 0.4


def is_walker_hit(vehicle, walker_pose):
    x, y, z = (walker_pose[axis] - vehicle.pose[axis] for axis in range(3))
    if abs(x) > 8 or abs(y) > 8 or abs(z) > 3:
        return False
    cos, sin = math.cos(math.radians(vehicle.pose[4])), math.sin(math.radians(vehicle.pose[4]))
    half_length, half_width, _ = vehicle.extent + _WALKER_TRIGGER_RADIUS_M
    return abs(x * cos + y * sin) < half_length and abs(y * cos - x * sin) < half_width


class TrafficMonitor:
    def __init__(self):
        self._hit_walker_ids, self._road_walker_ids = set(), set()
        self._vehicles, self._walkers = [], []
        self._standstill_ticks = Counter()
        self._max_standstill_ticks, self._walked_distance = 0, 0.0

    def start_batch(self, world):
        actors = [actor for actor in world.actors.values() if actor.tag]
        self._vehicles = [actor for actor in actors if actor.tag != PERSON]
        self._walkers = [actor for actor in actors if actor.tag == PERSON]

    def move_actor(self, actor, pose, is_walking=False):
        """CARLA kills a walker as soon as a vehicle overlaps it, even between two commands of a batch."""
        distance, actor.pose = math.dist(actor.pose[:2], pose[:2]), pose
        if distance > 0.01:
            self._standstill_ticks[actor.id] = 0
        self._walked_distance += distance * is_walking
        if actor.tag != PERSON:
            self._hit_walker_ids.update(walker.id for walker in self._walkers if is_walker_hit(actor, walker.pose))
        elif any(is_walker_hit(vehicle, pose) for vehicle in self._vehicles):
            self._hit_walker_ids.add(actor.id)

    def record_tick(self, world):
        self.start_batch(world)
        self._road_walker_ids.update(walker.id for walker in self._walkers if world.is_on_ground(walker.pose, ROAD))
        for vehicle in self._vehicles:
            self._max_standstill_ticks = max(self._max_standstill_ticks, self._standstill_ticks[vehicle.id])
            self._standstill_ticks[vehicle.id] += 1

    def get_statistics(self):
        return {
            "hit_walkers": len(self._hit_walker_ids),
            "walkers_on_road": len(self._road_walker_ids),
            "walked_distance_m": self._walked_distance,
            "max_standstill_ticks": self._max_standstill_ticks,
        }
