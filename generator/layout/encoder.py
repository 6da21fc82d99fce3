"""The graph encoder: graph convolutions over (subject, relation, object) triples, and self-attention over all nodes.

Shapes: B graphs, N nodes and E edges of all graphs, M nodes of the largest graph, A attention heads, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from generator.graph_batch import GraphBatch
from generator.layout.features import GraphFeatures
from scenemill.core.relations import DEPTH_BINS, GRID, RELATIONS
from scenemill.training.device import upload_array

EMBEDDING_DIM = 128
_LAYER_COUNT = 5
_ATTENTION_DECAY_RATES = (0, 0), (2, 2), (8, 8), (12, 0)
"""Per head, the decay of attention with horizontal and vertical distance."""
_ASPECT_RATIO_RANGE = 1, 3.5
_NODE_FEATURE_COUNT = 19
_EDGE_FEATURE_COUNT = 8


@dataclass(frozen=True)
class GraphFeatureBatch(GraphBatch):
    """The concatenated `GraphFeatures` of several graphs, as tensors."""

    classes_N: Tensor
    is_object_N: Tensor
    cells_N2: Tensor
    depths_N: Tensor
    distances_N: Tensor
    boxes_N4: Tensor
    aspect_ratios_N: Tensor

    @classmethod
    def from_features(cls, graphs: Sequence[GraphFeatures], device: torch.device) -> "GraphFeatureBatch":
        def concatenate_arrays(arrays: list[np.ndarray]) -> Tensor:
            return upload_array(np.concatenate(arrays), device)

        structure = GraphBatch.from_edges(
            [len(graph) for graph in graphs], [graph.edges_E3 for graph in graphs], device
        )
        return cls(
            **vars(structure),
            classes_N=concatenate_arrays([graph.classes_N for graph in graphs]),
            is_object_N=concatenate_arrays([graph.is_object_N for graph in graphs]),
            cells_N2=concatenate_arrays([graph.cells_N2 for graph in graphs]),
            depths_N=concatenate_arrays([graph.depths_N for graph in graphs]),
            distances_N=concatenate_arrays([graph.distances_N for graph in graphs]),
            boxes_N4=concatenate_arrays([graph.boxes_N4 for graph in graphs]),
            aspect_ratios_N=concatenate_arrays(
                [np.full(len(graph), graph.size.width / graph.size.height, np.float32) for graph in graphs]
            ),
        )


class TripleConvolution(nn.Module):
    """Each edge sends both endpoints a message computed from the endpoints, the relation and their offset."""

    def __init__(self) -> None:
        super().__init__()
        # Attribute names are keys in stored weights.
        self.ends = nn.Sequential(nn.LayerNorm(EMBEDDING_DIM), nn.Linear(EMBEDDING_DIM, 2 * EMBEDDING_DIM))
        self.edge = nn.Linear(2 * len(RELATIONS) + _EDGE_FEATURE_COUNT, EMBEDDING_DIM, bias=False)
        self.out = nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM)

    def forward(self, nodes_ND: Tensor, edge_index_2E: Tensor, edges_EF: Tensor, weights_N1: Tensor) -> Tensor:
        senders_E, receivers_E = edge_index_2E
        as_sender_ND, as_receiver_ND = self.ends(nodes_ND).chunk(2, dim=1)
        messages_ED = self.edge(edges_EF).add_(as_sender_ND.index_select(0, senders_E))
        messages_ED = messages_ED.add_(as_receiver_ND.index_select(0, receivers_E)).relu_()
        return self.out(torch.zeros_like(nodes_ND).index_add_(0, receivers_E, messages_ED) * weights_N1)


class GraphEncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Attribute names are keys in stored weights: `ask` is the query-key-value projection, `answer` the output
        # projection and `think` the feed-forward block.
        self.convolution = TripleConvolution()
        self.ask = nn.Sequential(nn.LayerNorm(EMBEDDING_DIM), nn.Linear(EMBEDDING_DIM, 3 * EMBEDDING_DIM))
        self.answer = nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM)
        self.think = nn.Sequential(
            nn.LayerNorm(EMBEDDING_DIM), *make_mlp(EMBEDDING_DIM, 2 * EMBEDDING_DIM, EMBEDDING_DIM)
        )

    def apply_attention(self, nodes_ND: Tensor, graphs: GraphBatch, bias_BAMM: Tensor) -> Tensor:
        """Add global context that sparse edges do not carry, such as the horizon and unrelated neighbours."""
        padded = graphs.to_dense(self.ask(nodes_ND))[0].unflatten(2, (3, bias_BAMM.shape[1], -1))
        queries, keys, values = (projection.transpose(1, 2) for projection in padded.unbind(2))
        outputs = functional.scaled_dot_product_attention(queries, keys, values, bias_BAMM)
        return self.answer(outputs.transpose(1, 2).reshape(-1, EMBEDDING_DIM).index_select(0, graphs.dense_indices_N))


class GraphEncoder(nn.Module):
    decay_rates_A2: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        # Attribute names are keys in stored weights.
        self.classes = nn.Embedding(class_count, EMBEDDING_DIM)
        self.columns = nn.Embedding(GRID + 1, EMBEDDING_DIM)
        self.rows = nn.Embedding(GRID + 1, EMBEDDING_DIM)
        self.depths = nn.Embedding(DEPTH_BINS + 1, EMBEDDING_DIM)
        for embedding in (self.columns, self.rows, self.depths):
            nn.init.normal_(embedding.weight, std=0.2)
        self.numbers = nn.Linear(_NODE_FEATURE_COUNT, EMBEDDING_DIM)  # Projection of the continuous features.
        self.mix = make_mlp(EMBEDDING_DIM, 2 * EMBEDDING_DIM, EMBEDDING_DIM)
        self.layers = nn.ModuleList(GraphEncoderLayer() for _ in range(_LAYER_COUNT))
        self.norm = nn.LayerNorm(EMBEDDING_DIM)
        self.register_buffer("decay_rates_A2", torch.tensor(_ATTENTION_DECAY_RATES).float(), persistent=False)

    def forward(self, graphs: GraphFeatureBatch) -> Tensor:
        coordinates_N3 = torch.cat(
            [(graphs.cells_N2 + 0.5) / GRID, (graphs.depths_N[:, None] + 0.5) / DEPTH_BINS], dim=1
        )
        nodes_ND = (
            self.classes(graphs.classes_N)
            + self.columns(graphs.cells_N2[:, 0].nan_to_num(GRID).long())
            + self.rows(graphs.cells_N2[:, 1].nan_to_num(GRID).long())
            + self.depths(graphs.depths_N.nan_to_num(DEPTH_BINS).long())
            + self.numbers(_compute_continuous_features(graphs, coordinates_N3))
        )
        nodes_ND = nodes_ND + self.mix(nodes_ND)
        edge_index_2E, edges_EF = _make_bidirectional_edges(graphs.edges_E3, coordinates_N3)
        # Unlike `bincount`, this does not synchronise with the device.
        degrees_N = nodes_ND.new_zeros(len(nodes_ND)).index_add_(0, edge_index_2E[1], nodes_ND.new_ones(len(edges_EF)))
        weights_N1 = degrees_N.clamp(min=1).rsqrt()[:, None]
        bias_BAMM = _compute_attention_bias(graphs, coordinates_N3[:, :2], self.decay_rates_A2)
        for layer in self.layers:
            assert isinstance(layer, GraphEncoderLayer)
            nodes_ND = nodes_ND + layer.convolution(nodes_ND, edge_index_2E, edges_EF, weights_N1)
            nodes_ND = nodes_ND + layer.apply_attention(nodes_ND, graphs, bias_BAMM)
            nodes_ND = nodes_ND + layer.think(nodes_ND)
        return self.norm(nodes_ND)


def make_mlp(input_dim: int, hidden_dim: int, output_dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.ReLU(inplace=True), nn.Linear(hidden_dim, output_dim))


def _compute_continuous_features(graphs: GraphFeatureBatch, coordinates_N3: Tensor) -> Tensor:
    boxes_N4 = graphs.boxes_N4
    sizes_N2 = boxes_N4[:, 2:] - boxes_N4[:, :2]
    node_counts_N = graphs.is_valid_BM.sum(dim=1)[graphs.graph_indices_N]
    scalars = (
        graphs.distances_N.clamp(1, 200).log() - 3,
        graphs.distances_N.isnan(),
        boxes_N4[:, 0].isnan(),
        graphs.aspect_ratios_N.clamp(*_ASPECT_RATIO_RANGE).log() * 3 - 2,
        node_counts_N.clamp(max=100).log() - 3,
        graphs.is_object_N,
    )
    columns = (
        coordinates_N3 * 8 - 4,
        (coordinates_N3[:, :2] * 8 - 4).abs() - 2,
        boxes_N4 * 6 - 3,
        sizes_N2.clamp(min=0.002).log() + 3,
        sizes_N2 * 4,
        torch.stack(scalars, dim=1),
    )
    return torch.cat(columns, dim=1).nan_to_num(0)


def _make_bidirectional_edges(edges_E3: Tensor, coordinates_N3: Tensor) -> tuple[Tensor, Tensor]:
    """Return (2, 2E) senders and receivers, and (2E, F) features. Opposite relations are adjacent in RELATIONS."""
    subjects_E, relations_E, objects_E = edges_E3.T
    edge_index_2E = torch.stack([torch.cat([objects_E, subjects_E]), torch.cat([subjects_E, objects_E])])
    one_hot = functional.one_hot(torch.cat([relations_E, len(RELATIONS) + (relations_E ^ 1)]), 2 * len(RELATIONS))
    offsets_E3 = (coordinates_N3[edge_index_2E[0]] - coordinates_N3[edge_index_2E[1]]).nan_to_num(0) * 8
    return edge_index_2E, torch.cat([one_hot * 3, offsets_E3, (offsets_E3 * 2).tanh(), offsets_E3[:, :2].abs()], dim=1)


def _compute_attention_bias(graphs: GraphFeatureBatch, coordinates_N2: Tensor, decay_rates_A2: Tensor) -> Tensor:
    """Return (B, A, M, M)."""
    coordinates_BM2, is_valid_BM = graphs.to_dense(coordinates_N2)
    distances_BMM2 = (coordinates_BM2[:, None] - coordinates_BM2[:, :, None]).abs().nan_to_num(0.2)
    bias_BAMM = torch.einsum("bmnx,ax->bamn", distances_BMM2, -2 * decay_rates_A2)
    return bias_BAMM.masked_fill(~is_valid_BM[:, None, None], -1e4).contiguous()
