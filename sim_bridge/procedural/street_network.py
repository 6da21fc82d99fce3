"""A random road network: a winding main road, its side roads, and the kerbs and sidewalks along them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from sim_bridge.procedural.markings import DashPattern, make_arrow_marking, make_crossing_marking, make_line_marking
from sim_bridge.procedural.road_network import (
    Polyline,
    Pose,
    RoadNetwork,
    Strip,
    StripKind,
    compute_union_boundaries,
    find_runs,
)
from sim_bridge.procedural.road_types import RoadLayout
from sim_bridge.procedural.town_parameters import TownParameters, sample_intervals

_SAMPLE_SPACING_M = 1.5
_MIN_ROUTE_END_MARGIN = 17
"""The number of points at the end of a side road's lane that camera routes exclude."""
_CROSSING_OFFSET_M = 10
"""From the centre of a junction, along the main road."""
_KERB_MARGIN_M = 0.7


@dataclass(frozen=True)
class _Road:
    line: Polyline
    half_widths: dict[int, np.ndarray]
    """The distance from the line to the kerb at each point: on the right (1) and the left (-1)."""
    lane_edges: dict[int, list[np.ndarray]]
    """By side, the distances from the line to the edges of the traffic lanes, from the centre outwards."""
    is_one_way: bool

    def get_kerb_poses(self, distance: float, margin: float = 0.0) -> dict[int, Pose]:
        """Returns the pose `margin` metres beyond each kerb, by side."""
        pose = self.line.interpolate_pose(distance)
        half_widths = {
            side: np.interp(distance, self.line.distances_N, half_width)
            for side, half_width in self.half_widths.items()
        }
        return {side: pose.apply_offset(right=side * (half_width + margin)) for side, half_width in half_widths.items()}


