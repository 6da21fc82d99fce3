import numpy as np
import torch

from benchmarks.grids.autoencoder import LATENT_DIM, Autoencoder
from benchmarks.grids.composer import ImageComposer
from generator.graph_batch import GraphBatch
from scenemill.core.relations import RELATIONS


def test_autoregressive_decoding_matches_teacher_forcing():
    composer = ImageComposer(3, LATENT_DIM).eval()
    codec = Autoencoder(1, 48).eval()
    classes_N = torch.tensor([0, 1, 2])
    edges_E3 = np.array([(0, RELATIONS.index("above"), 1), (1, RELATIONS.index("left of"), 2)])
    graphs = GraphBatch.from_edges([3], [edges_E3], torch.device("cpu"))
    initial_1CSS = torch.rand(1, 1, 48, 48)

    images_TCSS = composer.compose_images(classes_N, graphs, initial_1CSS, codec)[0]

    with torch.inference_mode():
        latents_TK = codec.encode_images(torch.cat([initial_1CSS, images_TCSS[:-1]]))
        expected_TCSS = codec.decode_latents(composer(classes_N, graphs, latents_TK[None])[0]).clamp(0, 1)
    assert images_TCSS.shape == (3, 1, 48, 48)
    assert torch.allclose(expected_TCSS, images_TCSS, atol=1e-4)
