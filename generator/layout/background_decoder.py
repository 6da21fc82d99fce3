"""The background decoder, which predicts the ground, building, vegetation or sky class behind the objects.

Masks predicted independently per node leave holes and overlaps. They are rasterized onto one canvas and refined by a
small U-Net, which also inpaints the gaps between exact masks and adds classes that have no node.

Shapes: B graphs, N nodes of all graphs, M nodes of the largest graph, C classes, S mask side, H and W of CANVAS_SIZE.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from generator.layout.encoder import EMBEDDING_DIM, GraphFeatureBatch, make_mlp
from scenemill.core.size import Size

CANVAS_SIZE = Size(64, 32)
MASK_SIDE = 12
_NODE_CHANNELS = 32
_FINE_CHANNELS = 16
_MIDDLE_CHANNELS = 48
_COARSE_CHANNELS = 64


def warp_masks_to_boxes(masks_NSS: Tensor, boxes_N4: Tensor, size: Size) -> Tensor:
    """Return (N, H, W) masks, each resampled into its box. Differentiable with respect to `boxes_N4`."""
    mask_side = masks_NSS.shape[1]

    def compute_axis_weights(starts_N: Tensor, stops_N: Tensor, pixel_count: int) -> Tensor:
        starts_N1, stops_N1 = starts_N[:, None] * pixel_count, stops_N[:, None] * pixel_count
        pixels_P = torch.arange(pixel_count, device=boxes_N4.device)
        points_S = torch.arange(mask_side, device=boxes_N4.device)
        overlaps_NP = (torch.minimum(stops_N1, pixels_P + 1) - torch.maximum(starts_N1, pixels_P)).clamp(min=0)
        coordinates_NP = (pixels_P + 0.5 - starts_N1) / (stops_N1 - starts_N1).clamp(min=1e-3) * mask_side - 0.5
        distances_NPS = (coordinates_NP.detach().clamp(0, mask_side - 1)[..., None] - points_S).abs()
        return (1 - distances_NPS).relu() * overlaps_NP[..., None]

    left, top, right, bottom = boxes_N4.T
    return compute_axis_weights(top, bottom, size.height) @ masks_NSS @ compute_axis_weights(left, right, size.width).mT


class _PreactivationBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm2d(channels), nn.ReLU(inplace=True), nn.Conv2d(channels, channels, 3, padding=1)
        )

    def forward(self, features_BDHW: Tensor) -> Tensor:
        return features_BDHW + self.layers(features_BDHW)


class BackgroundDecoder(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        # Attribute names are keys in stored weights.
        self.masks = nn.Sequential(
            *make_mlp(EMBEDDING_DIM, EMBEDDING_DIM, MASK_SIDE**2), nn.Unflatten(1, (MASK_SIDE, MASK_SIDE))
        )
        self.features = nn.Linear(EMBEDDING_DIM, _NODE_CHANNELS)
        self.scene = nn.Linear(EMBEDDING_DIM, _COARSE_CHANNELS)
        self.classes = nn.Embedding(class_count, _FINE_CHANNELS)
        self.known = nn.Embedding(class_count, _FINE_CHANNELS)  # Class embedding for exact masks.
        self.places = nn.Parameter(  # Positional embedding.
            torch.randn(1, _MIDDLE_CHANNELS, CANVAS_SIZE.height // 2, CANVAS_SIZE.width // 2) * 0.1
        )
        self.gather = nn.Conv2d(4 * _FINE_CHANNELS + _NODE_CHANNELS, _MIDDLE_CHANNELS, 1)  # Input projection.
        self.middle_in = _PreactivationBlock(_MIDDLE_CHANNELS)
        self.middle_out = _PreactivationBlock(_MIDDLE_CHANNELS)
        self.fine = _PreactivationBlock(_FINE_CHANNELS)
        self.down = nn.Conv2d(_MIDDLE_CHANNELS, _COARSE_CHANNELS, 2, stride=2)
        self.up = nn.Conv2d(_COARSE_CHANNELS, _MIDDLE_CHANNELS, 1)
        self.coarse_in = _PreactivationBlock(_COARSE_CHANNELS)
        self.coarse_out = _PreactivationBlock(_COARSE_CHANNELS)
        self.whole = nn.Sequential(*(_PreactivationBlock(_COARSE_CHANNELS) for _ in range(3)))  # Bottleneck.
        self.sharpen = nn.Conv2d(_MIDDLE_CHANNELS, 4 * _FINE_CHANNELS, 1)  # Sub-pixel upsampling.
        self.verdicts = nn.Embedding(class_count, _FINE_CHANNELS)  # Classifier weights.
        nn.init.normal_(self.verdicts.weight, std=0.2)

    def forward(
        self, nodes_ND: Tensor, graphs: GraphFeatureBatch, coverage_NHW: Tensor, context_BHWC: Tensor, classes_C: Tensor
    ) -> Tensor:
        """Return (B, C, H, W) logits of `classes_C`. `context_BHWC` holds the class fractions of exact masks."""
        fine = _rasterize_features(graphs, coverage_NHW, self.classes(graphs.classes_N))
        fine = fine + (context_BHWC @ self.known(classes_C)).permute(0, 3, 1, 2)
        features = _rasterize_features(graphs, functional.avg_pool2d(coverage_NHW, 2), self.features(nodes_ND))
        nodes_BMD, is_valid_BM = graphs.to_dense(nodes_ND)
        scenes_BD = self.scene(nodes_BMD.sum(dim=1) / is_valid_BM.sum(dim=1, keepdim=True).clamp(min=1))

        inputs = torch.cat([functional.pixel_unshuffle(fine, 2), features], 1)
        middle = self.middle_in(self.gather(inputs) + self.places)
        coarse = self.coarse_in(self.down(middle) + scenes_BD[..., None, None])
        coarse = self.coarse_out(coarse + _upsample_features(self.whole(functional.avg_pool2d(coarse, 2))))
        middle = self.middle_out(middle + _upsample_features(self.up(coarse)))
        fine = self.fine(fine + functional.pixel_shuffle(self.sharpen(middle.relu()), 2))
        return functional.conv2d(fine, self.verdicts(classes_C)[..., None, None])


def _rasterize_features(graphs: GraphFeatureBatch, coverage_NHW: Tensor, features_ND: Tensor) -> Tensor:
    """Return a channels-last (B, D, H, W) map of the coverage-weighted sum of node features."""
    pixels_BPD = graphs.to_dense(coverage_NHW.flatten(1))[0].mT @ graphs.to_dense(features_ND)[0]
    return pixels_BPD.unflatten(1, coverage_NHW.shape[1:]).permute(0, 3, 1, 2)


def _upsample_features(features_BDHW: Tensor) -> Tensor:
    return functional.interpolate(features_BDHW, scale_factor=2)
