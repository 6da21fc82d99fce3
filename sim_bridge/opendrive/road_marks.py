"""Converts OpenDRIVE's `roadMark` records to paint."""

import itertools
import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from sim_bridge.procedural.markings import DashPattern, make_line_marking
from sim_bridge.procedural.road_network import Polyline

_DEFAULT_WIDTH_M = 0.13
_DASHES_BY_LINE_TYPE = {"solid": None, "broken": DashPattern(3, 6), "botts": DashPattern(0.15, 1.05)}


def iter_road_marks(lane: Element, edge_N3: np.ndarray, offsets_N: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (Q, 4, 3) paint of `lane` along `edge_N3`, whose points are `offsets_N` from its section's start.

    The second line of a double mark is on the right of the edge.
    """
    marks = sorted(lane.findall("roadMark"), key=lambda mark: float(mark.get("sOffset", 0)))
    bounds = [*(float(mark.get("sOffset", 0)) for mark in marks), math.inf]
    for mark, (start, end) in zip(marks, itertools.pairwise(bounds), strict=True):
        line_types = [word for word in mark.get("type", "").lower().split() if word in _DASHES_BY_LINE_TYPE]
        # Both neighbours of a boundary between two records include the nearest point, so that no gap remains.
        first_index, last_index = sorted(np.abs(offsets_N - min(bound, 1e9)).argmin() for bound in (start, end))
        if first_index == last_index:
            continue
        line = Polyline(edge_N3[first_index : last_index + 1])
        width = float(mark.get("width", 0)) or _DEFAULT_WIDTH_M
        for index, line_type in enumerate(line_types):
            dashes = _parse_dashes(mark) if line_type == "broken" else _DASHES_BY_LINE_TYPE[line_type]
            offset = (2 * index + 1 - len(line_types)) * width
            yield make_line_marking(line.compute_offset_points(offset), width, dashes)


def _parse_dashes(mark: Element) -> DashPattern | None:
    for line in mark.iterfind("type/line"):
        dashes = DashPattern(float(line.get("length", 0)), float(line.get("space", 0)))
        if min(dashes) >= 0.1:
            return dashes
    return _DASHES_BY_LINE_TYPE["broken"]
