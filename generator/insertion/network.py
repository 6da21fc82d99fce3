"""The placement network, which predicts the next object's ground point, size and outline.

Image lengths are in frame heights, and a scale is the image length of one metre. Shapes: B scenes, N nodes of all
scenes, M nodes of the largest scene, T insertion steps, H and W of MAP_SIZE, h and w of LOCATION_GRID_SIZE,
P regression points, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from generator.graph_batch import GraphBatch
from generator.insertion.scene_encoding import (
    FIRST_THING_CATEGORY,
    INSERTABLE_CLASSES,
    MAP_SIZE,
    OTHER_CATEGORY,
    SceneFeatures,
)
from generator.insertion.transformer import GraphConvolutionStack, NodeTransformerEncoder, StepTransformerDecoder
from generator.layout.encoder import EMBEDDING_DIM, make_mlp
from generator.layout.heads import BoxHead, MaskHead
from scenemill.core.size import Size

LOCATION_GRID_SIZE = Size(MAP_SIZE.width // 4, MAP_SIZE.height // 4)
_NODE_FEATURE_COUNT = 12
_LOCATION_DIM = 48
_PRIOR_CAMERA_HEIGHT = 1.4
_PRIOR_OBJECT_HEIGHT = 1.65


@dataclass(frozen=True)
class SceneFeatureBatch:
    """Several scenes as tensors. In each scene the nodes to insert come first, in insertion order."""

    graphs: GraphBatch
    classes_N: Tensor
    boxes_N4: Tensor
    features_NF: Tensor
    aspect_ratios_B: Tensor

    @classmethod
    def from_features(
        cls, scenes: Sequence[SceneFeatures], insertions: Sequence[Sequence[int] | np.ndarray], device: torch.device
    ) -> "SceneFeatureBatch":
        """`insertions` holds each scene's indices into INSERTABLE_CLASSES."""
        classes, boxes, features, edges = [], [], [], []
        for scene, class_indices in zip(scenes, insertions, strict=True):
            insertion_count = len(class_indices)
            padding = (insertion_count, 0), (0, 0)
            classes.append(np.append(OTHER_CATEGORY + 1 + np.array(class_indices), scene.categories_N))
            boxes.append(np.pad(scene.boxes_N4, padding))
            features.append(np.pad(_compute_node_features(scene), padding))
            edges.append(scene.edges_E3 + np.array((insertion_count, 0, insertion_count)))
        return cls(
            GraphBatch.from_edges([len(classes_N) for classes_N in classes], edges, device),
            torch.from_numpy(np.concatenate(classes)).to(device),
            torch.from_numpy(np.concatenate(boxes)).to(device),
            torch.from_numpy(np.concatenate(features)).to(device),
            torch.from_numpy(np.array([scene.aspect_ratio for scene in scenes], np.float32)).to(device),
        )


def _compute_node_features(scene: SceneFeatures) -> np.ndarray:
    sizes_N2 = (scene.boxes_N4[:, 2:] - scene.boxes_N4[:, :2]) * (scene.aspect_ratio, 1)
    is_truncated_N4 = np.abs(scene.boxes_N4 - (0, 0, 1, 1)) < 1e-4
    columns = (
        scene.boxes_N4 * 6 - 3,
        np.log(sizes_N2) + 2.5,
        2 * np.log(sizes_N2[:, 0] / sizes_N2[:, 1]),
        6 * scene.fill_fractions_N - 4,
        2 * is_truncated_N4,
    )
    return np.column_stack(columns).astype(np.float32)


@dataclass(frozen=True)
class SceneEncoding:
    """The encoder's output for the scenes before any insertion."""

    nodes_BMD: Tensor
    is_valid_BM: Tensor
    horizons_B: Tensor
    slopes_B: Tensor
    """The inverse camera height: the scale at row y is slope * (y - horizon)."""


