"""Trains and evaluates grid models. Checkpoints are stored in SCENEMILL_HOME, so an interrupted run resumes."""

from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks.grids.composer import Codec, ImageComposer
from benchmarks.grids.data import GraphInputs, GridDataset
from benchmarks.grids.metrics import CellClassifier, compute_similarity_metrics, generate_edits
from benchmarks.grids.models import VARIANTS, ReadoutBaseline, train_variant
from scenemill.core.seeds import make_rng
from scenemill.training.device import DeviceConfig
from workers.context import JobContext

DATASET_NAMES = "mnist", "cifar10"
ALL_ROWS = [
    *(f"{name}/2/fixed/{variant}" for variant in ("full", "baseline-1", "baseline-2") for name in DATASET_NAMES),
    *(f"cifar10/2/fixed/{variant}" for variant in VARIANTS if variant.startswith("gcn")),
    *(f"{name}/2/random/full" for name in DATASET_NAMES),
    "mnist/3/fixed/full",
]


def main(
    rows: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(ALL_ROWS)}.")] = None,
    step_count: Annotated[int, typer.Option("--steps", help="Training steps per model.")] = 4000,
    test_count: Annotated[int, typer.Option("--tests", help="Number of test grids to evaluate on.")] = 2000,
    device: str = "auto",
) -> None:
    context = JobContext(device)
    for row in rows or ALL_ROWS:
        dataset_name, side, protocol, variant = row.split("/")
        dataset = GridDataset(dataset_name, int(side), protocol == "fixed")
        network, codec = train_variant(context, dataset, variant, step_count)
        metrics = evaluate_model(network, codec, dataset, test_count, context.device_config)
        print(f"{row}:", ", ".join(f"{name} {value:.4g}" for name, value in metrics.items()), flush=True)


def evaluate_model(
    network: ImageComposer | ReadoutBaseline,
    codec: Codec,
    dataset: GridDataset,
    test_count: int,
    device_config: DeviceConfig,
) -> dict[str, float]:
    rng = make_rng("test")
    device = device_config.device
    classifier = CellClassifier(dataset)
    test_BG = dataset.splits["test"][:test_count]
    empty_BG = np.zeros_like(test_BG)

    def generate_images(inputs: GraphInputs, initial_BG: np.ndarray) -> torch.Tensor:
        return network.compose_images(*inputs, dataset.render_grids(initial_BG).to(device), codec)[:, -1].cpu()

    def compute_grid_accuracy(images_BCSS: torch.Tensor, expected_BG: np.ndarray) -> float:
        return classifier.match_cells(images_BCSS, expected_BG).all(axis=1).mean()

    inputs = dataset.make_inputs(test_BG, rng, device)
    real_BCSS = dataset.render_grids(test_BG)
    generated_BCSS = generate_images(inputs, empty_BG)
    metrics = compute_similarity_metrics(generated_BCSS, real_BCSS, device_config)
    metrics["cell accuracy"] = classifier.match_cells(generated_BCSS, test_BG).mean()
    metrics["cell accuracy on real grids"] = classifier.match_cells(real_BCSS, test_BG).mean()
    if isinstance(network, ImageComposer):
        for cell_count in range(1, 4):
            initial_BG = test_BG * (rng.random(test_BG.shape).argsort(axis=1) < cell_count)
            accuracy = compute_grid_accuracy(generate_images(inputs, initial_BG), test_BG)
            metrics[f"grid accuracy from {cell_count} cells"] = accuracy
    for edit_name, edited_inputs, expected_BG in generate_edits(dataset, test_BG, device):
        accuracy = compute_grid_accuracy(generate_images(edited_inputs, empty_BG), expected_BG)
        metrics[f"grid accuracy after {edit_name}"] = accuracy
    return metrics


if __name__ == "__main__":
    typer.run(main)
