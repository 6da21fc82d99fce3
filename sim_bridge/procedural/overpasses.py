"""Bridges that carry another road over the main road."""

import numpy as np

from sim_bridge.procedural.mesh import make_box, make_layered_solid, merge_meshes
from sim_bridge.procedural.occupancy_grid import BUILDING, ROAD
from sim_bridge.procedural.road_network import Pose
from sim_bridge.procedural.town import Town
from sim_bridge.procedural.town_parameters import sample_poisson_points

_RAMP_LENGTH_M = 60


def add_overpasses(town: Town) -> None:
    spacing = town.parameters.road_type.overpass_spacing
    main_road = town.network.main_road
    if not spacing or not main_road:
        return
    for distance in sample_poisson_points(30, main_road.center.length - 30, spacing, town.rng):
        pose = main_road.center.interpolate_pose(distance).apply_offset(turn=town.rng.uniform(-0.3, 0.3))
        _add_overpass(town, pose, half_span=0.55 * main_road.interpolate_width(distance) + town.rng.uniform(7, 14))


def _add_overpass(town: Town, pose: Pose, half_span: float) -> None:
    """The deck runs along the y axis of `pose`. Omits the overpass if a ramp would cover a side road."""
    rng = town.rng
    deck_width, clearance, deck_depth = rng.uniform(8, 20), rng.uniform(4.9, 6.5), rng.uniform(1.5, 2.4)
    for side in (-1, 1):
        ramp_center = pose.apply_offset(right=side * (half_span + _RAMP_LENGTH_M / 2))
        if not town.occupancy.try_reserve(ramp_center, deck_width + 8, _RAMP_LENGTH_M, ROAD, set_flags=BUILDING):
            return
    top = clearance + deck_depth
    parts = [make_box((0, 0, clearance + deck_depth / 2), (deck_width, 2 * half_span + 4, deck_depth))]
    parts += [make_box((0, side * (half_span + 1), top / 2 - 1), (deck_width, 3, top + 2)) for side in (-1, 1)]
    if town.parameters.road_type.is_highway:  # Piers in the median.
        parts += [make_box((x, 0, clearance / 2), (1, 0.6, clearance)) for x in deck_width * np.linspace(-0.4, 0.4, 3)]
    town.add_model([("bridge", merge_meshes(parts))], pose)
    if town.sample_bernoulli(0.4):
        fences = [make_box((side * deck_width / 2, 0, top + 0.7), (0.05, 2 * half_span, 1.4)) for side in (-1, 1)]
        town.add_model([("fence", merge_meshes(fences))], pose)
    ramp = make_layered_solid([(-2, 0, _RAMP_LENGTH_M, deck_width / 2 + 8), (top - 0.8, 2, 12, deck_width / 2)])
    for side in (-1, 1):
        town.add_model([("terrain", ramp)], pose.apply_offset(right=side * half_span, turn=-side * np.pi / 2))