def _make_conv_block(in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class MapEncoder(nn.Module):
    """Encodes the current category map as a token.

    It replaces the autoencoder of "Transforming Image Generation from Scene Graphs".
    """

    def __init__(self) -> None:
        super().__init__()
        # Attribute names are keys in stored weights.
        self.fine = nn.Sequential(
            _make_conv_block(OTHER_CATEGORY + 3, 24, stride=2, kernel_size=4),
            _make_conv_block(24, _LOCATION_DIM, stride=2),
        )
        self.coarse = nn.Sequential(
            _make_conv_block(_LOCATION_DIM, 64, stride=2),
            _make_conv_block(64, 64),
            _make_conv_block(64, 96, stride=2),
            _make_conv_block(96, 32, kernel_size=1),
        )
        flattened_dim = 32 * MAP_SIZE.width * MAP_SIZE.height // 256
        self.token = nn.Sequential(nn.Flatten(), *make_mlp(flattened_dim, EMBEDDING_DIM, EMBEDDING_DIM))
        self.context = nn.Conv2d(32, _LOCATION_DIM, 1)
        self.places = _make_conv_block(_LOCATION_DIM, _LOCATION_DIM)  # Per-location features.

    def forward(self, maps_BHW: Tensor, aspect_ratios_B: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, D) tokens and (B, D, h, w) location features."""
        aspect_ratios_B11 = aspect_ratios_B[:, None, None]
        inputs_BHWC = functional.one_hot(maps_BHW.long(), OTHER_CATEGORY + 3).float()
        inputs_BHWC[..., -3] = torch.linspace(-1, 1, MAP_SIZE.width, device=maps_BHW.device) * aspect_ratios_B11 / 2
        inputs_BHWC[..., -2] = torch.linspace(-2, 2, MAP_SIZE.height, device=maps_BHW.device)[:, None]
        inputs_BHWC[..., -1] = aspect_ratios_B11 - 2
        fine = self.fine(inputs_BHWC.permute(0, 3, 1, 2))
        coarse = self.coarse(fine)
        context = functional.interpolate(self.context(coarse), scale_factor=4.0, mode="bilinear")
        return self.token(coarse), self.places(fine + context)


class PlacementNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Attribute names are keys in stored weights.
        class_count = OTHER_CATEGORY + 1 + len(INSERTABLE_CLASSES)
        self.graph = GraphConvolutionStack(class_count, EMBEDDING_DIM, _NODE_FEATURE_COUNT)
        self.encoder = NodeTransformerEncoder(EMBEDDING_DIM, 2 * EMBEDDING_DIM)
        self.decoder = StepTransformerDecoder(EMBEDDING_DIM, 2 * EMBEDDING_DIM)
        self.maps = MapEncoder()
        self.camera = make_mlp(EMBEDDING_DIM, EMBEDDING_DIM, 4)
        self.witness = make_mlp(EMBEDDING_DIM, EMBEDDING_DIM, 2)  # Per-node height and regression weight.
        self.seek = nn.Linear(EMBEDDING_DIM, _LOCATION_DIM)  # Location query.
        self.stand = make_mlp(_LOCATION_DIM + 3, EMBEDDING_DIM, EMBEDDING_DIM)  # Ground point embedding.
        self.boxes = BoxHead()
        self.outlines = MaskHead(len(INSERTABLE_CLASSES))

    def encode_scenes(self, scenes: SceneFeatureBatch, tokens_BD: Tensor) -> SceneEncoding:
        nodes_BMD, is_valid_BM = self.graph(scenes.classes_N, scenes.graphs, scenes.features_NF)
        nodes_BMD = self.encoder(nodes_BMD + tokens_BD[:, None], is_valid_BM)
        horizons_B, slopes_B = self._estimate_perspective(scenes, nodes_BMD, tokens_BD)
        return SceneEncoding(nodes_BMD, is_valid_BM, horizons_B, slopes_B)

    def decode_steps(self, encoding: SceneEncoding, tokens_BTD: Tensor) -> Tensor:
        """Return a (B, T, D) embedding per insertion, given the map token before each insertion."""
        requests_BTD = encoding.nodes_BMD[:, : tokens_BTD.shape[1]]
        return self.decoder(tokens_BTD + requests_BTD, encoding.nodes_BMD, encoding.is_valid_BM)

    def predict_location_logits(self, steps_BD: Tensor, locations_BDhw: Tensor) -> Tensor:
        """Return (B, h, w) logits of the point at which the object touches the ground."""
        return torch.einsum("bd,bdhw->bhw", self.seek(steps_BD), locations_BDhw) / 4

    def embed_objects(
        self,
        steps_BD: Tensor,
        locations_BDhw: Tensor,
        ground_points_B2: Tensor,
        scales_B: Tensor,
        aspect_ratios_B: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return (B, D) embeddings and (B, 2) log sizes of objects at the normalized (x, y) `ground_points_B2`.

        The inputs of a single scene are broadcast over all points.
        """
        grid = ground_points_B2.view(len(locations_BDhw), 1, -1, 2) * 2 - 1
        ground_BD = functional.grid_sample(locations_BDhw, grid, align_corners=False)[:, :, 0].mT.flatten(0, 1)
        x_offsets_B = (ground_points_B2[:, 0] - 0.5) * aspect_ratios_B
        geometry_B3 = torch.stack(
            [3 * x_offsets_B.abs(), (x_offsets_B / scales_B).abs().clamp(max=20) / 4, scales_B.log()], 1
        )
        objects_BD = steps_BD + self.stand(torch.cat([ground_BD, geometry_B3], dim=1))
        return objects_BD, self.boxes.predict_log_sizes(objects_BD, -scales_B.log())

    def _estimate_perspective(
        self, scenes: SceneFeatureBatch, nodes_BMD: Tensor, tokens_BD: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fit scale against bottom row by weighted least squares, over people, vehicles and two prior points.

        The network predicts only each object's physical height and weight, so the fit generalizes to any camera.
        """
        horizon_offsets_B, height_offsets_B, *prior_log_weights = self.camera(tokens_BD).unbind(1)
        prior_horizons_B = 0.5 + horizon_offsets_B / 8
        prior_slopes_B = (height_offsets_B / 8).exp() / _PRIOR_CAMERA_HEIGHT
        classes_BM, _ = scenes.graphs.to_dense(scenes.classes_N)
        boxes_BM4, _ = scenes.graphs.to_dense(scenes.boxes_N4)
        height_corrections_BM, log_weights_BM = self.witness(nodes_BMD).unbind(2)
        heights_BM = boxes_BM4[..., 3] - boxes_BM4[..., 1]
        is_thing_BM = (classes_BM >= FIRST_THING_CATEGORY) & (classes_BM < OTHER_CATEGORY)
        rows_BP = torch.column_stack([boxes_BM4[..., 3], prior_horizons_B, prior_horizons_B + 0.4])
        scales_BM = heights_BM / _PRIOR_OBJECT_HEIGHT * (height_corrections_BM / 4).exp()
        scales_BP = torch.column_stack([scales_BM, 0 * prior_slopes_B, 0.4 * prior_slopes_B])
        weights_BM = is_thing_BM * log_weights_BM.clamp(max=6).exp() / (1 + 10 * heights_BM) ** 2
        prior_weights = [0.1 * log_weights_B.clamp(-4, 6).exp() for log_weights_B in prior_log_weights]
        weights_BP = torch.column_stack([weights_BM, *prior_weights])
        weights_BP = weights_BP / weights_BP.sum(dim=1, keepdim=True)
        mean_rows_B = (weights_BP * rows_BP).sum(dim=1)
        mean_scales_B = (weights_BP * scales_BP).sum(dim=1)
        offsets_BP = rows_BP - mean_rows_B[:, None]
        slopes_B = (weights_BP * offsets_BP * scales_BP).sum(dim=1) / (weights_BP * offsets_BP**2).sum(dim=1)
        slopes_B = slopes_B.clamp(0.1, 3)
        return mean_rows_B - mean_scales_B / slopes_B, slopes_B