class _RoadNetworkBuilder:
    def __init__(self, parameters: TownParameters, rng: np.random.Generator) -> None:
        self.parameters = parameters
        self.rng = rng
        self.layout = parameters.road_type.layout
        self.network = RoadNetwork(is_right_hand_traffic=bool(rng.random() < self.layout.right_hand_probability))
        # Paint has its own generator, so that it has no effect on the geometry that a seed produces.
        (self.paint_rng,) = rng.spawn(1)
        self.kerb_height = rng.uniform(0.06, 0.15)

    def add_road(self, start: Pose, length: float, lane_count: int, junction_offsets: list[float]) -> _Road:
        rng = self.rng
        layout = self.layout
        line = sample_center_line(start, length, layout, rng)
        distances = np.arange(0, length, _SAMPLE_SPACING_M)
        junction_distances = np.abs(distances[:, None] - [*junction_offsets, np.inf]).min(axis=1)

        is_one_way = bool(layout.one_way_probability and rng.random() < layout.one_way_probability)
        median_probability = 0 if is_one_way else layout.median_probabilities[lane_count > 1]
        median_half_width = self.add_median(line, junction_distances, median_probability)
        road = _Road(line, {}, {}, is_one_way)
        self.add_lanes(road, 1, median_half_width, lane_count, junction_distances)
        left_lane_count = lane_count - int(rng.integers(2)) if is_one_way else lane_count
        self.add_lanes(road, -1, median_half_width, left_lane_count, junction_distances)
        return road

    def add_median(self, line: Polyline, junction_distances: np.ndarray, probability: float) -> np.ndarray:
        """Returns the median's half width. It has traffic islands, except near junctions."""
        rng = self.rng
        half_width = sample_profile(
            rng, line.distances_N, lambda: (rng.random() < probability) * rng.uniform(0.6, 1.9), 25, 80, ramp_length=14
        )
        self.network.strips.append(
            Strip("asphalt", line.compute_offset_points(-half_width), line.compute_offset_points(half_width))
        )
        has_kerb = sample_profile(rng, line.distances_N, lambda: rng.random() < 0.75, 8, 40, ramp_length=0)
        has_kerb *= junction_distances > 9
        island_half_width = uniform_filter1d(half_width * has_kerb * (half_width > 0.55), 3) - 0.15
        kind: StripKind = "green island" if rng.random() < 0.5 * self.parameters.vegetation_density else "island"
        left = line.compute_offset_points(-island_half_width, self.kerb_height)
        right = line.compute_offset_points(island_half_width, self.kerb_height)
        self.add_strips(island_half_width > 0.1, kind, left, right)
        return half_width

    def add_lanes(
        self, road: _Road, side: int, inner_offset: np.ndarray, lane_count: int, junction_distances: np.ndarray
    ) -> None:
        """Add one side's lanes, outwards from `inner_offset`, and record their edges and the kerb in `road`."""
        rng = self.rng
        line = road.line
        distances = line.distances_N
        lane_width = rng.uniform(*self.layout.lane_width) + sample_profile(
            rng, distances, lambda: rng.uniform(-0.15, 0.4), 30, 90, ramp_length=20
        )
        bands: list[tuple[StripKind, np.ndarray]] = [("driving", lane_width)] * lane_count
        if rng.random() < self.layout.tram_probability * lane_count * self.parameters.urbanization:
            bands.insert(0, ("tram", lane_width))
        if rng.random() < 0.4 * self.parameters.cyclist_density:
            bands.append(("biking", np.full_like(lane_width, rng.uniform(1.1, 1.7))))
        parking_probability = rng.choice(self.layout.parking_probabilities)
        has_parking = sample_profile(
            rng, distances, lambda: float(rng.random() < parking_probability), 15, 60, ramp_length=0
        )
        has_parking *= junction_distances > 11
        bands.append(("parking", 2.1 * uniform_filter1d(has_parking, 3)))
        road.lane_edges[side] = [inner_offset]
        for kind, width in bands:
            near = line.compute_offset_points(side * inner_offset)
            far = line.compute_offset_points(side * (inner_offset + width))
            left, right = (near, far) if side == 1 else (far, near)
            if self.is_forward(road, side):
                self.add_strips(width > 0.1, kind, left, right)
            else:
                self.add_strips(width[::-1] > 0.1, kind, right[::-1], left[::-1])
            inner_offset = inner_offset + width
            if kind != "parking":
                road.lane_edges[side].append(inner_offset)
        road.half_widths[side] = inner_offset

    def is_forward(self, road: _Road, side: int) -> bool:
        """Whether the traffic on `side` runs in the direction of the road's line."""
        return road.is_one_way or (side == 1) == self.network.is_right_hand_traffic

    def add_lane_markings(self, road: _Road, is_painted_N: np.ndarray) -> None:
        """Add lines where `is_painted_N` is true, and stop lines and arrows where the lanes leave such a section."""
        rng = self.paint_rng
        if len(road.lane_edges[1]) == 2 and rng.random() < 0.2:  # Some narrow streets have no lines.
            return
        width = rng.uniform(0.11, 0.17)
        dashes = DashPattern(float(rng.choice([2, 3])), rng.choice(self.layout.dash_gaps))
        has_double_line = not road.is_one_way and rng.random() < (0.85 if len(road.lane_edges[1]) > 2 else 0.4)
        has_edge_lines = rng.random() < 0.3
        for side, edges in road.lane_edges.items():
            lines = [(edges[0] + 0.14, None) if has_double_line else (edges[0], dashes)]
            lines += [(edge, dashes) for edge in edges[1:-1]]
            if has_edge_lines:
                lines.append((edges[-1] - 0.25, None))
            for run in find_runs(is_painted_N):
                self.network.markings += [
                    make_line_marking(road.line.compute_offset_points(side * offset)[run], width, pattern)
                    for offset, pattern in lines
                ]
                self.add_stop_markings(road, side, run)

    def add_stop_markings(self, road: _Road, side: int, run: slice) -> None:
        rng = self.paint_rng
        is_forward = self.is_forward(road, side)
        index = run.stop - 1 if is_forward else run.start
        offsets = [side * edge[index] for edge in road.lane_edges[side]]
        if index == len(road.line.points_N3) - 1 or not index or len(offsets) < 2 or rng.random() < 0.25:
            return
        distance = road.line.distances_N[index]
        pose = road.line.interpolate_pose(distance)
        stop_line_N3 = np.array([pose.apply_offset(right=offset)[:3] for offset in offsets])
        self.network.markings.append(make_line_marking(stop_line_N3, 0.45))
        if len(offsets) > 2 and run.stop - run.start > 10 and rng.random() < 0.5:
            pose = road.line.interpolate_pose(distance + (-8 if is_forward else 8))
            for inner, outer in itertools.pairwise(offsets):
                arrow_pose = pose.apply_offset(right=(inner + outer) / 2, turn=0 if is_forward else np.pi)
                self.network.markings.append(make_arrow_marking(arrow_pose, int(rng.choice([-1, 0, 0, 1]))))

    def add_junction(self, main_road: _Road, distance: float) -> list[_Road]:
        rng = self.rng
        pose = main_road.line.interpolate_pose(distance)
        angle = np.pi / 2 + rng.normal(0, self.layout.junction_angle_deviation)
        turns = [[angle], [-angle], [angle, angle - np.pi]][rng.integers(3)]
        roads = [
            self.add_road(pose.apply_offset(turn=turn), rng.uniform(45, 85), 1 + (rng.random() < 0.1), [3])
            for turn in turns
        ]
        has_signals = rng.random() < self.layout.min_signal_probability + 0.4 * self.parameters.urbanization
        side_crossing_distance = max(half_width.max() for half_width in main_road.half_widths.values()) + 6
        self.add_crossing(main_road, distance - _CROSSING_OFFSET_M, 1, has_signals)
        self.add_crossing(main_road, distance + _CROSSING_OFFSET_M, -1, has_signals)
        for road in roads:
            self.add_crossing(road, side_crossing_distance, -1, has_signals)
            self.add_lane_markings(road, road.line.distances_N > side_crossing_distance + 2.5)
        return roads

    def add_crossing(self, road: _Road, distance: float, direction: int, has_signals: bool) -> None:
        kerbs = road.get_kerb_poses(distance, margin=_KERB_MARGIN_M)
        if self.paint_rng.random() < 0.85:
            start_3, end_3 = (np.array(kerb[:3]) for kerb in road.get_kerb_poses(distance, margin=-0.3).values())
            self.network.markings.append(make_crossing_marking(start_3, end_3, is_zebra=self.paint_rng.random() < 0.7))
        self.network.crossings.append(Polyline(np.array([kerbs[1][:3], kerbs[-1][:3]])))
        if has_signals:
            self.network.signals += [kerb.apply_offset(turn=0 if direction == 1 else np.pi) for kerb in kerbs.values()]

    def add_roadsides(self, roads: list[_Road]) -> None:
        """Round off the corners where the roads meet, and add verges and sidewalks along the resulting kerbs."""
        outlines = []
        for road in roads:
            right_kerb_N3 = road.line.compute_offset_points(road.half_widths[1])
            left_kerb_N3 = road.line.compute_offset_points(-road.half_widths[-1])
            outlines.append(np.vstack([right_kerb_N3, left_kerb_N3[::-1]]))
        for kerb in compute_union_boundaries(outlines, corner_radius=self.rng.uniform(3, 8)):
            self.add_roadside(kerb)

    def add_roadside(self, kerb: Polyline) -> None:
        rng = self.rng
        urbanization = self.parameters.urbanization
        distances = kerb.distances_N
        base_width = rng.uniform(1.5, 2.6 + 1.8 * urbanization)

        def sample_sidewalk_width() -> float:
            if rng.random() < 0.5 * (1 - urbanization) ** 1.5:
                return 0.0
            return base_width * rng.choice([0.7, 1, 1, 1.2, 1.9])

        verge_width = sample_profile(
            rng, distances, lambda: (rng.random() < 0.4 * (1 - urbanization)) * rng.uniform(0.8, 3), 25, 90
        )
        outer_offset = verge_width + sample_profile(rng, distances, sample_sidewalk_width, 25, 90)
        lines = [
            kerb.compute_offset_points(right, self.kerb_height)
            for right in (0, verge_width, outer_offset, np.maximum(outer_offset, 1.2))
        ]
        self.network.strips.append(
            Strip("asphalt", kerb.compute_offset_points(-3.5, -0.01), kerb.compute_offset_points(0.1, -0.01))
        )
        self.add_strips(verge_width > 0.05, "verge", lines[0], lines[1])
        self.add_strips(outer_offset - verge_width > 0.05, "sidewalk", lines[1], lines[2])
        self.network.frontages.append(Polyline(lines[3]))

    def add_strips(self, mask: np.ndarray, kind: StripKind, left: np.ndarray, right: np.ndarray) -> None:
        self.network.strips += [Strip(kind, left[run], right[run]) for run in find_runs(mask)]


