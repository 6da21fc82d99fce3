"""What surrounds a highway: barriers, lamps, sign gantries, embankments, noise walls and woods."""

import numpy as np

from sim_bridge.procedural.mesh import make_grid_mesh
from sim_bridge.procedural.models import buildings, furniture, plants
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED, ROAD
from sim_bridge.procedural.plots import add_tree, add_vegetation, try_add_building
from sim_bridge.procedural.road_network import Polyline, Pose
from sim_bridge.procedural.town import Town
from sim_bridge.procedural.town_parameters import sample_intervals, sample_poisson_points

Profile = list[tuple[float, float]]
"""A cross-section: the (right, up) offsets from a line, in metres."""
_CONCRETE_BARRIER: Profile = [(-0.3, 0), (-0.12, 0.3), (-0.08, 0.9), (0.08, 0.9), (0.12, 0.3), (0.3, 0)]
_GUARD_RAIL: Profile = [(0, 0.3), (-0.08, 0.55), (0, 0.78)]


def add_highway_scenery(town: Town) -> None:
    main_road = town.network.main_road
    assert main_road
    _add_median(town, main_road.center)
    for verge, frontage in zip(town.network.get_strips("verge"), town.network.frontages, strict=True):
        edge = Polyline(verge.left_N3)
        _add_edge_barriers(town, edge)
        _add_signs_and_lamps(town, edge, main_road.interpolate_width(0) / 2)
        for start, end in sample_intervals(frontage.length, 70, 200, town.rng):
            _add_roadside(town, frontage, start, end)


def _add_sweep(town: Town, class_name: str, line: Polyline, profile: Profile) -> None:
    town.surfaces.append((class_name, make_grid_mesh(np.stack([line.compute_offset_points(*at) for at in profile]))))


def _add_median(town: Town, center: Polyline) -> None:
    rng = town.rng
    islands = town.network.get_strips("green island")
    if not islands:
        _add_sweep(town, "wall", center, _CONCRETE_BARRIER)
        if town.sample_bernoulli(0.25):
            _add_sweep(town, "fence", center, [(0, 0.9), (0, rng.uniform(1.4, 2))])
    for island in islands:
        _add_sweep(town, "guard rail", Polyline(island.right_N3), [(right - 0.4, up) for right, up in _GUARD_RAIL])
        _add_sweep(town, "guard rail", Polyline(island.left_N3), [(0.4 - right, up) for right, up in _GUARD_RAIL])
        if island.interpolate_width(0) > 6:
            for distance in sample_poisson_points(0, center.length, 14 / town.parameters.vegetation_density, rng):
                add_tree(town, center.interpolate_pose(distance), 0.7)
    if town.sample_bernoulli(0.4):
        lamp = town.sample_model(furniture.make_highway_lamp)
        for distance in np.arange(rng.uniform(0, 40), center.length, rng.uniform(40, 60)):
            for turn in (0, np.pi):
                town.add_model(lamp, center.interpolate_pose(distance).apply_offset(turn=turn))


def _add_edge_barriers(town: Town, edge: Polyline) -> None:
    alternatives: list[tuple[str, Profile] | None] = [
        ("guard rail", _GUARD_RAIL),
        ("wall", _CONCRETE_BARRIER),
        ("fence", [(0, 0), (0, 1.3)]),
        None,
    ]
    for start, end in sample_intervals(edge.length, 80, 250, town.rng):
        barrier = alternatives[town.rng.choice(len(alternatives), p=(0.35, 0.15, 0.15, 0.35))]
        if barrier and (section := edge.crop(start, end)):
            _add_sweep(town, barrier[0], Polyline(section.compute_offset_points(0.4)), barrier[1])


def _add_signs_and_lamps(town: Town, edge: Polyline, carriageway_width: float) -> None:
    rng = town.rng
    if town.sample_bernoulli(0.6):
        lamp = town.sample_model(furniture.make_highway_lamp)
        for distance in np.arange(rng.uniform(0, 40), edge.length, rng.uniform(35, 60)):
            town.add_model(lamp, edge.interpolate_pose(distance).apply_offset(right=1.2))
    for distance in sample_poisson_points(0, edge.length, 70, rng):
        factory = town.choose_factory({furniture.make_road_sign: 3, furniture.make_direction_board: 1})
        pose = edge.interpolate_pose(distance).apply_offset(right=rng.uniform(1.8, 3.5))
        town.add_model(town.sample_model(factory), pose, 1.3 if factory is furniture.make_road_sign else 2.0)
    for distance in sample_poisson_points(0, edge.length, 260, rng):
        pose = edge.interpolate_pose(distance).apply_offset(right=1)
        town.add_model(furniture.make_sign_gantry(carriageway_width + 1, rng), pose)


def _add_roadside(town: Town, frontage: Polyline, start: float, end: float) -> None:
    rng = town.rng
    parameters = town.parameters
    section = frontage.crop(start, end)
    if not section:
        return
    weights = np.array([2.5 * parameters.vegetation_density, 0.7, 0.35, 2 * parameters.urbanization, 0.4])
    kind = rng.choice(["wood", "embankment", "noise wall", "buildings", "field"], p=weights / weights.sum())
    if kind == "wood":
        add_vegetation(town, frontage, start, end, depth=16, mean_gap=rng.uniform(2.5, 5), tree_scale=1.25)
    elif kind == "embankment":
        _add_embankment(town, section, height=rng.uniform(2, 6))
    elif kind == "noise wall":
        _add_sweep(town, rng.choice(["wall", "fence"]).item(), section, [(0, -0.3), (0, rng.uniform(2.5, 5))])
        add_vegetation(town, frontage, start, end, depth=12, mean_gap=8)
    elif kind == "buildings":
        for left, right in sample_intervals(end - start, 18, 45, rng):
            factory = town.choose_factory({buildings.make_shed: 2, buildings.make_block: 2, buildings.make_tower: 0.3})
            front = frontage.interpolate_pose(start + (left + right) / 2).apply_offset(right=rng.uniform(10, 30))
            try_add_building(town, factory, front, max(8, 0.8 * (right - left)))
        add_vegetation(town, frontage, start, end, depth=10, mean_gap=16)


def _add_embankment(town: Town, foot: Polyline, height: float) -> None:
    rng = town.rng
    crest_N3 = foot.compute_offset_points(2.5 * height)
    crest_N3[:, 2] += height * np.minimum(1, np.minimum(foot.distances_N, foot.length - foot.distances_N) / 25)
    rows = [foot.points_N3, crest_N3, foot.compute_offset_points(5 * height, -0.5)]
    town.surfaces.append(("terrain", make_grid_mesh(np.stack(rows))))
    for index in rng.integers(len(crest_N3), size=int(foot.length / 4 * town.parameters.vegetation_density)):
        x, y, z = crest_N3[index] + rng.uniform(0, 0.6) * (foot.points_N3[index] - crest_N3[index])
        pose = Pose(x, y, z, rng.uniform(0, 2 * np.pi))
        if town.occupancy.try_reserve(pose, 1, 1, blocking_flags=ROAD | BUILDING | OCCUPIED):
            town.add_model(town.sample_model(town.choose_factory({plants.make_tree: 2, plants.make_bush: 1})), pose)
