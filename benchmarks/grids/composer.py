"""The paper's autoregressive model: each step adds one object to the current image.

Shapes: B graphs, N nodes of all graphs, T steps, C channels, S image side, K latent features.
"""

from typing import Protocol

import torch
from torch import Tensor, nn

from generator.graph_batch import GraphBatch
from generator.insertion.transformer import GraphConvolutionStack, NodeTransformerEncoder, StepTransformerDecoder

MODEL_DIM = 256
HIDDEN_DIM = 2048


class Codec(Protocol):
    def encode_images(self, images_BCSS: Tensor, /) -> Tensor: ...

    def decode_latents(self, latents_BK: Tensor, /) -> Tensor: ...


class ImageComposer(nn.Module):
    def __init__(self, class_count: int, latent_dim: int) -> None:
        super().__init__()
        # Attribute names are checkpoint keys: `read` and `write` are the input and output projections.
        self.graph = GraphConvolutionStack(class_count, MODEL_DIM)
        self.encoder = NodeTransformerEncoder(MODEL_DIM, HIDDEN_DIM)
        self.decoder = StepTransformerDecoder(MODEL_DIM, HIDDEN_DIM)
        self.read = nn.Linear(latent_dim, MODEL_DIM)
        self.write = nn.Linear(MODEL_DIM, latent_dim)

    def forward(self, classes_N: Tensor, graphs: GraphBatch, latents_BTK: Tensor) -> Tensor:
        """Predict the next latent at each step. Training passes the ground truth latents (teacher forcing)."""
        nodes_BMD, is_valid_BM = self.graph(classes_N, graphs)
        return self.write(self.decoder(self.read(latents_BTK), self.encoder(nodes_BMD, is_valid_BM), is_valid_BM))

    @torch.inference_mode()
    def compose_images(self, classes_N: Tensor, graphs: GraphBatch, initial_BCSS: Tensor, codec: Codec) -> Tensor:
        """Return (B, T, C, S, S) images, one step per node, from black or partial ones. A complete image repeats."""
        images = [initial_BCSS]
        latents = []
        for _ in range(int(graphs.graph_indices_N.bincount().max())):
            latents.append(codec.encode_images(images[-1]))
            next_latents_BK = self(classes_N, graphs, torch.stack(latents, dim=1))[:, -1]
            images.append(codec.decode_latents(next_latents_BK).clamp(0, 1))
        return torch.stack(images[1:], dim=1)
