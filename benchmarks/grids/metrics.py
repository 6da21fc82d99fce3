"""Accuracy and image similarity metrics for generated grids.

Shapes: B grids, G cells, C channels, S image side.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from pytorch_msssim import ms_ssim, ssim
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.grids.data import CLASS_COUNT, GraphInputs, GridDataset
from downstream.image_metrics import compute_distances, load_inception
from generator.graph_batch import GraphBatch
from scenemill.core.relations import RELATIONS
from scenemill.core.seeds import make_rng
from scenemill.training.device import DeviceConfig

_MS_SSIM_SIDE = 176
"""The five scales of MS-SSIM need at least 161 pixels, so grids are upsampled."""
_INCEPTION_SIDE = 299
_FID_GRID_COUNT = 200


class CellClassifier:
    """Predicts each cell's class, or -1 for black: by the nearest fixed tile, or with a small CNN."""

    def __init__(self, dataset: GridDataset) -> None:
        self._dataset = dataset
        self._score_tiles = _make_nearest_tile_scorer(dataset) if dataset.is_fixed else _train_tile_classifier(dataset)

    @torch.inference_mode()
    def match_cells(self, images_BCSS: Tensor, grids_BG: np.ndarray) -> np.ndarray:
        """Return (B, G) whether each cell of the images has the class that `grids_BG` specifies."""
        scores = self._score_tiles(self._dataset.split_cells(images_BCSS))
        predicted_BG = scores.argmax(dim=1).view(grids_BG.shape).numpy() - 1
        return predicted_BG == self._dataset.classes_P[grids_BG]


def _make_nearest_tile_scorer(dataset: GridDataset) -> Callable[[Tensor], Tensor]:
    tile_indices = np.append(0, dataset.sample_tiles(np.arange(CLASS_COUNT), is_test=False, rng=make_rng("fixed")))
    prototypes = dataset.tiles_PCSS[tile_indices].flatten(1)
    return lambda tiles: -torch.cdist(tiles.flatten(1), prototypes)


def _train_tile_classifier(dataset: GridDataset) -> nn.Module:
    torch.manual_seed(0)
    classifier = nn.Sequential(
        nn.Conv2d(dataset.tiles_PCSS.shape[1], 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(1024, CLASS_COUNT + 1),
    )
    optimizer = torch.optim.Adam(classifier.parameters(), 2e-3)
    rng = make_rng("classifier")
    for _ in range(1500):
        tile_indices = np.append(0, rng.choice(np.flatnonzero(~dataset.is_test_P), 63))
        targets = torch.tensor(dataset.classes_P[tile_indices] + 1)
        optimizer.zero_grad()
        functional.cross_entropy(classifier(dataset.tiles_PCSS[tile_indices]), targets).backward()
        optimizer.step()
    return classifier.eval()


@torch.inference_mode()
def compute_similarity_metrics(
    generated_BCSS: Tensor, real_BCSS: Tensor, device_config: DeviceConfig
) -> dict[str, float]:
    inception = load_inception(device_config)

    def extract_features(images_BCSS: Tensor) -> np.ndarray:
        features = []
        for chunk in images_BCSS[:_FID_GRID_COUNT].split(10):
            inputs = _upsample_images(chunk, _INCEPTION_SIDE).expand(-1, 3, -1, -1)
            features.append(inception(inputs.to(device_config.device) * 2 - 1))
        return torch.cat(features).cpu().numpy()

    ms_ssim_values = [
        ms_ssim(_upsample_images(generated, _MS_SSIM_SIDE), _upsample_images(real, _MS_SSIM_SIDE), data_range=1).item()
        for generated, real in zip(generated_BCSS.split(50), real_BCSS.split(50), strict=True)
    ]
    return {
        "MSE": functional.mse_loss(generated_BCSS, real_BCSS).item(),
        "SSIM": ssim(generated_BCSS, real_BCSS, data_range=1).item(),
        "MS-SSIM": np.mean(ms_ssim_values),
        "FID": compute_distances(extract_features(generated_BCSS), extract_features(real_BCSS)).fid,
    }


def _upsample_images(images_BCSS: Tensor, side: int) -> Tensor:
    return functional.interpolate(images_BCSS, side, mode="bilinear")


def generate_edits(
    dataset: GridDataset, grids_BG: np.ndarray, device: torch.device
) -> Iterator[tuple[str, GraphInputs, np.ndarray]]:
    """Yield the name, the edited graphs and the expected grids of each of the paper's three edits."""
    rng = make_rng("edits")
    node_classes_N, edges, node_counts = dataset.sample_graphs(grids_BG, rng)
    classes_N = torch.from_numpy(node_classes_N).to(device)

    transposed_relations = np.array([RELATIONS.index(name) for name in ("above", "below", "left of", "right of")])
    changed_edges = [
        np.column_stack([edges_E3[:, 0], transposed_relations[edges_E3[:, 1]], edges_E3[:, 2]]) for edges_E3 in edges
    ]
    transposed_BG = grids_BG.reshape(-1, dataset.side, dataset.side).mT.reshape(grids_BG.shape)
    yield "relation change", (classes_N, GraphBatch.from_edges(node_counts, changed_edges, device)), transposed_BG

    reversed_edges = [edges_E3[:, ::-1] for edges_E3 in edges]
    reversed_BG = grids_BG[:, ::-1].copy()
    yield "edge reversal", (classes_N, GraphBatch.from_edges(node_counts, reversed_edges, device)), reversed_BG

    removed_cells_B1 = rng.integers(dataset.cell_count, size=(len(grids_BG), 1))
    incomplete_BG = grids_BG * (removed_cells_B1 != np.arange(dataset.cell_count))
    yield "node removal", dataset.make_inputs(incomplete_BG, rng, device), incomplete_BG
