"""How real a style's images are: KID, repeated road texture, lane paint, and the mIoU that they train.

scenemill capture streets --style bdd100k --collection eval --seed 101
scenemill graphs export eval --out graphs
python -m benchmarks.realism styles graphs bdd100k --repeats 1
python -m benchmarks.realism photos --repeats 1
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import typer

from benchmarks.probe_segmenter import Samples, compute_confusions, stack_samples, train_segmenter
from benchmarks.runs import BDD100K
from downstream.image_metrics import compute_distances, extract_inception_features, load_inception
from downstream.metrics import compute_present_class_ious
from generator.backends.base import GeneratedImage, GenerationRequest, SampleSeed
from generator.backends.unet.generator import UNetGenerator
from generator.style.image_analysis import analyze_image, find_markings
from generator.style.style import BUNDLED_DIRECTORY, Style
from scenemill.core.graph import SceneGraph
from scenemill.core.images import encode_jpeg, resize_image
from scenemill.core.label_sets import PAPER8
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.seeds import get_evenly_spaced_indices, make_rng
from scenemill.core.size import Size
from scenemill.datasets import Dataset, open_dataset
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.training.device import select_device
from scenemill.training.scaled_images import resize_to_width

_KID_IMAGE_COUNT = 300
_KID_CROP = Size(2, 1)
_TEXTURE_WIDTH = 384
_MIN_COMMON_ROAD_PIXELS = 500
_SHEET_SHAPE = (6, 4)
_SHEET_TILE_WIDTH = 448

Pair = tuple[np.ndarray, np.ndarray]
app = typer.Typer()


class RealismBenchmark:
    def __init__(self, dataset: str, device: str, step_count: int = 0, run_count: int = 0) -> None:
        self.train = open_dataset(dataset, "train")
        self._val = open_dataset(dataset, "val")
        self.labels = self._val.labels
        self.device_config = select_device(device)
        self._step_count = step_count
        self._run_count = run_count

    def measure_images(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        """The masks of `pairs` must use `self.labels`."""
        subset = [pairs[index] for index in get_evenly_spaced_indices(len(pairs), _KID_IMAGE_COUNT)]
        figures = {
            "kid": self.measure_kid(image for image, _ in subset),
            "road_correlation": measure_road_correlation(subset, self.labels.get_class_index("road")),
        }
        return figures | (self._measure_segmenters(pairs) if self._run_count else {})

    def measure_kid(self, images: Iterable[np.ndarray]) -> float:
        return round(1000 * compute_distances(self._extract_features(images), self._val_features_NF).kid, 1)

    def list_val_layouts(self, labels: LabelSet, width: int) -> list[Layout]:
        table = self.labels.make_conversion_table(labels)
        pairs = (resize_to_width(*pair, width) for pair in read_pairs(self._val, _KID_IMAGE_COUNT))
        return [analyze_image(image, table[mask], labels)[0] for image, mask in pairs]

    def _measure_segmenters(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        class_count = len(self.labels)
        samples = stack_samples(pairs, self.device_config)
        networks = (train_segmenter(samples, class_count, self._step_count, seed) for seed in range(self._run_count))
        confusions = [compute_confusions(network, self._val_samples, class_count).sum(axis=0) for network in networks]
        figures: dict[str, Any] = {}
        for labels in (self.labels, PAPER8):
            if not self.labels.find_split_classes(labels):
                ious_SC = np.array([_compute_ious(confusion, self.labels, labels) for confusion in confusions])
                figures[labels.name] = {
                    "miou": np.nanmean(ious_SC, axis=1).round(1).tolist(),
                    "iou": dict(zip(labels.names, ious_SC.mean(axis=0).round(1).tolist(), strict=True)),
                }
        return figures

    def _extract_features(self, images: Iterable[np.ndarray]) -> np.ndarray:
        crops = (image[Size.from_array(image).get_center_crop(_KID_CROP)] for image in images)
        return extract_inception_features(load_inception(self.device_config), crops, self.device_config)

    @cached_property
    def _val_features_NF(self) -> np.ndarray:
        return self._extract_features(image for image, _ in read_pairs(self._val, _KID_IMAGE_COUNT))

    @cached_property
    def _val_samples(self) -> Samples:
        return stack_samples(read_pairs(self._val, len(self._val)), self.device_config)


def read_pairs(dataset: Dataset, max_count: int) -> Iterator[Pair]:
    return map_with_prefetch(dataset.read_sample, get_evenly_spaced_indices(len(dataset), max_count), 16)


def read_layouts(graph_directory: Path, count: int, style: Style) -> list[Layout]:
    graphs = map(SceneGraph.from_json, sorted(graph_directory.glob("*.json"))[:count])
    return [graph.to_layout(style.card.get_class_index).fit_to_size(style.card.default_size) for graph in graphs]


def generate_images(style: Style, layouts: Sequence[Layout], device: str) -> list[GeneratedImage]:
    """Use the `neural` back end, with the style's conditions in their default fractions."""
    generator = UNetGenerator(style, select_device(device))
    fractions = list((style.card.conditions or {}).values())
    rng = make_rng("benchmark conditions")
    requests = [
        GenerationRequest(layout, SampleSeed(0, index), rng.choice(len(fractions), p=fractions) if fractions else None)
        for index, layout in enumerate(layouts)
    ]
    minibatches = batched(requests, generator.get_minibatch_size(layouts[0].size))
    return [image for minibatch in minibatches for image in generator.generate_images(minibatch).to_images()]


