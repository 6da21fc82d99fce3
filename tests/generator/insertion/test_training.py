import numpy as np
import torch

from generator.insertion.dataset import PlacementScene
from generator.insertion.training import PlacementTrainer, make_placement_network
from scenemill.training.device import select_device
from workers.model_registry import LAYOUT_MODELS


def test_placement_losses_decrease_on_captured_graphs(cli, read_stored_graphs):
    cli.run_json("capture", "streets", "--collection", "town", "--count", 8, "--mix", "person=4")
    torch.manual_seed(0)
    scenes = [PlacementScene.from_graph(graph) for graph in read_stored_graphs("town")]
    network = make_placement_network(LAYOUT_MODELS.load_bundled("streets"))
    trainer = PlacementTrainer(network, scenes, select_device("cpu"))
    minibatch = trainer.sample_minibatch(0, np.random.default_rng(0))
    losses = [trainer.train_step(minibatch, 0.05) for _ in range(10)]
    assert all(losses[-1][name] < losses[0][name] for name in ("location", "size", "outlines"))
