"""Rewrites an OpenDRIVE document into the subset that CARLA's parser evaluates correctly."""

import copy
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.polynomial import Polynomial

_MAX_ORIGIN_DISTANCE_M = 2000
"""A map whose centre is farther from the origin is moved there, because CARLA computes in float32."""
_Piecewise = dict[float, Polynomial]
"""Polynomials of the distance along a lane section, by the distance at which each starts."""


def remove_namespaces(root: Element) -> None:
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]


def normalize_roads(roads: list[Element]) -> Element:
    """Return a document in which each road's id is its index in `roads`.

    It has no links or junctions: geometry does not depend on them, and a dangling one crashes CARLA's parser.
    """
    root = Element("OpenDRIVE")
    SubElement(root, "header", revMajor="1", revMinor="4")
    root.extend(copy.deepcopy(roads))
    for index, road in enumerate(root.findall("road")):
        road.attrib.update(id=str(index), junction="-1")
        for parent in (road, *road.iter("lane")):
            for link in parent.findall("link"):
                parent.remove(link)
        for side_name, side in (("left", 1), ("right", -1)):
            for lanes in road.iterfind(f"lanes/laneSection/{side_name}"):
                _convert_borders_to_widths(lanes, side)
    _move_to_origin(root)
    return root


def _move_to_origin(root: Element) -> None:
    elements = [*root.iterfind("road/planView/geometry"), *root.iter("positionInertial")]
    points_N2 = np.array([(float(element.attrib["x"]), float(element.attrib["y"])) for element in elements])
    if elements and np.abs(center_2 := np.median(points_N2, axis=0).round()).max() > _MAX_ORIGIN_DISTANCE_M:
        for element, (x, y) in zip(elements, (points_N2 - center_2).tolist(), strict=True):
            element.attrib.update(x=repr(x), y=repr(y))


def _convert_borders_to_widths(lanes: Element, side: int) -> None:
    """A `border` is the offset of a lane's outer edge from the centre lane. A `width` takes precedence over it."""
    if lanes.find("lane/border") is None:
        return
    inner_edge: _Piecewise = {0.0: Polynomial([0])}
    for lane in sorted(lanes.findall("lane"), key=lambda lane: abs(int(lane.attrib["id"]))):
        widths, borders = _parse_piecewise(lane, "width"), _parse_piecewise(lane, "border")
        if not widths and borders:
            # Some exporters write the borders of right lanes as positive distances.
            is_unsigned = all(border(start) >= 0 for start, border in borders.items()) and any(
                border(start) > 0 for start, border in borders.items()
            )
            outer_edge = {start: border * (1 if is_unsigned else side) for start, border in borders.items()}
            widths = _add_piecewise(outer_edge, {start: -edge for start, edge in inner_edge.items()})
            for start, width in widths.items():
                coefficients = [*width(Polynomial([start, 1])).coef.tolist(), 0, 0, 0]
                SubElement(
                    lane, "width", dict(zip(("sOffset", *"abcd"), map(repr, [start, *coefficients]), strict=False))
                )
        if widths:
            inner_edge = _add_piecewise(inner_edge, widths)


def _parse_piecewise(lane: Element, tag: str) -> _Piecewise:
    pieces = {}
    for record in lane.iterfind(tag):
        start = float(record.get("sOffset", 0))
        pieces[start] = Polynomial([float(record.get(key, 0)) for key in "abcd"])(Polynomial([-start, 1]))
    return pieces


def _add_piecewise(first: _Piecewise, second: _Piecewise) -> _Piecewise:
    def get_piece(pieces: _Piecewise, distance: float) -> Polynomial:
        return pieces[max((start for start in pieces if start <= distance), default=min(pieces))]

    return {start: get_piece(first, start) + get_piece(second, start) for start in sorted(first.keys() | second.keys())}
