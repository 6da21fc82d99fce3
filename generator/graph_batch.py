"""Batching of several graphs into one disjoint graph.

Shapes: B graphs, N nodes and E edges of all graphs, M nodes of the largest graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scenemill.training.device import upload_array


@dataclass(frozen=True)
class GraphBatch:
    graph_indices_N: Tensor
    is_valid_BM: Tensor
    """False for padding."""
    dense_indices_N: Tensor
    """Each node's index in the flattened (B, M) padding."""
    edges_E3: Tensor
    """Subject node, index into RELATIONS, object node."""

    @classmethod
    def from_edges(cls, node_counts: Sequence[int], edges: Sequence[np.ndarray], device: torch.device) -> "GraphBatch":
        offsets_B = np.cumsum(node_counts) - node_counts
        edges_E3 = np.concatenate(
            [graph_edges + np.array((offset, 0, offset)) for graph_edges, offset in zip(edges, offsets_B, strict=True)]
        )
        is_valid_BM = np.arange(max(node_counts)) < np.array(node_counts)[:, None]
        arrays = np.arange(len(edges)).repeat(node_counts), is_valid_BM, np.flatnonzero(is_valid_BM), edges_E3
        return cls(*(upload_array(array, device) for array in arrays))

    @property
    def graph_count(self) -> int:
        return len(self.is_valid_BM)

    def to_dense(self, values_N: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, M, ...) zero-padded values and `is_valid_BM`, without synchronising with the device."""
        padded = values_N.new_zeros(self.is_valid_BM.numel(), *values_N.shape[1:])
        padded.index_copy_(0, self.dense_indices_N, values_N)
        return padded.unflatten(0, self.is_valid_BM.shape), self.is_valid_BM
