"""Per-town random parameters, and sampling along a line."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sim_bridge.procedural.road_types import RoadType


@dataclass(frozen=True)
class TownParameters:
    """Every number is in [0, 1]."""

    road_type: RoadType
    urbanization: float
    vegetation_density: float
    traffic_density: float
    pedestrian_density: float
    cyclist_density: float

    @classmethod
    def from_rng(cls, road_type: RoadType, rng: np.random.Generator) -> "TownParameters":
        urbanization = rng.beta(1.5, 1.0)
        values = {
            "urbanization": urbanization,
            "vegetation_density": rng.beta(1.3, 1.0 + urbanization),
            "traffic_density": rng.beta(1.3, 1.6),
            "pedestrian_density": rng.beta(0.5 + 1.5 * urbanization, 1.4),
            "cyclist_density": rng.beta(0.9, 1.4),
        }
        for name, (low, high) in road_type.parameter_bounds.items():
            values[name] = low + (high - low) * values[name]
        return cls(road_type, **values)


def sample_intervals(
    length: float, min_length: float, max_length: float, rng: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """Partition [0, `length`] into random (start, end) intervals."""
    start = 0.0
    while start < length:
        end = min(length, start + rng.uniform(min_length, max_length))
        yield start, end
        start = end


def sample_poisson_points(start: float, end: float, mean_gap: float, rng: np.random.Generator) -> list[float]:
    """Returns the unsorted points of a Poisson process on [`start`, `end`]."""
    return rng.uniform(start, end, rng.poisson((end - start) / mean_gap)).tolist()
