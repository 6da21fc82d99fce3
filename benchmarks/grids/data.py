"""Grids of small images, and their graphs. A grid holds one tile index per cell; tile 0 is black.

Shapes: B grids, G cells, P tiles, C channels, S image side.
"""

import gzip
import itertools
import tarfile
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from benchmarks.runs import DATA_DIRECTORY
from generator.graph_batch import GraphBatch
from scenemill.core.images import decode_image
from scenemill.core.relations import RELATIONS
from scenemill.core.seeds import make_rng

CELL_SIDE = 16
CLASS_COUNT = 10
_GRID_COUNT = 10_000
_INCOMPLETE_FRACTION = 0.2

type GraphInputs = tuple[torch.Tensor, GraphBatch]
"""The classes of all nodes, and the graph structure."""


def load_tiles(dataset_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (P, C, S, S) images with values in [0, 1], and their (P,) classes."""
    if dataset_name == "mnist":
        images = np.frombuffer(_read_mnist_file("images")[16:], np.uint8).reshape(-1, 28, 28)
        classes_P = np.frombuffer(_read_mnist_file("labels")[8:], np.uint8)
    else:
        with tarfile.open(DATA_DIRECTORY / "cifar10_jpg.tar.gz") as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar if member.name.endswith(".jpg")}
        images = [decode_image(files[name]) for name in sorted(files)]
        _, classes_P = np.unique([name.split("/")[-2] for name in sorted(files)], return_inverse=True)
    tiles = [np.atleast_3d(cv2.resize(image, (CELL_SIDE, CELL_SIDE), interpolation=cv2.INTER_AREA)) for image in images]
    return np.float32(tiles).transpose(0, 3, 1, 2) / 255, classes_P.astype(int)


def _read_mnist_file(kind: str) -> bytes:
    return gzip.decompress(next((DATA_DIRECTORY / "mnist").glob(f"*{kind}*")).read_bytes())


@dataclass
class GridDataset:
    name: str
    side: int
    """In cells."""
    is_fixed: bool
    """Whether each class has a single tile. Otherwise tiles are random, and test grids use held-out tiles."""

    def __post_init__(self) -> None:
        tiles_PCSS, classes_P = load_tiles(self.name)
        self.tiles_PCSS = torch.from_numpy(np.concatenate([np.zeros_like(tiles_PCSS[:1]), tiles_PCSS]))
        self.classes_P = np.append(-1, classes_P)
        self.cell_count = self.side**2
        self.is_test_P = np.arange(len(self.classes_P)) % 5 == 0

    def __str__(self) -> str:
        return f"{self.name}-{self.side}x{self.side}-{'fixed' if self.is_fixed else 'random'}"

    @cached_property
    def splits(self) -> dict[str, np.ndarray]:
        """(B, G) grids by split. Class arrangements are disjoint; a tenth is unused (the paper's validation split)."""
        rng = make_rng("grids")
        arrangement_ids_B = rng.choice(CLASS_COUNT**self.cell_count, _GRID_COUNT, replace=False)
        classes_BG = arrangement_ids_B[:, None] // CLASS_COUNT ** np.arange(self.cell_count) % CLASS_COUNT
        return {
            "train": self.sample_tiles(classes_BG[:7000], is_test=False, rng=rng),
            "test": self.sample_tiles(classes_BG[8000:], is_test=True, rng=rng),
        }

    def sample_tiles(self, classes_BG: np.ndarray, is_test: bool, rng: np.random.Generator) -> np.ndarray:
        grids_BG = np.zeros_like(classes_BG)
        for class_index in range(CLASS_COUNT):
            is_class_P = self.classes_P == class_index
            if self.is_fixed:
                tile_indices = np.flatnonzero(is_class_P)[:1]
            else:
                tile_indices = np.flatnonzero(is_class_P & (self.is_test_P == is_test))
            is_class_BG = classes_BG == class_index
            grids_BG[is_class_BG] = rng.choice(tile_indices, is_class_BG.sum())
        return grids_BG

    def render_grids(self, grids: np.ndarray) -> torch.Tensor:
        """Map (..., G) grids to (..., C, S, S) images."""
        tiles = self.tiles_PCSS[grids.reshape(-1, self.side, self.side)].permute(0, 3, 1, 4, 2, 5)
        return tiles.reshape(*grids.shape[:-1], -1, self.side * CELL_SIDE, self.side * CELL_SIDE)

    def split_cells(self, images_BCSS: torch.Tensor) -> torch.Tensor:
        """Return (B * G, C, CELL_SIDE, CELL_SIDE) tiles."""
        tiles = images_BCSS.unfold(2, CELL_SIDE, CELL_SIDE).unfold(3, CELL_SIDE, CELL_SIDE)
        return tiles.permute(0, 2, 3, 1, 4, 5).flatten(0, 2)

    def sample_graphs(
        self, grids_BG: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[np.ndarray], list[int]]:
        """Return all node classes, and each graph's edges and node count. Node order and edge direction are random."""
        cell_edges = [
            (first, RELATIONS.index("left of" if second == first + 1 else "above"), second)
            for first, second in itertools.combinations(range(self.cell_count), 2)
            if second == first + self.side or (second == first + 1 and second % self.side)
        ]
        classes, edges = [], []
        for grid_G in grids_BG:
            cells_N = rng.permutation(np.flatnonzero(grid_G))
            node_by_cell = {cell: node for node, cell in enumerate(cells_N)}
            edges_E3 = np.array(
                [
                    (node_by_cell[first], relation, node_by_cell[second])
                    for first, relation, second in cell_edges
                    if grid_G[first] and grid_G[second]
                ]
            )
            edges.append(np.where(rng.random((len(edges_E3), 1)) < 0.5, edges_E3, edges_E3[:, ::-1] ^ (0, 1, 0)))
            classes.append(self.classes_P[grid_G[cells_N]])
        return np.concatenate(classes), edges, [len(classes_N) for classes_N in classes]

    def make_inputs(self, grids_BG: np.ndarray, rng: np.random.Generator, device: torch.device) -> GraphInputs:
        classes_N, edges, node_counts = self.sample_graphs(grids_BG, rng)
        return torch.from_numpy(classes_N).to(device), GraphBatch.from_edges(node_counts, edges, device)

    def sample_sequences(self, grids_BG: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (B, G + 1, G): an initial grid, then one more cell per step in raster order. Some omit one cell."""
        grid_count, cell_count = grids_BG.shape
        is_incomplete_B1 = rng.random((grid_count, 1)) < _INCOMPLETE_FRACTION
        is_removed_BG = is_incomplete_B1 & (rng.integers(cell_count, size=(grid_count, 1)) == np.arange(cell_count))
        initial_counts_B1 = rng.integers(cell_count, size=(grid_count, 1)) * (rng.random((grid_count, 1)) < 0.6)
        is_missing_BG = (rng.random((grid_count, cell_count)).argsort(axis=1) >= initial_counts_B1) & ~is_removed_BG
        insertion_steps_BG = np.cumsum(is_missing_BG, axis=1) * is_missing_BG
        is_present_BTG = insertion_steps_BG[:, None] <= np.arange(cell_count + 1)[:, None]
        return (grids_BG * ~is_removed_BG)[:, None] * is_present_BTG
