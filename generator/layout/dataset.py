"""Training examples for the layout model: a captured graph with attributes masked out.

Shapes: N nodes of the scene, K rectangles.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from generator.layout.background_decoder import MASK_SIDE
from generator.layout.features import GraphFeatures
from generator.layout.targets import SUPERSAMPLED_SIZE, RegionMap, RegionMapBatch
from scenemill.core.images import decode_image
from scenemill.core.relations import DEPTH_MARGIN, RELATIONS, compute_spatial_relations

MASKING_MODE_PROBABILITIES = {"stripped": 0.62, "user-written": 0.18, "edited": 0.15, "boxes only": 0.05}
_HOLE_COUNT = 3
_MIN_OUTLINE_AREA = 150
_MAX_OUTLINES_PER_GRAPH = 8
_MAX_OCCLUDED_FRACTION = 0.12


@dataclass(frozen=True)
class LayoutScene:
    """A captured graph, compact enough to hold thousands in memory."""

    features: GraphFeatures
    encoded_regions: bytes
    region_ids_N: np.ndarray

    @property
    def sizes_N2(self) -> np.ndarray:
        """Of the boxes, in pixels."""
        return (self.features.boxes_N4[:, 2:] - self.features.boxes_N4[:, :2]) * self.features.size

    @cached_property
    def is_unoccluded_N(self) -> np.ndarray:
        maps = RegionMapBatch.from_maps([self.decode_map(flip=False)], torch.device("cpu"))
        masks_NSS = maps.crop_masks(torch.arange(len(self.features)), MASK_SIDE, margin=0.12)
        is_visible_N = masks_NSS.isnan().numpy().mean(axis=(1, 2)) < _MAX_OCCLUDED_FRACTION
        return ~self.features.is_object_N | (is_visible_N & (self.sizes_N2.min(axis=1) >= 3))

    def decode_map(self, flip: bool) -> RegionMap:
        regions_HW = decode_image(self.encoded_regions)
        if flip:
            return RegionMap(self.features.flip_horizontally(), regions_HW[:, ::-1], self.region_ids_N)
        return RegionMap(self.features, regions_HW, self.region_ids_N)


@dataclass(frozen=True)
class LayoutExample:
    inputs: GraphFeatures
    targets: GraphFeatures
    """Both have only the included nodes."""
    region_map: RegionMap
    is_included_N: np.ndarray
    has_outline_N: np.ndarray
    is_context_N: np.ndarray
    """The background nodes whose pixels the network receives as input, except within `holes_K4`."""
    holes_K4: np.ndarray


def sample_layout_example(scene: LayoutScene, rng: np.random.Generator) -> LayoutExample:
    region_map = scene.decode_map(flip=rng.random() < 0.5)
    features = region_map.features
    is_object_N, is_unoccluded_N = features.is_object_N, scene.is_unoccluded_N
    is_large_N = scene.sizes_N2.prod(axis=1) >= _MIN_OUTLINE_AREA
    mode = rng.choice(list(MASKING_MODE_PROBABILITIES), p=list(MASKING_MODE_PROBABILITIES.values()))
    is_user_authored = mode in ("user-written", "edited")
    is_included_N = np.ones(len(features), bool)
    is_masked_N = np.ones(len(features), bool)
    if mode == "user-written":
        is_included_N = _sample_subset(is_unoccluded_N & is_large_N, rng.geometric(0.15), 1 + 3 * is_object_N, rng)
    elif mode == "edited":
        is_masked_N = _sample_subset(is_unoccluded_N, rng.geometric(0.2), 1 + 3 * is_object_N, rng)
    elif mode == "boxes only":
        is_included_N = is_object_N & is_large_N & (rng.random(len(features)) < 0.7)
        is_masked_N = np.zeros(len(features), bool)
    is_included_N |= ~is_included_N.any()
    targets = features.select_nodes(is_included_N)
    if mode == "user-written":
        targets = replace(targets, edges_E3=_sample_edges(targets, rng))
    dropout_rate = rng.choice([0, 0.3, 0.8]) if is_user_authored else 0.1 * (rng.random() < 0.15)

    holes = []
    for _ in range(_HOLE_COUNT):
        center_2 = rng.integers(SUPERSAMPLED_SIZE)
        half_size_2 = rng.integers(4, np.array(SUPERSAMPLED_SIZE) // 2) // 2
        holes.append([*center_2 - half_size_2, *center_2 + half_size_2])
    is_eligible_N = is_object_N & is_large_N & is_unoccluded_N & is_included_N
    has_outline_N = _sample_subset(is_eligible_N, _MAX_OUTLINES_PER_GRAPH, 1, rng)
    return LayoutExample(
        inputs=_mask_attributes(targets, is_masked_N[is_included_N], dropout_rate, is_user_authored, rng),
        targets=targets,
        region_map=region_map,
        is_included_N=is_included_N,
        has_outline_N=has_outline_N,
        is_context_N=~is_masked_N & (mode == "edited"),
        holes_K4=np.array(holes),
    )


def _sample_subset(
    is_eligible_N: np.ndarray, max_count: int, weights_N: np.ndarray | int, rng: np.random.Generator
) -> np.ndarray:
    keys_N = np.where(is_eligible_N, rng.exponential(size=len(is_eligible_N)) / weights_N, np.inf)
    return is_eligible_N & (keys_N.argsort().argsort() < max_count)


def _sample_edges(features: GraphFeatures, rng: np.random.Generator) -> np.ndarray:
    """Relate arbitrary node pairs, as users do; captured graphs relate nearest neighbours."""
    pairs_P2 = rng.integers(max(1, len(features)), size=(len(features), 2))
    pairs_P2 = pairs_P2[pairs_P2[:, 0] != pairs_P2[:, 1]]
    spatial_relations = compute_spatial_relations(*(features.boxes_N4 * (features.size * 2))[pairs_P2.T])
    differences_P = np.subtract(*features.distances_N[pairs_P2.T])
    depth_relations_P = np.where(differences_P < 0, RELATIONS.index("in front of"), RELATIONS.index("behind"))
    uses_depth_P = (np.abs(differences_P) > DEPTH_MARGIN) & (rng.random(len(differences_P)) < 0.5)
    relations_P = np.where(uses_depth_P, depth_relations_P, [RELATIONS.index(name) for name in spatial_relations])
    return np.column_stack([pairs_P2[:, 0], relations_P, pairs_P2[:, 1]]).astype(np.int32)


def _mask_attributes(
    targets: GraphFeatures,
    is_masked_N: np.ndarray,
    dropout_rate: float,
    is_user_authored: bool,
    rng: np.random.Generator,
) -> GraphFeatures:
    """Remove the box and distance of masked nodes. `dropout_rate` scales the dropout of column, row and depth."""
    is_dropped_N3 = is_masked_N[:, None] & (rng.random((len(targets), 3)) < dropout_rate * np.array((0.5, 1, 0.6)))
    cells_N2 = targets.cells_N2.copy()
    boxes_N4 = targets.boxes_N4.copy()
    boxes_N4[is_masked_N & (targets.is_object_N | (rng.random(len(targets)) >= 0.15 * is_user_authored))] = np.nan
    cells_N2[is_dropped_N3[:, :2] & np.isnan(boxes_N4[:, :2])] = np.nan
    edges_E3 = targets.edges_E3
    if is_user_authored or rng.random() < 0.1:
        edges_E3 = edges_E3[~is_masked_N[edges_E3[:, ::2]].any(axis=1) | (rng.random(len(edges_E3)) < rng.random())]
    return replace(
        targets,
        cells_N2=cells_N2,
        depths_N=np.where(is_dropped_N3[:, 2], np.nan, targets.depths_N),
        distances_N=np.where(is_masked_N, np.nan, targets.distances_N),
        boxes_N4=boxes_N4,
        edges_E3=edges_E3,
    )
