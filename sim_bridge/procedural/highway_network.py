"""A random divided highway: two carriageways with shoulders, a median and verges, and no junctions."""

import numpy as np

from sim_bridge.procedural.markings import DashPattern, make_line_marking
from sim_bridge.procedural.road_network import Polyline, Pose, RoadNetwork, Strip, StripKind
from sim_bridge.procedural.street_network import finish_network, sample_center_line, sample_lane_count
from sim_bridge.procedural.town_parameters import TownParameters


def generate_highway(parameters: TownParameters, rng: np.random.Generator) -> RoadNetwork:
    layout = parameters.road_type.layout
    line = sample_center_line(Pose(0, 0, 0, 0), layout.length, layout, rng)
    network = RoadNetwork(is_right_hand_traffic=True)
    has_green_median = rng.random() < 0.3
    median_half_width = rng.uniform(1.5, 6) if has_green_median else 0.3
    median_edges = (line.compute_offset_points(side * median_half_width, 0.02) for side in (-1, 1))
    network.strips.append(Strip("green island" if has_green_median else "asphalt", *median_edges))

    lane_count = sample_lane_count(layout, rng)
    inner_shoulder_width = rng.choice([0.5, 1.2, 2.8])
    lane: tuple[StripKind, float] = ("driving", rng.uniform(*layout.lane_width))
    bands: list[tuple[StripKind, float]] = [
        ("asphalt", inner_shoulder_width),
        *[lane] * lane_count,
        ("asphalt", rng.choice([0.6, 2.5, 3.3])),
        ("verge", rng.uniform(1.5, 6)),
    ]
    offsets = median_half_width + np.cumsum([0, *(width for _, width in bands)])
    dashes = DashPattern(3, rng.choice(layout.dash_gaps))
    for direction in (line, Polyline(line.points_N3[::-1])):
        edges = [direction.compute_offset_points(offset) for offset in offsets]
        network.strips += [Strip(kind, edges[index], edges[index + 1]) for index, (kind, _) in enumerate(bands)]
        network.frontages.append(Polyline(edges[-1]))
        network.markings += [
            make_line_marking(edge_N3, 0.16, dashes if 0 < index < lane_count else None)
            for index, edge_N3 in enumerate(edges[1:-2])
        ]
    network.main_road = Strip("asphalt", *(line.compute_offset_points(side * offsets[-2]) for side in (-1, 1)))
    return finish_network(network, layout, rng)
