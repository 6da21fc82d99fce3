"""Road network geometry, shared by generated streets and OpenDRIVE maps."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import shapely
from scipy.ndimage import find_objects, label

StripKind = Literal["driving", "parking", "biking", "tram", "asphalt", "sidewalk", "verge", "island", "green island"]
SURFACES: dict[StripKind, str] = {
    "driving": "road",
    "parking": "road",
    "biking": "road",
    "tram": "road",
    "asphalt": "road",
    "sidewalk": "sidewalk",
    "island": "sidewalk",
    "verge": "terrain",
    "green island": "terrain",
}


class Pose(NamedTuple):
    x: float
    y: float
    z: float
    heading: float
    """Radians, anticlockwise from east."""

    def apply_offset(self, forward: float = 0.0, right: float = 0.0, turn: float = 0.0) -> "Pose":
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        x = self.x + forward * cos + right * sin
        y = self.y + forward * sin - right * cos
        return Pose(x, y, self.z, self.heading + turn)


@dataclass(frozen=True)
class Polyline:
    points_N3: np.ndarray

    @cached_property
    def distances_N(self) -> np.ndarray:
        steps = np.linalg.norm(np.diff(self.points_N3[:, :2], axis=0), axis=1)
        return np.concatenate([[0], np.cumsum(steps)])

    @cached_property
    def headings_N(self) -> np.ndarray:
        east, north = np.gradient(self.points_N3[:, :2], axis=0).T
        return np.unwrap(np.arctan2(north, east))

    @property
    def length(self) -> float:
        return float(self.distances_N[-1])

    def interpolate_pose(self, distance: float) -> Pose:
        columns = (*self.points_N3.T, self.headings_N)
        return Pose(*(float(np.interp(distance, self.distances_N, column)) for column in columns))

    def crop(self, start: float, end: float) -> "Polyline | None":
        """Returns the points between two distances, or None if there are fewer than two."""
        points_N3 = self.points_N3[slice(*np.searchsorted(self.distances_N, (start, end)))]
        return Polyline(points_N3) if len(points_N3) > 1 else None

    def compute_offset_points(self, right: float | np.ndarray, up: float = 0.0) -> np.ndarray:
        """Returns the (N, 3) points shifted by `right` and `up`."""
        offsets = (right * np.sin(self.headings_N), -right * np.cos(self.headings_N), np.full_like(self.headings_N, up))
        return self.points_N3 + np.stack(offsets, axis=1)


@dataclass(frozen=True)
class Strip:
    """A lane runs in its direction of travel. A sidewalk or verge has the road on its left."""

    kind: StripKind
    left_N3: np.ndarray
    right_N3: np.ndarray

    @property
    def outline_N3(self) -> np.ndarray:
        return np.vstack([self.left_N3, self.right_N3[::-1]])

    @cached_property
    def center(self) -> Polyline:
        return Polyline((self.left_N3 + self.right_N3) / 2)

    @cached_property
    def _widths_N(self) -> np.ndarray:
        return np.linalg.norm(self.left_N3 - self.right_N3, axis=1)

    def interpolate_width(self, distance: float) -> float:
        return float(np.interp(distance, self.center.distances_N, self._widths_N))


@dataclass
class RoadNetwork:
    is_right_hand_traffic: bool
    strips: list[Strip] = field(default_factory=list)
    frontages: list[Polyline] = field(default_factory=list)
    """Boundaries between streets and plots, with the plots on the right."""
    crossings: list[Polyline] = field(default_factory=list)
    signals: list[Pose] = field(default_factory=list)
    """Traffic lights, each with the heading of the traffic that it controls."""
    signs: list[Pose] = field(default_factory=list)
    routes: list[Polyline] = field(default_factory=list)
    """Lane segments from which camera poses are sampled."""
    markings: list[np.ndarray] = field(default_factory=list)
    """(Q, 4, 3) quadrilaterals of paint."""
    main_road: Strip | None = None
    """The main road of a generated network, from kerb to kerb."""

    def get_strips(self, *kinds: StripKind) -> list[Strip]:
        return [strip for strip in self.strips if strip.kind in kinds]


def find_runs(mask_N: np.ndarray) -> list[slice]:
    """Returns the runs of two or more consecutive true values."""
    return [run for (run,) in find_objects(label(mask_N)[0]) if run.stop - run.start > 1]


def compute_union_boundaries(outlines: list[np.ndarray], corner_radius: float) -> list[Polyline]:
    """Returns the boundaries of the union at z = 0, with the interior on their left and concave corners rounded."""
    union = shapely.union_all([shapely.Polygon(outline[:, :2]).buffer(corner_radius, 4) for outline in outlines])
    boundaries = []
    for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(union.buffer(-corner_radius)))):
        points = shapely.line_interpolate_point(ring, np.linspace(0, ring.length, 4 + int(ring.length / 1.2)))
        boundaries.append(Polyline(np.pad(shapely.get_coordinates(points), ((0, 0), (0, 1)))))
    return boundaries
