"""Road users: moving traffic, queues, parked rows, cyclists, walkers and crowds."""

import numpy as np

from scenemill.config.class_mix import ClassMix
from sim_bridge.procedural.mesh import MeshModel
from sim_bridge.procedural.models import people, vehicles
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED, SIDEWALK
from sim_bridge.procedural.road_network import Pose, Strip
from sim_bridge.procedural.road_types import ModelFactory
from sim_bridge.procedural.town import Town, compute_model_size
from sim_bridge.procedural.town_parameters import sample_intervals, sample_poisson_points


def add_road_users(town: Town, mix: ClassMix) -> None:
    rng = town.rng
    parameters = town.parameters
    road_type = parameters.road_type
    car_weight, truck_weight, bus_weight, motorcycle_weight = road_type.traffic_weights
    moving_weights: dict[ModelFactory, float] = {
        road_type.make_car: car_weight * mix.car,
        road_type.make_truck: truck_weight * mix.truck,
        road_type.make_bus: bus_weight * mix.bus,
        people.make_motorcyclist: motorcycle_weight * mix.motorcycle,
    }
    car_weight, truck_weight, motorcycle_weight = road_type.parked_weights
    parked_weights: dict[ModelFactory, float] = {
        road_type.make_car: car_weight * mix.car,
        road_type.make_truck: truck_weight * mix.truck,
        people.make_motorcycle: motorcycle_weight * mix.motorcycle,
    }
    for lane in town.network.get_strips("tram"):
        _fill_lane(town, lane, {vehicles.make_tram: 1}, 0, lane.center.length, mean_gap=70 / mix.train)
    for lane in town.network.get_strips("parking"):
        _fill_lane(town, lane, parked_weights, 1, lane.center.length - 1, mean_gap=rng.choice([0.4, 1.5, 7]))
    if not road_type.is_highway:
        for lane in town.network.get_strips("driving", "biking"):
            _add_cyclists(town, lane, mix.bicycle)
    for lane in town.network.get_strips("driving"):
        for start, end in sample_intervals(lane.center.length, 30, 90, rng):
            is_queue = town.sample_bernoulli(0.22 * parameters.traffic_density)
            mean_gap = 1.5 if is_queue else 14 / (0.1 + parameters.traffic_density)
            _fill_lane(town, lane, moving_weights, start, end, mean_gap)
    for sidewalk in town.network.get_strips("sidewalk", "island"):
        _add_walkers(town, sidewalk, mix.person)
    for crossing in town.network.crossings:
        if town.sample_bernoulli(0.6 * parameters.pedestrian_density * mix.person):
            for distance in sample_poisson_points(0, crossing.length, rng.uniform(1.2, 6), rng):
                pose = crossing.interpolate_pose(distance)
                _add_walker(town, pose.apply_offset(right=rng.normal(0, 0.8), turn=rng.choice([0, np.pi])))


def _fill_lane(
    town: Town, lane: Strip, factory_weights: dict[ModelFactory, float], start: float, end: float, mean_gap: float
) -> None:
    rng = town.rng
    rear = start
    while (rear := rear + 0.5 + rng.exponential(mean_gap)) < end:
        model = town.sample_model(town.choose_factory(factory_weights))
        length = compute_model_size(model)[0]
        if rear + length < end:
            pose = lane.center.interpolate_pose(rear + length / 2).apply_offset(
                right=rng.normal(0, 0.12), turn=rng.normal(0, 0.02)
            )
            _add_vehicle(town, model, pose)
        rear += length


def _add_cyclists(town: Town, lane: Strip, factor: float) -> None:
    rng = town.rng
    kerb_side = 1 if town.network.is_right_hand_traffic else -1
    mean_gap = (12 if lane.kind == "biking" else 32) / (0.03 + town.parameters.cyclist_density) / factor
    for distance in sample_poisson_points(0, lane.center.length, mean_gap, rng):
        lateral_offset = kerb_side * (lane.interpolate_width(distance) / 2 - 0.5 - rng.exponential(0.35))
        model = town.sample_model(people.make_cyclist)
        pose = lane.center.interpolate_pose(distance).apply_offset(right=lateral_offset, turn=rng.normal(0, 0.1))
        _add_vehicle(town, model, pose)


def _add_vehicle(town: Town, model: MeshModel, pose: Pose) -> None:
    length, width, _ = compute_model_size(model)
    blocking_flags = OCCUPIED | BUILDING | (SIDEWALK if width > 2.4 else 0)
    if town.occupancy.try_reserve(pose, length, max(0.6, width - 0.7), blocking_flags):
        town.add_model(model, pose, town.rng.uniform(0.96, 1.04))


def _add_walkers(town: Town, sidewalk: Strip, factor: float) -> None:
    rng = town.rng
    line = sidewalk.center
    mean_gap = 9 / (0.04 + town.parameters.pedestrian_density) / factor
    for distance in sample_poisson_points(0, line.length, mean_gap, rng):
        group_size = rng.integers(5, 12) if town.sample_bernoulli(0.06) else rng.choice([1, 1, 1, 2, 2, 3])
        direction = rng.choice([0, np.pi])
        for walker_distance in np.clip(distance + rng.normal(0, 0.3 * group_size, group_size), 0, line.length):
            lateral_offset = rng.uniform(-0.42, 0.42) * sidewalk.interpolate_width(walker_distance)
            turn = direction + rng.normal(0, 0.2 if group_size < 5 else 1.5)
            _add_walker(town, line.interpolate_pose(walker_distance).apply_offset(right=lateral_offset, turn=turn))


def _add_walker(town: Town, pose: Pose) -> None:
    if town.occupancy.try_reserve(pose, 0.5, 0.5, blocking_flags=OCCUPIED | BUILDING):
        height = town.rng.uniform(0.6, 0.8) if town.sample_bernoulli(0.05) else town.rng.uniform(0.9, 1.08)
        town.add_model(town.sample_model(people.make_pedestrian), pose, height)