def generate_network(parameters: TownParameters, rng: np.random.Generator) -> RoadNetwork:
    builder = _RoadNetworkBuilder(parameters, rng)
    layout = builder.layout
    junction_offsets = [
        end for _, end in sample_intervals(layout.length, *layout.junction_spacing, rng) if end < layout.length - 15
    ]
    main_road = builder.add_road(Pose(0, 0, 0, 0), layout.length, sample_lane_count(layout, rng), junction_offsets)
    side_roads = [road for distance in junction_offsets for road in builder.add_junction(main_road, distance)]
    crossing_offset = rng.uniform(20, layout.length - 20)
    builder.add_crossing(main_road, crossing_offset, 1, has_signals=bool(rng.random() < 0.5))
    distances_N = main_road.line.distances_N
    is_painted_N = (np.abs(distances_N[:, None] - junction_offsets) > _CROSSING_OFFSET_M + 2.5).all(axis=1)
    builder.add_lane_markings(main_road, is_painted_N & (np.abs(distances_N - crossing_offset) > 2.5))
    builder.add_roadsides([main_road, *side_roads])
    kerbs = (main_road.line.compute_offset_points(side * main_road.half_widths[side]) for side in (-1, 1))
    builder.network.main_road = Strip("asphalt", *kerbs)
    return finish_network(builder.network, layout, rng)


