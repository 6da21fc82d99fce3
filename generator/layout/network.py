"""The layout network: graph encoder, box and mask heads, and background decoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from generator.layout.background_decoder import CANVAS_SIZE, BackgroundDecoder, warp_masks_to_boxes
from generator.layout.encoder import GraphEncoder, GraphFeatureBatch
from generator.layout.heads import BoxHead, MaskHead
from scenemill.core.source_classes import OBJECTS


@dataclass(frozen=True)
class BackgroundPrediction:
    mask_logits_NSS: Tensor
    class_logits_BCHW: Tensor


class LayoutNetwork(nn.Module):
    background_classes_C: Tensor

    def __init__(self, class_names: list[str]) -> None:
        super().__init__()
        # Attribute names are keys in stored weights.
        self.encoder = GraphEncoder(len(class_names))
        self.boxes = BoxHead()
        self.outlines = MaskHead(len(class_names))
        self.backdrop = BackgroundDecoder(len(class_names))
        background_indices = [index for index, name in enumerate(class_names) if name not in OBJECTS]
        self.register_buffer("background_classes_C", torch.tensor(background_indices), persistent=False)

    def predict_background(
        self, nodes_ND: Tensor, graphs: GraphFeatureBatch, boxes_N4: Tensor, context_BHWC: Tensor
    ) -> BackgroundPrediction:
        mask_logits_NSS = self.backdrop.masks(nodes_ND)
        # A node without a column is predicted at the mean location, which would mislead the decoder.
        masks_NSS = mask_logits_NSS.sigmoid() * ~graphs.cells_N2[:, :1, None].isnan()
        coverage_NHW = warp_masks_to_boxes(masks_NSS, boxes_N4, CANVAS_SIZE)
        class_logits_BCHW = self.backdrop(nodes_ND, graphs, coverage_NHW, context_BHWC, self.background_classes_C)
        return BackgroundPrediction(mask_logits_NSS, class_logits_BCHW)
