"""Prediction heads that map a node embedding to a box, a distance and an outline (the node's mask within its box).

Shapes: N nodes, K outline hypotheses, S outline side, G grid columns, Z depth bins, D features.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from generator.layout.encoder import EMBEDDING_DIM, GraphFeatureBatch, make_mlp
from scenemill.core.relations import DEPTH_BINS, DEPTH_SPLITS, GRID

OUTLINE_SIDE = 32
DEPTH_BIN_EDGES = (2.5, *DEPTH_SPLITS, 150.0)
"""The first and last bins are unbounded, but a prediction needs finite limits."""
_HYPOTHESIS_COUNT = 4
_REFERENCE_DISTANCE = 15
_OUTLINE_INVERSE_TEMPERATURE = 2.0


@dataclass(frozen=True)
class BoxPrediction:
    centers_N2: Tensor
    log_sizes_N2: Tensor
    """Before clipping to the frame."""
    boxes_N4: Tensor
    log_distances_N: Tensor
    column_logits_NG: Tensor
    """For nodes with an unspecified column."""
    depth_logits_NZ: Tensor
    """For nodes with an unspecified depth."""


class BoxHead(nn.Module):
    log_bin_edges: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.layers = make_mlp(EMBEDDING_DIM, 2 * EMBEDDING_DIM, 7 + GRID + DEPTH_BINS)
        self.register_buffer("log_bin_edges", torch.tensor(DEPTH_BIN_EDGES).log(), persistent=False)

    def forward(self, nodes_ND: Tensor, graphs: GraphFeatureBatch) -> BoxPrediction:
        outputs = self.layers(nodes_ND).split([2, 2, 2, 1, GRID, DEPTH_BINS], 1)
        cell_offsets_N2, frame_offsets_N2, raw_sizes_N2, bin_offsets_N1, column_logits_NG, depth_logits_NZ = outputs
        centers_N2 = torch.where(
            graphs.cells_N2.isnan(),
            (frame_offsets_N2 / 2).sigmoid(),
            (graphs.cells_N2.nan_to_num(0) + cell_offsets_N2.sigmoid()) / GRID,
        )
        log_bin_edges = self.log_bin_edges
        bins_N = graphs.depths_N.nan_to_num(3).long()
        log_distances_N = torch.lerp(log_bin_edges[bins_N], log_bin_edges[bins_N + 1], bin_offsets_N1[:, 0].sigmoid())
        log_distances_N = torch.where(
            graphs.distances_N.isnan(), log_distances_N, graphs.distances_N.clamp(min=1).log()
        )
        log_sizes_N2 = _apply_perspective(raw_sizes_N2, log_distances_N.detach(), graphs.is_object_N)
        half_sizes_N2 = torch.minimum(log_sizes_N2.clamp(max=1).exp() / 2, torch.minimum(centers_N2, 1 - centers_N2))
        boxes_N4 = torch.cat([centers_N2 - half_sizes_N2, centers_N2 + half_sizes_N2], dim=1)
        boxes_N4 = torch.where(graphs.boxes_N4.isnan(), boxes_N4, graphs.boxes_N4)
        return BoxPrediction(centers_N2, log_sizes_N2, boxes_N4, log_distances_N, column_logits_NG, depth_logits_NZ)

    def predict_log_sizes(self, objects_ND: Tensor, log_distances_N: Tensor) -> Tensor:
        """Return only the (N, 2) log sizes, for objects whose locations the caller chooses."""
        return _apply_perspective(self.layers(objects_ND)[:, 4:6], log_distances_N, True)


def _apply_perspective(raw_sizes_N2: Tensor, log_distances_N: Tensor, is_object_N: Tensor | bool) -> Tensor:
    """The scaling is fixed rather than learned, so an object shrinks with distance at any location."""
    return raw_sizes_N2 - 2 - ((log_distances_N - math.log(_REFERENCE_DISTANCE)) * is_object_N)[:, None]


class MaskHead(nn.Module):
    """Predicts several hypotheses, because the mean of a car's front and side views matches neither."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        # Attribute names are keys in stored weights: `draw` is the mask decoder and `odds` scores the hypotheses.
        self.classes = nn.Embedding(class_count, _HYPOTHESIS_COUNT * EMBEDDING_DIM)
        self.code = nn.Linear(EMBEDDING_DIM + 6, _HYPOTHESIS_COUNT * EMBEDDING_DIM)
        self.draw = nn.Sequential(nn.ReLU(), *make_mlp(EMBEDDING_DIM, EMBEDDING_DIM, OUTLINE_SIDE**2))
        self.odds = make_mlp(EMBEDDING_DIM + 6, EMBEDDING_DIM, _HYPOTHESIS_COUNT)

    def forward(
        self, nodes_ND: Tensor, classes_N: Tensor, boxes_N4: Tensor, aspect_ratios_N: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (N, K, S, S) outline logits and (N, K) hypothesis logits."""
        inputs = torch.cat([nodes_ND, compute_box_features(boxes_N4, aspect_ratios_N)], dim=1)
        codes_NKD = (self.code(inputs) + self.classes(classes_N)).unflatten(1, (_HYPOTHESIS_COUNT, EMBEDDING_DIM))
        return self.draw(codes_NKD).unflatten(2, (OUTLINE_SIDE, OUTLINE_SIDE)), self.odds(inputs)


def sample_outlines(logits_NKSS: Tensor, hypothesis_logits_NK: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Sample one hypothesis per node, and return its (N, S, S) logits."""
    noise_NK = rng.gumbel(size=hypothesis_logits_NK.shape)
    choices_N = (_OUTLINE_INVERSE_TEMPERATURE * hypothesis_logits_NK.numpy() + noise_NK).argmax(axis=1)
    return logits_NKSS.numpy()[np.arange(len(choices_N)), choices_N]


def compute_box_features(boxes_N4: Tensor, aspect_ratios_N: Tensor) -> Tensor:
    """Return (N, 6) features: log aspect ratio, horizontal offset, and truncation by each edge of the frame."""
    widths_N, heights_N = (boxes_N4[:, 2:] - boxes_N4[:, :2]).clamp(min=1e-3).T
    geometry_N2 = torch.stack(
        [(widths_N * aspect_ratios_N / heights_N).log(), boxes_N4[:, 0] + boxes_N4[:, 2] - 1], dim=1
    )
    return 3 * torch.cat([geometry_N2, boxes_N4[:, :2] < 0.004, boxes_N4[:, 2:] > 0.996], dim=1)


def compute_mask_losses(logits_SS: Tensor, masks_SS: Tensor) -> Tensor:
    """Return the mean binary cross-entropy over the last two axes. NaN targets contribute zero."""
    losses_SS = (functional.softplus(logits_SS) - logits_SS * masks_SS.nan_to_num(0)) * ~masks_SS.isnan()
    return losses_SS.mean(dim=(-2, -1))


def compute_outline_losses(
    logits_NKSS: Tensor, hypothesis_logits_NK: Tensor, outlines_NSS: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """Return (N,) losses and the best hypothesis per node. Relaxed winner-takes-all keeps each hypothesis sharp."""
    losses_NK = compute_mask_losses(logits_NKSS, outlines_NSS[:, None])
    min_losses_N, best_indices_N = losses_NK.min(dim=1)
    selection_losses_N = functional.cross_entropy(hypothesis_logits_NK, best_indices_N, reduction="none")
    return {"outlines": min_losses_N + 0.03 * losses_NK.mean(dim=1), "selection": selection_losses_N}, best_indices_N