def sample_lane_count(layout: RoadLayout, rng: np.random.Generator) -> int:
    return 1 + int(rng.choice(len(layout.lane_count_probabilities), p=layout.lane_count_probabilities))


def sample_center_line(start: Pose, length: float, layout: RoadLayout, rng: np.random.Generator) -> Polyline:
    distances = np.arange(0, length, _SAMPLE_SPACING_M)
    curvatures = sample_profile(rng, distances, lambda: rng.choice(layout.curvature_scales) * rng.normal(), 20, 60)
    # tanh bounds the heading, so that the road cannot intersect itself.
    headings = start.heading + 1.3 * np.tanh(np.cumsum(curvatures.clip(-0.04, 0.04)) * _SAMPLE_SPACING_M / 1.3)
    steps = np.stack([np.cos(headings), np.sin(headings), np.zeros_like(headings)], axis=1) * _SAMPLE_SPACING_M
    return Polyline(np.cumsum(steps, axis=0) - steps[0] + start[:3])


def sample_profile(
    rng: np.random.Generator,
    distances: np.ndarray,
    sample_value: Callable[[], float],
    min_length: float,
    max_length: float,
    ramp_length: float = 6,
) -> np.ndarray:
    """A piecewise constant profile with one sample per random interval, smoothed over `ramp_length` metres."""
    starts = [start for start, _ in sample_intervals(distances[-1], min_length, max_length, rng)]
    values = np.array([sample_value() for _ in starts], float)[np.searchsorted(starts, distances, side="right") - 1]
    return uniform_filter1d(values, 1 + round(ramp_length / _SAMPLE_SPACING_M))


def finish_network(flat_network: RoadNetwork, layout: RoadLayout, rng: np.random.Generator) -> RoadNetwork:
    """Add the camera's routes, and a low-frequency sine wave in z for crests, dips and cambered junctions."""
    wave_vector = rng.normal(0, 0.012, 2)
    amplitude = rng.choice(layout.max_gradients) / max(np.linalg.norm(wave_vector), 0.01)
    phase = rng.uniform(0, 2 * np.pi)

    def displace_points(points: np.ndarray) -> np.ndarray:
        return points + (amplitude * np.sin(points[..., :2] @ wave_vector + phase))[..., None] * (0, 0, 1)

    def displace_strip(strip: Strip) -> Strip:
        return Strip(strip.kind, displace_points(strip.left_N3), displace_points(strip.right_N3))

    def make_route(points_N3: np.ndarray) -> Polyline:
        margin = min(round(layout.min_view_distance / _SAMPLE_SPACING_M), len(points_N3) // 2)
        return Polyline(displace_points(points_N3[: -max(margin, _MIN_ROUTE_END_MARGIN)]))

    return RoadNetwork(
        flat_network.is_right_hand_traffic,
        [displace_strip(strip) for strip in flat_network.strips],
        [Polyline(displace_points(line.points_N3)) for line in flat_network.frontages],
        [Polyline(displace_points(line.points_N3)) for line in flat_network.crossings],
        [pose._replace(z=displace_points(np.array([pose[:3]]))[0, 2]) for pose in flat_network.signals],
        routes=[make_route(strip.center.points_N3) for strip in flat_network.get_strips("driving")],
        markings=[displace_points(quads_Q43) for quads_Q43 in flat_network.markings],
        main_road=displace_strip(flat_network.main_road) if flat_network.main_road else None,
    )
