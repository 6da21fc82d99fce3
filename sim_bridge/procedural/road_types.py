"""The road types that `capture.roads` names: the parameters in which their networks, scenery and traffic differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from sim_bridge.procedural.mesh import MeshModel
from sim_bridge.procedural.models import full_size_vehicles, furniture, vehicles

ModelFactory = Callable[[np.random.Generator], MeshModel]
PlotKind = Literal["terrace", "houses", "park", "car park", "apartments", "towers", "shops", "petrol station"]
Bounds = tuple[float, float]


@dataclass(frozen=True)
class RoadLayout:
    """Lengths are in metres. A tuple of alternatives is sampled uniformly."""

    length: float = 300
    min_view_distance: float = 25.5
    """Between the camera and the end of its lane."""
    curvature_scales: tuple[float, ...] = (0, 0, 0.003, 0.008, 0.025)
    max_gradients: tuple[float, ...] = (0, 0.015, 0.04)
    lane_count_probabilities: tuple[float, ...] = (0.7, 0.25, 0.05)
    """For 1, 2 and more lanes on each side of the main road."""
    lane_width: Bounds = (2.6, 3.6)
    junction_spacing: Bounds = (35, 130)
    junction_angle_deviation: float = 0.28
    median_probabilities: Bounds = (0.2, 0.55)
    """With one lane on each side, and with more."""
    parking_probabilities: tuple[float, ...] = (0, 0.3, 0.8)
    tram_probability: float = 0.12
    one_way_probability: float = 0
    right_hand_probability: float = 0.5
    min_signal_probability: float = 0.25
    dash_gaps: tuple[float, ...] = (2, 4, 6)


@dataclass(frozen=True)
class RoadType:
    """The defaults describe `town`. Changing one changes the frames of captures that users may resume."""

    layout: RoadLayout = RoadLayout()
    is_highway: bool = False
    parameter_bounds: Mapping[str, Bounds] = field(default_factory=dict)
    """The ranges to which `TownParameters` fields are mapped, instead of [0, 1]."""
    plot_weights: Mapping[PlotKind, float] | None = None
    """None derives them from the town's parameters."""
    make_car: ModelFactory = vehicles.make_car
    make_truck: ModelFactory = vehicles.make_truck
    make_bus: ModelFactory = vehicles.make_bus
    make_signal: ModelFactory = furniture.make_traffic_light
    traffic_weights: tuple[float, float, float, float] = (82, 5, 5, 5)
    """Of moving cars, trucks, buses and motorcycles."""
    parked_weights: tuple[float, float, float] = (94, 2, 4)
    """Of parked cars, trucks and motorcycles."""
    street_tree_probability: float = 0.2
    kerb_barrier_factor: float = 1
    following_probability: float = 0
    """That the camera is close behind the next vehicle in its lane."""
    overpass_spacing: float | None = None
    background_clearance: float = 13
    """Between a street and the background's buildings and trees, in metres."""
    skyline_tower_counts: tuple[int, ...] = ()


TOWN = RoadType()
_NORTH_AMERICAN_LAYOUT = RoadLayout(
    max_gradients=(0, 0, 0.015),
    lane_width=(3.0, 3.7),
    tram_probability=0.012,
    right_hand_probability=1,
    dash_gaps=(6, 9),
)
_NORTH_AMERICAN = RoadType(
    make_car=full_size_vehicles.make_full_size_car,
    make_truck=full_size_vehicles.make_full_size_truck,
    make_bus=full_size_vehicles.make_full_size_bus,
    make_signal=furniture.make_mast_arm_signal,
    traffic_weights=(82, 9, 9, 0.8),
    parked_weights=(94, 5, 1.2),
    kerb_barrier_factor=0.15,
    following_probability=0.4,
    skyline_tower_counts=(0, 0, 8, 25),
)
ROAD_TYPES = {
    "town": TOWN,
    "downtown": replace(
        _NORTH_AMERICAN,
        layout=replace(
            _NORTH_AMERICAN_LAYOUT,
            length=360,
            min_view_distance=110,
            curvature_scales=(0, 0, 0, 0, 0.002),
            lane_count_probabilities=(0.55, 0.45),
            junction_spacing=(55, 130),
            junction_angle_deviation=0.06,
            median_probabilities=(0, 0.2),
            parking_probabilities=(0.5, 0.9, 1),
            one_way_probability=0.55,
            min_signal_probability=0.5,
        ),
        parameter_bounds={
            "urbanization": (0.6, 1),
            "vegetation_density": (0, 0.9),
            "traffic_density": (0, 0.6),
            "pedestrian_density": (0, 0.6),
            "cyclist_density": (0, 0.12),
        },
        plot_weights={"apartments": 6, "towers": 1.6, "houses": 1.5, "park": 1.2, "shops": 0.5, "petrol station": 0.3},
        street_tree_probability=0.6,
        skyline_tower_counts=(0, 10, 30),
    ),
    "arterial": replace(
        _NORTH_AMERICAN,
        layout=replace(
            _NORTH_AMERICAN_LAYOUT,
            length=420,
            min_view_distance=120,
            curvature_scales=(0, 0, 0.002, 0.005),
            lane_count_probabilities=(0.15, 0.55, 0.3),
            junction_spacing=(80, 170),
            junction_angle_deviation=0.12,
            parking_probabilities=(0, 0, 0.7),
            min_signal_probability=0.65,
        ),
        parameter_bounds={
            "urbanization": (0.2, 0.7),
            "vegetation_density": (0, 0.85),
            "traffic_density": (0, 0.6),
            "pedestrian_density": (0, 0.12),
            "cyclist_density": (0, 0.04),
        },
        plot_weights={"apartments": 1.2, "houses": 2, "park": 2, "shops": 2.5, "petrol station": 1},
        street_tree_probability=0.25,
        overpass_spacing=1100,
        background_clearance=26,
    ),
    "highway": replace(
        _NORTH_AMERICAN,
        layout=replace(
            _NORTH_AMERICAN_LAYOUT,
            length=620,
            min_view_distance=200,
            curvature_scales=(0, 0.001, 0.002),
            max_gradients=(0, 0.01, 0.025),
            lane_count_probabilities=(0, 0.3, 0.45, 0.25),
            lane_width=(3.4, 3.8),
            dash_gaps=(9,),
        ),
        is_highway=True,
        parameter_bounds={"urbanization": (0, 0.7), "vegetation_density": (0.1, 0.9), "traffic_density": (0, 0.5)},
        traffic_weights=(86, 11, 3, 0.5),
        overpass_spacing=600,
        background_clearance=40,
    ),
}
