"""Converts an OpenDRIVE document's lanes, and the geometry that CARLA computes for them, to a road network."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial import KDTree

from sim_bridge.carla_client.surfaces import split_crossing_outlines
from sim_bridge.opendrive.road_marks import iter_road_marks
from sim_bridge.procedural.markings import make_crossing_marking
from sim_bridge.procedural.road_network import (
    SURFACES,
    Polyline,
    Pose,
    RoadNetwork,
    Strip,
    StripKind,
    compute_union_boundaries,
    find_runs,
)

_SAMPLE_SPACING_M = 1.5
_MAX_SECTION_LENGTH_M = 200_000
_KERB_HEIGHT_M = 0.15
_MAX_KERBSTONE_WIDTH_M = 0.8
_TRAFFIC_LIGHT_TYPE = "1000001"
_STRIP_KINDS_BY_LANE_TYPE: dict[str, StripKind] = {
    **dict.fromkeys(("driving", "entry", "exit", "onramp", "offramp", "connectingramp"), "driving"),
    **dict.fromkeys(("bidirectional", "shoulder", "stop", "restricted", "roadworks"), "asphalt"),
    **dict.fromkeys(("sidewalk", "walking", "curb"), "sidewalk"),
    **dict.fromkeys(("tram", "rail"), "tram"),
    "parking": "parking",
    "biking": "biking",
    "median": "island",
    "border": "verge",
}


class Lane(NamedTuple):
    """One lane of one lane section."""

    road_index: int
    lane_id: int
    kind: StripKind
    distances_N: np.ndarray
    """Along the road, in the order in which the road's centre line is on the lane's left."""
    element: Element
    section: Element
    is_in_junction: bool


def iter_lanes(roads: list[Element]) -> Iterator[Lane]:
    for road_index, road in enumerate(roads):
        sections = road.findall("lanes/laneSection")
        bounds = [*(float(section.attrib["s"]) for section in sections), float(road.attrib["length"])]
        for section, (start, end) in zip(sections, itertools.pairwise(bounds), strict=True):
            if not end - start <= _MAX_SECTION_LENGTH_M:
                raise ValueError(f"road {road.get('id')} has a lane section of {end - start:g} m")
            if end - start < 0.05:
                continue
            distances_N = np.linspace(start + 1e-3, end - 1e-3, 2 + int((end - start) / _SAMPLE_SPACING_M))
            for element in section.iterfind("*/lane"):
                lane_id = int(element.attrib["id"])
                kind = _STRIP_KINDS_BY_LANE_TYPE.get(element.get("type", "").lower())
                if lane_id and kind:
                    ordered_N = distances_N if lane_id < 0 else distances_N[::-1]
                    yield Lane(
                        road_index, lane_id, kind, ordered_N, element, section, road.get("junction", "-1") != "-1"
                    )


def build_road_network(lanes: list[Lane], samples: dict[str, Any], is_right_hand_traffic: bool) -> RoadNetwork:
    """`samples` is the result of `iter_map_samples` for `lanes`."""
    network = RoadNetwork(is_right_hand_traffic)
    for lane, samples_N4 in zip(lanes, samples["lanes"], strict=True):
        _add_lane(network, lane, samples_N4)
    network.routes = [
        lane.center for lane in network.get_strips("driving") if lane.interpolate_width(lane.center.length / 2) > 2
    ]
    if network.routes:
        network.frontages = _compute_frontages(network.strips)
        network.crossings = list(_iter_crossings(samples["crosswalk_points"]))
        _add_crossing_markings(network)
        for landmark_type, *pose in samples["landmarks"]:
            (network.signals if landmark_type == _TRAFFIC_LIGHT_TYPE else network.signs).append(Pose(*pose))
    return network


def _add_lane(network: RoadNetwork, lane: Lane, samples_N4: np.ndarray) -> None:
    exists_N = ~np.isnan(samples_N4[:, 0])
    if exists_N.sum() < 2:
        return
    line = Polyline(samples_N4[exists_N, :3])
    half_widths = samples_N4[exists_N, 3] / 2
    kind = lane.kind
    if kind == "verge" and half_widths.max() < _MAX_KERBSTONE_WIDTH_M / 2:
        kind = "sidewalk"
    elevation = 0 if SURFACES[kind] == "road" else _KERB_HEIGHT_M
    left = line.compute_offset_points(-half_widths, elevation)
    right = line.compute_offset_points(half_widths, elevation)
    for run in find_runs(half_widths > 0.02):
        if network.is_right_hand_traffic or elevation:
            network.strips.append(Strip(kind, left[run], right[run]))
        else:
            network.strips.append(Strip(kind, right[run][::-1], left[run][::-1]))
    if elevation:
        return
    # An asphalt underlay fills the gaps between lanes and inside junctions.
    underlay_half_widths = half_widths + (1.2 if lane.is_in_junction else 0.2)
    underlay_edges = (line.compute_offset_points(side * underlay_half_widths, -0.03) for side in (-1, 1))
    network.strips.append(Strip("asphalt", *map(_extend_endpoints, underlay_edges)))

    offsets_N = lane.distances_N[exists_N] - float(lane.section.attrib["s"])
    network.markings += iter_road_marks(lane.element, right, offsets_N)
    is_innermost = lane.lane_id == -1 or (lane.lane_id == 1 and lane.section.find("right/lane") is None)
    if is_innermost and (center_lane := lane.section.find("center/lane")) is not None:
        order = np.argsort(offsets_N)
        network.markings += iter_road_marks(center_lane, left[order], offsets_N[order])


def _add_crossing_markings(network: RoadNetwork) -> None:
    """A crosswalk's outline can be above or below the road, so the paint takes the height of the nearest lanes."""
    lane_points_N3 = np.concatenate([route.points_N3 for route in network.routes])
    kd_tree = KDTree(lane_points_N3)
    for crossing in network.crossings:
        quads_Q43 = make_crossing_marking(*crossing.points_N3)
        quads_Q43[..., 2] = lane_points_N3[kd_tree.query(quads_Q43)[1], 2]
        network.markings.append(quads_Q43)


def _extend_endpoints(points_N3: np.ndarray) -> np.ndarray:
    points_N3[[0, -1]] += 0.2 * (points_N3[[0, -1]] - points_N3[[1, -2]])
    return points_N3


def _compute_frontages(strips: list[Strip]) -> list[Polyline]:
    outlines = [strip.outline_N3 for strip in strips]
    points_N3 = np.concatenate(outlines)
    kd_tree = KDTree(points_N3[:, :2])
    frontages = []
    for boundary in compute_union_boundaries(outlines, corner_radius=2):
        boundary.points_N3[:, 2] = points_N3[kd_tree.query(boundary.points_N3[:, :2])[1], 2]
        frontages.append(Polyline(boundary.compute_offset_points(0.1)))
    return [frontage for frontage in frontages if frontage.length > 25]


def _iter_crossings(points: list[list[float]]) -> Iterator[Polyline]:
    for outline in split_crossing_outlines(points):
        center = np.mean(outline, axis=0)
        principal_axis = np.linalg.svd(outline - center)[2][0]
        projections = (outline - center) @ principal_axis
        yield Polyline(center + np.outer((projections.min(), projections.max()), principal_axis))
