"""The backbone of "Transforming Image Generation from Scene Graphs": a GCN and an encoder-decoder transformer.

Shapes: B graphs, N nodes and E edges of all graphs, M nodes of the largest graph, T steps, D features.
"""

import torch
from torch import Tensor, nn

from generator.geometric import MessagePassing
from generator.graph_batch import GraphBatch
from scenemill.core.relations import RELATIONS

_NODE_DIM = 64
_CONVOLUTION_COUNT = 3
_TRANSFORMER_LAYER_COUNT = 4
_HEAD_COUNT = 4


class RelationConvolution(MessagePassing):
    """Kipf and Welling's layer, with the relation's embedding added to each neighbour before aggregation."""

    def __init__(self) -> None:
        super().__init__(aggr="sum")
        self.relations = nn.Embedding(len(RELATIONS), _NODE_DIM)
        self.weights = nn.Linear(_NODE_DIM, _NODE_DIM)

    def forward(self, nodes_ND: Tensor, edges_E3: Tensor) -> Tensor:
        # Reverse edges carry the opposite relation, which is adjacent in RELATIONS.
        edge_index_2E = torch.cat([edges_E3[:, ::2].flip(1), edges_E3[:, ::2]]).T
        relations_ED = self.relations(torch.cat([edges_E3[:, 1], edges_E3[:, 1] ^ 1]))
        norms_N1 = (1 + edge_index_2E[1].bincount(minlength=len(nodes_ND))).rsqrt()[:, None]
        messages_ND = self.propagate(edge_index_2E, x=nodes_ND, norm=norms_N1, relation=relations_ED)
        return self.weights((messages_ND + nodes_ND * norms_N1) * norms_N1).relu()

    def message(self, x_j: Tensor, norm_j: Tensor, relation: Tensor) -> Tensor:
        return (x_j + relation) * norm_j


class GraphConvolutionStack(nn.Module):
    def __init__(self, class_count: int, output_dim: int, feature_count: int = 0) -> None:
        """`feature_count` is the number of continuous features per node, in addition to its class."""
        super().__init__()
        # Attribute names are keys in stored weights: `numbers` is the feature projection and `widen` the output one.
        self.classes = nn.Embedding(class_count, _NODE_DIM)
        self.numbers = nn.Linear(feature_count, _NODE_DIM) if feature_count else None
        self.layers = nn.ModuleList(RelationConvolution() for _ in range(_CONVOLUTION_COUNT))
        self.widen = nn.Linear(_NODE_DIM, output_dim)

    def forward(
        self, classes_N: Tensor, graphs: GraphBatch, features_NF: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return (B, M, D) node embeddings and a (B, M) mask that is false for padding."""
        nodes_ND = self.classes(classes_N) + (self.numbers(features_NF) if self.numbers else 0)
        for layer in self.layers:
            # Without the residual connection, aggregation smooths away the node's class.
            nodes_ND = nodes_ND + layer(nodes_ND, graphs.edges_E3)
        return graphs.to_dense(self.widen(nodes_ND))


class NodeTransformerEncoder(nn.Module):
    def __init__(self, model_dim: int, hidden_dim: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            model_dim, _HEAD_COUNT, hidden_dim, dropout=0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(
            layer, _TRANSFORMER_LAYER_COUNT, nn.LayerNorm(model_dim), enable_nested_tensor=False
        )

    def forward(self, nodes_BMD: Tensor, is_valid_BM: Tensor) -> Tensor:
        return self.layers(_add_positional_encoding(nodes_BMD), src_key_padding_mask=~is_valid_BM)


class StepTransformerDecoder(nn.Module):
    def __init__(self, model_dim: int, hidden_dim: int) -> None:
        super().__init__()
        layer = nn.TransformerDecoderLayer(
            model_dim, _HEAD_COUNT, hidden_dim, dropout=0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerDecoder(layer, _TRANSFORMER_LAYER_COUNT, nn.LayerNorm(model_dim))

    def forward(self, steps_BTD: Tensor, nodes_BMD: Tensor, is_valid_BM: Tensor) -> Tensor:
        """Each step attends to the graph, to itself and to the preceding steps."""
        causal_mask_TT = nn.Transformer.generate_square_subsequent_mask(steps_BTD.shape[1], steps_BTD.device)
        return self.layers(
            _add_positional_encoding(steps_BTD),
            nodes_BMD,
            causal_mask_TT,
            memory_key_padding_mask=~is_valid_BM,
            tgt_is_causal=True,
        )


def _add_positional_encoding(tokens_BTD: Tensor) -> Tensor:
    """Add the sinusoidal encoding of Vaswani et al."""
    _, length, model_dim = tokens_BTD.shape
    frequencies = 1e-4 ** (torch.arange(0, model_dim, 2) / model_dim)
    angles = torch.outer(torch.arange(length), frequencies).to(tokens_BTD.device)
    return tokens_BTD + torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
