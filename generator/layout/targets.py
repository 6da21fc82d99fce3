"""The layout model's dense targets, computed on the device from region maps and small tables.

Shapes: B graphs, P pixels of all maps, R regions of all maps, N nodes, S mask side, C background classes, K rectangles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from generator.layout.background_decoder import CANVAS_SIZE
from generator.layout.features import GraphFeatures
from scenemill.core.size import Size
from scenemill.training.device import upload_array

SUPERSAMPLED_SIZE = Size(2 * CANVAS_SIZE.width, 2 * CANVAS_SIZE.height)
NO_CLASS = -1
_MAX_DISTANCE = torch.finfo(torch.float32).max


@dataclass(frozen=True)
class RegionMap:
    features: GraphFeatures
    regions_HW: np.ndarray
    region_ids_N: np.ndarray


@dataclass(frozen=True)
class RegionMapBatch:
    """Nodes and regions are numbered through all graphs. A region without a node is unlabelled."""

    regions_P: Tensor
    geometry_B4: Tensor
    """The first pixel, the first region, the width and the height of each map."""
    nodes_R: Tensor
    """N for an unlabelled region."""
    graphs_N: Tensor
    boxes_N4: Tensor
    distances_N: Tensor
    is_object_N: Tensor
    classes_N: Tensor

    @classmethod
    def from_maps(cls, maps: Sequence[RegionMap], device: torch.device) -> Self:
        node_counts = [len(item.features) for item in maps]
        first_pixels = np.cumsum([0, *(item.regions_HW.size for item in maps)])
        first_regions = np.cumsum([0, *(int(max(item.regions_HW.max(), item.region_ids_N.max())) + 1 for item in maps)])
        graphs_N = np.repeat(np.arange(len(maps)), node_counts)
        nodes_R = np.full(first_regions[-1], len(graphs_N))
        nodes_R[first_regions[graphs_N] + np.concatenate([item.region_ids_N for item in maps])] = range(len(graphs_N))
        arrays = (
            np.concatenate([item.regions_HW.ravel() for item in maps], dtype=np.int32),
            np.column_stack([first_pixels[:-1], first_regions[:-1], [item.features.size for item in maps]]),
            nodes_R,
            graphs_N,
            np.concatenate([item.features.boxes_N4 for item in maps]),
            np.concatenate([_get_ordering_distances(item.features) for item in maps]),
            np.concatenate([item.features.is_object_N for item in maps]),
            np.concatenate([item.features.classes_N for item in maps]),
        )
        return cls(*(upload_array(array, device) for array in arrays))

    def crop_masks(self, nodes_N: Tensor, side: int, margin: float = 0) -> Tensor:
        """Return (N, S, S) masks of the nodes' boxes: 1 inside the node, 0 outside, and NaN where it is occluded."""
        crops_NSS = self._sample_nodes(self.graphs_N[nodes_N], self.boxes_N4[nodes_N], Size(side, side), margin)
        # Unlabelled pixels occlude every node, objects occlude the background, and the background occludes nothing.
        occluder_distances = torch.where(self.is_object_N, self.distances_N.nan_to_num(_MAX_DISTANCE), torch.inf)
        own_distances = torch.where(self.is_object_N, self.distances_N.nan_to_num(-_MAX_DISTANCE), torch.inf)
        occluder_distances = functional.pad(occluder_distances, (0, 1), value=-torch.inf)
        is_occluded_NSS = occluder_distances[crops_NSS] < own_distances[nodes_N, None, None]
        return torch.where(is_occluded_NSS, torch.nan, (crops_NSS == nodes_N[:, None, None]).float())

    def split_background(self, is_context_N: Tensor, holes_BK4: Tensor, classes_C: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, H, W, C) class fractions of the background that is input, and of the rest.

        `holes_BK4` are rectangles in SUPERSAMPLED_SIZE that are never input.
        """
        device = holes_BK4.device
        graphs_B = torch.arange(len(holes_BK4), device=device)
        frames_B4 = (torch.arange(4, device=device) // 2).float().expand(len(graphs_B), 4)
        nodes_BHW = self._sample_nodes(graphs_B, frames_B4, SUPERSAMPLED_SIZE)
        classes_BHW = functional.pad(self.classes_N.masked_fill(self.is_object_N, NO_CLASS), (0, 1), value=NO_CLASS)[
            nodes_BHW
        ]
        columns_W, rows_H = (torch.arange(side, device=device) for side in SUPERSAMPLED_SIZE)
        left_BK1, top_BK1, right_BK1, bottom_BK1 = holes_BK4[..., None].unbind(2)
        in_columns_BKW = (left_BK1 <= columns_W) & (columns_W < right_BK1)
        in_rows_BKH = (top_BK1 <= rows_H) & (rows_H < bottom_BK1)
        is_hole_BHW = (in_rows_BKH[..., None] & in_columns_BKW[:, :, None]).any(1)
        is_context_BHW = functional.pad(is_context_N, (0, 1))[nodes_BHW] & ~is_hole_BHW
        return (
            compute_canvas_fractions(classes_BHW.masked_fill(~is_context_BHW, NO_CLASS), classes_C),
            compute_canvas_fractions(classes_BHW.masked_fill(is_context_BHW, NO_CLASS), classes_C),
        )

    def _sample_nodes(self, graphs_N: Tensor, boxes_N4: Tensor, size: Size, margin: float = 0) -> Tensor:
        """Return the (N, H, W) nodes on a grid of `size` over each box, widened by the fraction `margin`."""
        first_pixels_N1, first_regions_N1, widths_N1, heights_N1 = self.geometry_B4[graphs_N].split(1, 1)

        def compute_coordinates(starts_N: Tensor, stops_N: Tensor, count: int, sides_N1: Tensor) -> Tensor:
            fractions_S = (torch.arange(count, device=starts_N.device) + 0.5) / count * (1 + 2 * margin) - margin
            return (torch.lerp(starts_N[:, None], stops_N[:, None], fractions_S).clamp(0, 0.9999) * sides_N1).long()

        columns_NW = compute_coordinates(boxes_N4[:, 0], boxes_N4[:, 2], size.width, widths_N1)
        rows_NH = compute_coordinates(boxes_N4[:, 1], boxes_N4[:, 3], size.height, heights_N1)
        pixels_NHW = (first_pixels_N1 + rows_NH * widths_N1)[..., None] + columns_NW[:, None]
        return self.nodes_R[self.regions_P[pixels_NHW] + first_regions_N1[..., None]]


def compute_canvas_fractions(classes_BHW: Tensor, classes_C: Tensor) -> Tensor:
    """Return the (B, H, W, C) fraction of each canvas pixel that each class covers. The input is SUPERSAMPLED_SIZE."""
    one_hot_BCHW = (classes_BHW[..., None] == classes_C).float().permute(0, 3, 1, 2)
    return functional.avg_pool2d(one_hot_BCHW, 2).permute(0, 2, 3, 1)


def _get_ordering_distances(features: GraphFeatures) -> np.ndarray:
    """Without distances, a box whose bottom edge is lower in the frame is nearer."""
    return features.distances_N if np.isfinite(features.distances_N).any() else -features.boxes_N4[:, 3]
