import numpy as np
import torch

from generator.graph_batch import GraphBatch
from generator.insertion.transformer import GraphConvolutionStack
from scenemill.core.relations import RELATIONS


def test_equivalent_edges_give_equal_embeddings_and_a_reversed_edge_does_not():
    network = GraphConvolutionStack(3, 8)

    def embed_nodes(subject_index, relation, object_index):
        edges_E3 = np.array([(subject_index, RELATIONS.index(relation), object_index)])
        nodes_BMD, _ = network(torch.tensor([1, 2]), GraphBatch.from_edges([2], [edges_E3], torch.device("cpu")))
        return nodes_BMD

    embeddings = embed_nodes(0, "left of", 1)
    assert torch.allclose(embeddings, embed_nodes(1, "right of", 0))
    assert not torch.allclose(embeddings, embed_nodes(1, "left of", 0))
