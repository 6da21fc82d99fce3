"""Training of a layout model from captured graphs."""

from collections.abc import Iterable

import numpy as np
import torch

from generator.layout.background_templates import extract_templates
from generator.layout.dataset import LayoutScene
from generator.layout.features import GraphFeatures
from generator.layout.model import LayoutCard, LayoutModel, LayoutProvenance
from generator.layout.network import LayoutNetwork
from generator.layout.training import LEARNING_RATE, LayoutTrainer
from scenemill.config.training import LayoutTrainingConfig
from scenemill.core.graph import SceneGraph
from scenemill.core.source_classes import OBJECTS
from scenemill.errors import InputError
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import TrainingBudget, run_training

_FINETUNING_LEARNING_RATE = LEARNING_RATE / 4


def train_layout_model(
    config: LayoutTrainingConfig,
    graphs: Iterable[SceneGraph],
    initial_model: LayoutModel | None,
    budget: TrainingBudget,
    device_config: DeviceConfig,
    checkpoint: CheckpointPath,
) -> LayoutModel:
    """`graphs` must be shuffled. Graphs in which any node lacks a mask are skipped."""
    class_indices = {name: index for index, name in enumerate(initial_model.card.classes if initial_model else ())}
    image_hashes = list(initial_model.image_hashes) if initial_model else []

    def register_class(class_name: str) -> int:
        return class_indices.setdefault(class_name, len(class_indices))

    scenes = []
    for graph in graphs:
        if graph.regions and graph.size and graph.nodes and all(node.region for node in graph.nodes):
            features = GraphFeatures.from_graph(graph, graph.size, register_class)
            scenes.append(LayoutScene(features, graph.regions, np.array([node.region for node in graph.nodes])))
            if graph.image_hash:
                image_hashes.append(graph.image_hash)
    if not scenes or not class_indices.keys() - OBJECTS:
        raise InputError(
            f"no graph in {', '.join(map(repr, config.collections))} has masks of a whole scene to train on; "
            "capture from a source that has masks"
        )

    torch.manual_seed(config.seed)
    network = LayoutNetwork(list(class_indices))
    if initial_model:
        for name, initial_weights in initial_model.weights.items():
            # New classes add rows to the class embeddings, so copy into the leading slice.
            network.state_dict()[name][tuple(map(slice, initial_weights.shape))] = torch.tensor(initial_weights)
    learning_rate = _FINETUNING_LEARNING_RATE if initial_model else LEARNING_RATE
    trainer = LayoutTrainer(network, scenes, device_config, learning_rate)
    state = run_training(trainer, budget, config.seed, checkpoint, f"Training layout model {config.model_name}")
    provenance = LayoutProvenance(
        collections=config.collections,
        graphs=len(scenes),
        start=initial_model.digest if initial_model else None,
        seed=config.seed,
        steps=state.step,
        minutes=round(state.seconds / 60, 1),
    )
    weights = {
        # Batch normalization statistics can overflow float16.
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous().numpy()
        for name, tensor in network.state_dict().items()
    }
    return LayoutModel(
        LayoutCard(name=config.model_name, classes=list(class_indices), provenance=provenance),
        weights,
        extract_templates(scenes, network.background_classes_C.cpu().numpy()),
        list(dict.fromkeys(image_hashes)),
    )
