"""Fills the plots beside and behind the streets with buildings, gardens, parks and car parks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sim_bridge.procedural.commercial_plots import try_add_petrol_station, try_add_shops
from sim_bridge.procedural.models import buildings, furniture, plants, vehicles
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED, ROAD, SIDEWALK
from sim_bridge.procedural.road_network import Polyline, Pose
from sim_bridge.procedural.road_types import ModelFactory, PlotKind
from sim_bridge.procedural.town import Town
from sim_bridge.procedural.town_parameters import TownParameters, sample_intervals, sample_poisson_points

_STREET = ROAD | SIDEWALK
_BACKGROUND_PLOT_SIZE_M = 26
_MIN_SKYLINE_DISTANCE_M = 130


def fill_plots(town: Town) -> None:
    weights_by_kind = town.parameters.road_type.plot_weights or _compute_plot_weights(town.parameters)
    kinds, weights = list(weights_by_kind), np.array(list(weights_by_kind.values()))
    for frontage in town.network.frontages:
        for start, end in sample_intervals(frontage.length, 25, 80, town.rng):
            _PLOT_BUILDERS[kinds[town.rng.choice(len(kinds), p=weights / weights.sum())]](town, frontage, start, end)


def _compute_plot_weights(parameters: TownParameters) -> dict[PlotKind, float]:
    urbanization = parameters.urbanization
    return {
        "terrace": 0.05 + 2.5 * urbanization**2,
        "houses": 0.25 + 0.5 * (1 - urbanization),
        "park": 0.1 + 0.7 * parameters.vegetation_density * (1.2 - urbanization),
        "car park": 0.12,
    }


def add_tree(town: Town, pose: Pose, scale: float = 1.0) -> None:
    if town.occupancy.try_reserve(pose, 0.7, 0.7, blocking_flags=ROAD | BUILDING | OCCUPIED):
        pose = pose.apply_offset(turn=town.rng.uniform(0, 2 * np.pi))
        town.add_model(town.sample_model(plants.make_tree), pose, scale * town.rng.uniform(0.8, 1.25))


def add_barrier(
    town: Town, factory: ModelFactory, line: Polyline, start: float, end: float, height: float, right: float
) -> None:
    """A fence, wall or hedge in 3 m segments, with gaps for gates."""
    model = town.sample_model(factory)
    for distance in np.arange(start + 1.5, end, 3.0):
        pose = line.interpolate_pose(distance).apply_offset(right=right)
        if town.sample_bernoulli(0.94) and town.occupancy.try_reserve(pose, 2.4, 0.2, blocking_flags=ROAD | BUILDING):
            town.add_model(model, pose, (1.0, 1.0, height))


def _add_terrace(town: Town, frontage: Polyline, start: float, end: float) -> None:
    """Adjoining buildings, at the back of the sidewalk or of a forecourt."""
    rng = town.rng
    setback = rng.choice([0, 0, 0, 1.2, 3.5])
    _add_paving(town, "sidewalk", frontage, start, end, setback + 4)
    if setback and town.sample_bernoulli(0.6):
        factory = town.choose_factory({furniture.make_fence: 3, furniture.make_wall: 1})
        add_barrier(town, factory, frontage, start, end, rng.uniform(1, 2), 0.2)
    factory_weights: dict[ModelFactory, float] = {
        buildings.make_town_house: 1,
        buildings.make_house: 0.4,
        buildings.make_block: rng.uniform(0, 1.2),
        buildings.make_church: 0.05,
    }
    for left, right in sample_intervals(end - start, 6, 17, rng):
        front = frontage.interpolate_pose(start + (left + right) / 2).apply_offset(right=setback + rng.uniform(0, 0.5))
        is_added = try_add_building(town, town.choose_factory(factory_weights), front, max(4, right - left + 0.6))
        if is_added and town.sample_bernoulli(0.3):
            town.add_model(town.sample_model(furniture.make_wall_sign), front.apply_offset(forward=rng.uniform(-2, 2)))


def _add_city_block(
    factory: ModelFactory, min_width: float, town: Town, frontage: Polyline, start: float, end: float
) -> None:
    rng = town.rng
    setback = rng.choice([0, 0, 1.5, 4])
    _add_paving(town, "sidewalk", frontage, start, end, setback + 4)
    if setback and town.sample_bernoulli(0.5):
        add_barrier(town, furniture.make_fence, frontage, start, end, rng.uniform(1, 2), 0.2)
    for left, right in sample_intervals(end - start, min_width, 2.2 * min_width, rng):
        front = frontage.interpolate_pose(start + (left + right) / 2).apply_offset(right=setback + rng.uniform(0, 0.4))
        width = max(4, right - left + 0.6)
        try_add_building(town, factory if width > min_width else buildings.make_apartments, front, width)


def _add_paved_plot(
    try_add: Callable[[Town, Polyline, float, float], bool], town: Town, frontage: Polyline, start: float, end: float
) -> None:
    """The paving needs a straight, level frontage. Any other gets low buildings."""
    if not try_add(town, frontage, start, end):
        _add_city_block(buildings.make_shed, 10, town, frontage, start, end)


def _add_detached_houses(town: Town, frontage: Polyline, start: float, end: float) -> None:
    rng = town.rng
    setback = rng.uniform(3, 10)
    for left, right in sample_intervals(end - start, 11, 22, rng):
        left, right = start + left, start + right
        factory = town.choose_factory(
            {
                buildings.make_house: 4,
                buildings.make_town_house: 1,
                buildings.make_block: 0.5,
                buildings.make_church: 0.1,
            }
        )
        front = frontage.interpolate_pose((left + right) / 2).apply_offset(right=setback)
        try_add_building(town, factory, front, max(5, (right - left) * 0.8))
        _add_boundary(town, frontage, left, right)
        if town.sample_bernoulli(0.3):
            _add_paving(town, "sidewalk", frontage, left, left + 4, setback)
    mean_gap = 8 / (0.15 + town.parameters.vegetation_density)
    add_vegetation(town, frontage, start, end, depth=setback + 3, mean_gap=mean_gap)


def _add_park(town: Town, frontage: Polyline, start: float, end: float) -> None:
    _add_boundary(town, frontage, start, end)
    add_vegetation(town, frontage, start, end, depth=town.rng.uniform(5, 25), mean_gap=town.rng.uniform(3, 9))


def _add_car_park(town: Town, frontage: Polyline, start: float, end: float) -> None:
    rng = town.rng
    _add_paving(town, "road", frontage, start, end, 17)
    if town.sample_bernoulli(0.5):
        _add_boundary(town, frontage, start, end)
    for distance in np.arange(start, end, 2.6):
        for right in (3.6, 13):
            pose = frontage.interpolate_pose(distance).apply_offset(right=right, turn=rng.choice([-1, 1]) * np.pi / 2)
            if town.sample_bernoulli(0.65) and town.occupancy.try_reserve(
                pose, 4.4, 1.8, blocking_flags=_STREET | BUILDING | OCCUPIED
            ):
                town.add_model(town.sample_model(vehicles.make_car), pose)
    front = frontage.interpolate_pose((start + end) / 2).apply_offset(right=18)
    try_add_building(town, buildings.make_shed, front, max(8, 0.7 * (end - start)))


def _add_boundary(town: Town, frontage: Polyline, start: float, end: float) -> None:
    if town.sample_bernoulli(0.85):
        factory = town.choose_factory(
            {
                furniture.make_fence: 1.0,
                furniture.make_wall: 0.6,
                plants.make_hedge: 0.2 + town.parameters.vegetation_density,
            }
        )
        setback = 0.7 if factory is plants.make_hedge else 0.2
        add_barrier(town, factory, frontage, start, end, town.rng.uniform(0.8, 2.1), setback)


def add_vegetation(
    town: Town, frontage: Polyline, start: float, end: float, depth: float, mean_gap: float, tree_scale: float = 1.0
) -> None:
    for distance in sample_poisson_points(start, end, mean_gap, town.rng):
        add_tree(town, frontage.interpolate_pose(distance).apply_offset(right=town.rng.uniform(1, depth)), tree_scale)
    for distance in sample_poisson_points(start, end, mean_gap, town.rng):
        pose = frontage.interpolate_pose(distance).apply_offset(right=town.rng.uniform(1.8, 5))
        if town.occupancy.try_reserve(pose, 2, 2, blocking_flags=_STREET | BUILDING):
            town.add_model(town.sample_model(plants.make_bush), pose, town.rng.uniform(0.7, 1.6))


def try_add_building(town: Town, factory: ModelFactory, front: Pose, width: float) -> bool:
    """Add a building to the right of `front`. Retries with a smaller depth if the first one overlaps a street."""
    for depth in (town.rng.uniform(8, 13), 5.0):
        pose = front.apply_offset(right=depth / 2)
        if town.occupancy.try_reserve(pose, width - 1.5, depth - 1.5, blocking_flags=_STREET, set_flags=BUILDING):
            town.add_model(town.sample_model(factory), pose, (width, depth, town.rng.uniform(0.85, 1.15)))
            return True
    return False


def _add_paving(town: Town, class_name: str, frontage: Polyline, start: float, end: float, depth: float) -> None:
    if edge := frontage.crop(start - 1, end + 1):
        # The downward slope keeps the paving below any street that it overlaps.
        town.add_surface(
            class_name,
            edge.compute_offset_points(-0.2, -0.03),
            edge.compute_offset_points(depth, -0.3),
        )


def add_background(town: Town) -> None:
    """Add distant buildings and trees, so that gaps and road ends do not show an empty horizon."""
    rng = town.rng
    occupancy = town.occupancy
    point_count = int(np.prod(occupancy.max_corner - occupancy.min_corner) / 450)
    points = rng.uniform(occupancy.min_corner + 10, occupancy.max_corner - 10, (point_count, 2))
    clearance = town.parameters.road_type.background_clearance
    if clearance > _BACKGROUND_PLOT_SIZE_M / 2:
        points = points[town.compute_street_distances(points) > clearance]
    for (x, y), z in zip(points, town.compute_ground_height(points), strict=True):
        pose = Pose(x, y, z, rng.uniform(0, np.pi))
        if not occupancy.try_reserve(
            pose, _BACKGROUND_PLOT_SIZE_M, _BACKGROUND_PLOT_SIZE_M, blocking_flags=_STREET, set_flags=0
        ):
            continue
        if town.sample_bernoulli(0.25 + 0.65 * town.parameters.urbanization):
            factory = town.choose_factory(
                {
                    buildings.make_house: 2,
                    buildings.make_town_house: 1,
                    buildings.make_block: town.parameters.urbanization,
                }
            )
            town.add_model(town.sample_model(factory), pose, (rng.uniform(10, 20), rng.uniform(8, 14), 1.0))
        else:
            add_tree(town, pose, 1.3)


def add_skyline(town: Town) -> None:
    """Add a cluster of distant towers beyond each end of the main road."""
    rng = town.rng
    tower_counts = town.parameters.road_type.skyline_tower_counts
    if not tower_counts or not town.network.main_road:
        return
    center = town.network.main_road.center
    for end_pose in (center.interpolate_pose(0).apply_offset(turn=np.pi), center.interpolate_pose(center.length)):
        for _ in range(rng.choice(tower_counts)):
            pose = end_pose.apply_offset(_MIN_SKYLINE_DISTANCE_M + rng.uniform(0, 350), rng.normal(0, 130))
            tower = town.sample_model(buildings.make_tower)
            width, depth = rng.uniform(22, 45, 2)
            town.add_model(tower, pose, (width, depth, 1.0))


_PLOT_BUILDERS: dict[PlotKind, Callable[[Town, Polyline, float, float], None]] = {
    "terrace": _add_terrace,
    "houses": _add_detached_houses,
    "park": _add_park,
    "car park": _add_car_park,
    "apartments": partial(_add_city_block, buildings.make_apartments, 8),
    "towers": partial(_add_city_block, buildings.make_tower, 18),
    "shops": partial(_add_paved_plot, try_add_shops),
    "petrol station": partial(_add_paved_plot, try_add_petrol_station),
}