def measure_road_correlation(pairs: Sequence[Pair], road_index: int) -> float:
    """The mean correlation of two images' road texture (log grey minus its 15x15 mean) at the same pixels."""
    textures = []
    for pair in pairs:
        image_HW3, mask_HW = resize_to_width(*pair, _TEXTURE_WIDTH)
        grey_HW = np.log(cv2.cvtColor(image_HW3, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8)
        is_inside_HW = cv2.erode((mask_HW == road_index).view(np.uint8), np.ones((15, 15), np.uint8))
        textures.append([((grey_HW - cv2.blur(grey_HW, (15, 15))) * is_inside_HW).ravel(), is_inside_HW.ravel()])
    textures_NP, is_road_NP = np.array(textures, np.float32).swapaxes(0, 1)
    energies_NN = textures_NP**2 @ is_road_NP.T
    is_counted_NN = np.triu(is_road_NP @ is_road_NP.T >= _MIN_COMMON_ROAD_PIXELS, 1)
    correlations_NN = textures_NP @ textures_NP.T / np.sqrt(energies_NN * energies_NN.T + 1e-12)
    return round(float(correlations_NN[is_counted_NN].mean()), 4)


def measure_paint_agreement(images: Sequence[GeneratedImage], road_index: int) -> dict[str, float]:
    """Compare the paint detected in the images with the simulator's, to within one pixel."""
    counts = np.zeros((2, 2))
    for image in images:
        is_road_HW = image.layout.mask_HW == road_index
        if image.layout.markings_HW is not None:
            masks = find_markings(image.image_HW3, is_road_HW), image.layout.markings_HW & is_road_HW
            for row, mask_HW, other_HW in zip(counts, masks, masks[::-1], strict=True):
                row += cv2.dilate(other_HW.view(np.uint8), np.ones((3, 3), np.uint8))[mask_HW].sum(), mask_HW.sum()
    precision, recall = (counts[:, 0] / counts[:, 1].clip(1)).round(2).tolist()
    return {"paint_precision": precision, "paint_recall": recall}


def _compute_ious(confusion_CC: np.ndarray, labels: LabelSet, target: LabelSet) -> np.ndarray:
    """Pixels of a class that `target` lacks are ignored, and a prediction of such a class is a miss."""
    matrix_CT = labels.make_conversion_matrix(target).astype(int)
    rows_TC = matrix_CT.T @ confusion_CC[:, :-1]
    confusion_TT = rows_TC @ matrix_CT
    return compute_present_class_ious(np.column_stack([confusion_TT, rows_TC.sum(axis=1) - confusion_TT.sum(axis=1)]))


@app.command("styles")
def measure_styles(
    graph_directory: Path,
    styles: list[str],
    dataset: str = BDD100K,
    count: int = 1000,
    repeats: int = 0,
    steps: int = 1200,
    real_layouts: bool = False,
    device: str = "auto",
) -> None:
    """A style is a bundled name or a directory. `repeats` is the number of segmenters to train."""
    benchmark = RealismBenchmark(dataset, device, steps, repeats)
    for name in styles:
        style = Style.load(BUNDLED_DIRECTORY / name)
        card = style.card
        images = generate_images(style, read_layouts(graph_directory, count, style), device)
        table = card.labels.make_conversion_table(benchmark.labels)
        figures = benchmark.measure_images([(image.image_HW3, table[image.layout.mask_HW]) for image in images])
        figures |= measure_paint_agreement(images[:_KID_IMAGE_COUNT], card.get_class_index("road"))
        if real_layouts and card.labels == benchmark.labels:
            images = generate_images(style, benchmark.list_val_layouts(card.labels, card.width), device)
            figures["kid_on_real_layouts"] = benchmark.measure_kid(image.image_HW3 for image in images)
        print(json.dumps({"style": name, "steps": card.provenance.steps} | figures), flush=True)


@app.command("sheet")
def write_sample_sheet(graph_directory: Path, style_name: str, out: Path, device: str = "auto") -> None:
    """Write the images of the first graphs, in order, as one JPEG."""
    row_count, column_count = _SHEET_SHAPE
    style = Style.load(BUNDLED_DIRECTORY / style_name)
    images = generate_images(style, read_layouts(graph_directory, row_count * column_count, style), device)
    tiles = [resize_image(image.image_HW3, image.layout.size.scale_to_width(_SHEET_TILE_WIDTH)) for image in images]
    out.write_bytes(encode_jpeg(np.vstack([np.hstack(row) for row in batched(tiles, column_count)]), 88))


@app.command("photos")
def measure_photos(dataset: str = BDD100K, repeats: int = 0, steps: int = 1200, device: str = "auto") -> None:
    """The same figures for the real training images."""
    benchmark = RealismBenchmark(dataset, device, steps, repeats)
    print(json.dumps(benchmark.measure_images(list(read_pairs(benchmark.train, len(benchmark.train))))))


@app.command("filter")
def write_filtered_dataset(out: Path, fraction: float = 0.1, steps: int = 1200, device: str = "auto") -> None:
    """Link BDD100K's training images into `out`, except the `fraction` whose labels a segmenter contradicts most."""
    benchmark = RealismBenchmark(BDD100K, device)
    dataset = benchmark.train
    class_count = len(dataset.labels)
    samples = stack_samples(read_pairs(dataset, len(dataset)), benchmark.device_config)
    confusions_NCC = compute_confusions(train_segmenter(samples, class_count, steps, 0), samples, class_count)
    accuracies_N = confusions_NCC.trace(axis1=1, axis2=2) / confusions_NCC.sum(axis=(1, 2)).clip(1)
    for index in accuracies_N.argsort()[round(fraction * len(dataset)) :]:
        for path in (dataset.pairs[index].image, dataset.pairs[index].mask):
            link = out / path.relative_to(dataset.root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


if __name__ == "__main__":
    app()
