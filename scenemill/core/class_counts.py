"""Per-class statistics of graphs. Sampling reads only these, never masks.

Shapes: N graphs, C classes, M metrics.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scenemill.core.graph_filters import Quantity


class ClassCount(NamedTuple):
    pixel_count: int
    instance_count: int
    min_distance: float
    """Metres to the nearest node; infinite if unknown."""


@dataclass(frozen=True)
class GraphCounts:
    frame_pixel_count: int
    classes: dict[str, ClassCount]


class GraphMetric(NamedTuple):
    """A per-graph quantity, aggregated over a set of source classes."""

    quantity: Quantity
    classes: frozenset[str]


@dataclass(frozen=True)
class GraphPool:
    """The candidate graphs of a sampler, without duplicates."""

    row_ids_N: np.ndarray
    """The database row id of every graph."""
    coverage_NC: np.ndarray
    """The fraction of the frame that a class covers, so that frames of any size have equal weight."""
    digests_N: np.ndarray
    metrics_NM: np.ndarray

    def __len__(self) -> int:
        return len(self.row_ids_N)

    def select_subset(self, indices: np.ndarray) -> "GraphPool":
        return GraphPool(
            self.row_ids_N[indices], self.coverage_NC[indices], self.digests_N[indices], self.metrics_NM[indices]
        )

    def compute_class_fractions(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the (C,) class distribution of the labelled pixels in the graphs at `indices`."""
        coverage_C = self.coverage_NC[indices].sum(axis=0, dtype=np.float64)
        return coverage_C / (coverage_C.sum() or 1)


def compute_total_variation(fractions_C: np.ndarray, target_C: np.ndarray) -> float:
    """Return the fraction of pixels that would have to change class to match the target distribution."""
    return float(np.abs(fractions_C - target_C).sum() / 2)
