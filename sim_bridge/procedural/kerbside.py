"""Street furniture on sidewalks, verges and islands: lamps, signs, lights, railings and street trees."""

import numpy as np

from scenemill.config.class_mix import ClassMix
from sim_bridge.procedural.models import furniture, people, plants
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED, ROAD
from sim_bridge.procedural.plots import add_barrier, add_tree
from sim_bridge.procedural.road_network import Polyline, Pose, Strip
from sim_bridge.procedural.road_types import ModelFactory
from sim_bridge.procedural.town import Town
from sim_bridge.procedural.town_parameters import sample_intervals, sample_poisson_points

_DEFAULT_SPACING_M = 25
"""Between consecutive signs, and between consecutive poles, along a kerb."""


def add_street_furniture(town: Town) -> None:
    for signal in town.network.signals:
        # Mirrored on the left kerb, so that the mast arm extends over the road.
        is_road_on_left = not town.occupancy.try_reserve(
            signal.apply_offset(right=-2.5), 0.3, 0.3, blocking_flags=ROAD, set_flags=0
        )
        _add_if_unoccupied(town, town.parameters.road_type.make_signal, signal, is_mirrored=not is_road_on_left)
    for sign in town.network.signs:
        _add_if_unoccupied(town, furniture.make_road_sign, sign)
    for strip in town.network.get_strips("sidewalk", "verge"):
        _add_kerb_furniture(town, strip)
    for frontage in town.network.frontages:
        for distance in sample_poisson_points(0, frontage.length, 110, town.rng):
            factory = town.choose_factory(
                {furniture.make_direction_board: 1, furniture.make_utility_pole: 1, furniture.make_road_sign: 1}
            )
            _add_if_unoccupied(town, factory, frontage.interpolate_pose(distance).apply_offset(right=-0.4))
    for island in town.network.get_strips("island", "green island"):
        _add_island_furniture(town, island)


def add_extra_furniture(town: Town, mix: ClassMix) -> None:
    """Add the signs, lights and poles that `mix` requests in addition to the default density."""
    sign_weights: dict[ModelFactory, float] = {
        furniture.make_road_sign: 2,
        furniture.make_traffic_light: 2,
        furniture.make_direction_board: 0.5,
    }
    pole_weights: dict[ModelFactory, float] = {
        furniture.make_street_lamp: 2,
        furniture.make_utility_pole: 1,
        furniture.make_bollard: 2,
    }
    for strip in town.network.get_strips("sidewalk", "verge"):
        kerb = Polyline(strip.left_N3)
        for factory_weights, factor in ((sign_weights, mix.sign), (pole_weights, mix.pole)):
            if factor <= 1:
                continue
            for distance in sample_poisson_points(0, kerb.length, _DEFAULT_SPACING_M / (factor - 1), town.rng):
                pose = kerb.interpolate_pose(distance).apply_offset(
                    right=town.rng.uniform(0.4, 1.8), turn=town.rng.normal(0, 0.3)
                )
                _add_if_unoccupied(town, town.choose_factory(factory_weights), pose)


def _add_kerb_furniture(town: Town, strip: Strip) -> None:
    rng, kerb = town.rng, Polyline(strip.left_N3)
    road_type = town.parameters.road_type
    tree_probability = road_type.street_tree_probability * town.parameters.vegetation_density
    lamp = town.sample_model(furniture.make_street_lamp)
    for distance in np.arange(rng.uniform(0, 20), kerb.length, rng.uniform(18, 36)):
        pose = kerb.interpolate_pose(distance).apply_offset(
            right=rng.uniform(0.45, max(0.5, strip.interpolate_width(distance) - 0.2))
        )
        if town.occupancy.try_reserve(pose, 0.3, 0.3, blocking_flags=ROAD | BUILDING | OCCUPIED):
            town.add_model(lamp, pose)
    for distance in sample_poisson_points(0, kerb.length, 34, rng):
        _add_if_unoccupied(
            town,
            furniture.make_road_sign,
            kerb.interpolate_pose(distance).apply_offset(right=rng.uniform(0.5, 1.3), turn=rng.normal(0, 0.3)),
        )
    for start, end in sample_intervals(kerb.length, 12, 45, rng):
        if town.sample_bernoulli(tree_probability * (2 if strip.kind == "verge" else 1)):
            for distance in np.arange(start, end, rng.uniform(7, 12)):
                add_tree(town, kerb.interpolate_pose(distance).apply_offset(right=0.9), 0.85)
        elif town.sample_bernoulli(0.07 * road_type.kerb_barrier_factor):
            add_barrier(town, furniture.make_fence, kerb, start, min(end, start + 18), 1.05, 0.5)
        elif town.sample_bernoulli(0.1 * town.parameters.urbanization * road_type.kerb_barrier_factor):
            bollard = town.sample_model(furniture.make_bollard)
            for distance in np.arange(start, min(end, start + 22), rng.uniform(1.5, 3)):
                town.add_model(bollard, kerb.interpolate_pose(distance).apply_offset(right=0.35))
        elif town.sample_bernoulli(0.1 * town.parameters.cyclist_density):
            for distance in start + 0.9 * np.arange(rng.integers(1, 5)):
                factory = town.choose_factory({people.make_bicycle: 2, people.make_motorcycle: 1})
                _add_if_unoccupied(
                    town, factory, kerb.interpolate_pose(distance).apply_offset(right=1.1, turn=rng.normal(1.2, 0.15))
                )


def _add_island_furniture(town: Town, island: Strip) -> None:
    line = island.center
    for distance in (1.2, line.length - 1.2):
        factory = town.choose_factory(
            {furniture.make_road_sign: 2, furniture.make_bollard: 1, furniture.make_street_lamp: 1}
        )
        _add_if_unoccupied(town, factory, line.interpolate_pose(distance))
    if island.kind == "green island":
        for distance in sample_poisson_points(0, line.length, 9, town.rng):
            add_tree(town, line.interpolate_pose(distance), 0.7)
        if town.sample_bernoulli(0.4):
            add_barrier(town, plants.make_hedge, line, 2, line.length - 2, 0.8, 0)
    elif town.sample_bernoulli(0.25):
        add_barrier(town, furniture.make_fence, line, 2, line.length - 2, 1.05, 0)


def _add_if_unoccupied(town: Town, factory: ModelFactory, pose: Pose, is_mirrored: bool = False) -> None:
    if town.occupancy.try_reserve(pose, 0.3, 0.3, blocking_flags=ROAD | BUILDING | OCCUPIED):
        town.add_model(town.sample_model(factory), pose, (1.0, -1.0 if is_mirrored else 1.0, 1.0))
