"""Trains the placement model as the bundled one was trained. If stopped, the same command resumes."""

from pathlib import Path

import torch
import typer

from benchmarks.runs import run_command
from benchmarks.trials import CROWDED_MIX, capture_streets
from generator.insertion.dataset import PlacementScene
from generator.insertion.model import PlacementCard, PlacementModel
from generator.insertion.training import PlacementTrainer, make_placement_network
from scenemill.config.generation import DEFAULT_LAYOUT_MODEL
from scenemill.training.checkpoint import export_weights
from scenemill.training.loop import TrainingBudget, run_training
from workers.context import JobContext
from workers.model_registry import LAYOUT_MODELS
from workers.store.collections import find_collection, list_graph_row_ids, load_graphs

_VARIED_MIX = "person=2", "bicycle=3", "motorcycle=5", "truck=3", "bus=4", "train=3"


def main(out: Path, steps: int = 3000, device: str = "auto") -> None:
    mix = (f"--mix={factor}" for factor in _VARIED_MIX)
    run_command("capture", "streets", "--collection", "composer-streets", "--count", 2500, "--seed", 11, *mix)
    store = (context := JobContext(device)).store
    rows = [
        list_graph_row_ids(store, find_collection(store, name))
        for name in ("composer-streets", capture_streets(*CROWDED_MIX))
    ]
    scenes = [PlacementScene.from_graph(graph.unpack()) for row_ids in rows for graph in load_graphs(store, row_ids)]
    torch.manual_seed(0)
    network = make_placement_network(LAYOUT_MODELS.load_bundled(DEFAULT_LAYOUT_MODEL))
    trainer, checkpoint = (
        PlacementTrainer(network, scenes, context.device_config),
        context.checkpoint_path / f"composer-{steps}.safetensors",
    )
    state = run_training(trainer, TrainingBudget(steps), 0, checkpoint, "Training the placement model")
    out.mkdir(parents=True, exist_ok=True)
    card = PlacementCard(graphs=len(scenes), steps=state.step, minutes=round(state.seconds / 60, 1))
    PlacementModel(card, export_weights(network)).save(out)


if __name__ == "__main__":
    typer.run(main)
