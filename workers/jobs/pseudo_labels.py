"""Pseudo-labelling images with the teacher model. Masks are cached, so scores and styles share and resume them."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from generator.style.procedural_textures import render_textures
from scenemill.config.recipe import CaptureConfig
from scenemill.core.graph import PackedGraph, SceneGraph
from scenemill.core.images import decode_image, encode_small_png, resize_image
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.schema import compute_digest
from scenemill.core.seeds import get_evenly_spaced_indices, make_rng
from scenemill.core.size import DEFAULT_SIZE, MIN_SIDE, Size
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.datasets import DatasetStatistics, LabelledImages, scan_dataset
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.runtime.outputs import write_atomically
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.runtime.progress import get_progress_callback, track_progress
from workers.context import JobContext
from workers.jobs.capture.frames import capture_street_graphs

if TYPE_CHECKING:
    from downstream.teacher import TeacherModel

TEACHER_LAYOUT_COUNT = 80
_MAX_LABELLED_SAMPLES = 60
_MAX_TARGET_IMAGES = 16
_MIN_MASK_WIDTH = 512
"""The teacher sees the image at the mask's width, so a smaller one would weaken it."""
_DENSE_SCENES: dict[str, Any] = {
    "mix": {"person": 3, "bicycle": 3, "sign": 4, "pole": 3},
    "stage": ["rider:5-20", "person:5-20:sidewalk"],
}
"""The teacher needs more examples of small objects than ordinary streets show."""


class PseudoLabelledImages(LabelledImages):
    """Images resized to `width` pixels, with the teacher's masks."""

    def __init__(self, images: LabelledImages, labels: LabelSet, width: int, mask_directory: CheckpointPath) -> None:
        self.title = images.title
        self.labels = labels
        self.width = width
        self._images = images
        self._mask_directory = mask_directory

    def __len__(self) -> int:
        return len(self._images)

    def get_name(self, index: int) -> str:
        return self._images.get_name(index)

    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.read_image(index), self.read_mask(index)

    def is_generated(self, index: int) -> bool:
        return False

    def read_image(self, index: int) -> np.ndarray:
        image_HW3 = self._images.read_sample(index)[0]
        return resize_image(image_HW3, Size.from_array(image_HW3).scale_to_width(self.width))

    def read_mask(self, index: int) -> np.ndarray:
        return decode_image(self._get_mask_checkpoint(index).path.read_bytes())

    def list_missing_indices(self) -> list[int]:
        """Also downloads the masks that exist."""
        return [index for index in range(len(self)) if not self._get_mask_checkpoint(index).download_if_exists()]

    def store_mask(self, index: int, mask_HW: np.ndarray) -> None:
        mask_checkpoint = self._get_mask_checkpoint(index)
        with write_atomically(mask_checkpoint.path) as temp_path:
            temp_path.write_bytes(encode_small_png(mask_HW))
        mask_checkpoint.upload()

    def _get_mask_checkpoint(self, index: int) -> CheckpointPath:
        return self._mask_directory / f"{index}.png"


def create_pseudo_labels(
    context: JobContext,
    unlabelled: DatasetStatistics,
    labelled_sets: Sequence[DatasetStatistics | None],
    labels: LabelSet,
    width: int,
    seed: int,
    layouts: Sequence[PackedGraph] = (),
) -> list[DatasetStatistics]:
    """Label `unlabelled` once for each of `labelled_sets`. One pass of the teacher's backbone serves them all.

    The teacher also learns from `layouts`, which default to new streets.
    """
    width = max(width, _MIN_MASK_WIDTH)
    layouts = [layouts[index] for index in get_evenly_spaced_indices(len(layouts), TEACHER_LAYOUT_COUNT)]
    outputs = []
    for labelled in labelled_sets:
        inputs = unlabelled.digest, labelled and labelled.digest, labels, width, seed, *(graph.id for graph in layouts)
        directory = context.shared_checkpoint_path / "arms" / compute_digest("pseudo-labels", *inputs)
        outputs.append(PseudoLabelledImages(unlabelled.images, labels, width, directory))
    if missing_indices := sorted({index for output in outputs for index in output.list_missing_indices()}):
        graphs = [graph.unpack() for graph in layouts] or _capture_dense_streets(context, unlabelled.sizes[0], seed)
        _store_masks(_fit_teacher(context, graphs, labelled_sets, outputs[0], seed), outputs, missing_indices)
        get_progress_callback().allow_preemption()
    return list(map(scan_dataset, outputs))


def _capture_dense_streets(context: JobContext, image_size: Size, seed: int) -> list[SceneGraph]:
    size = image_size.scale_to_width(_MIN_MASK_WIDTH)
    size = Size(size.width, min(max(size.height, MIN_SIDE), size.width))
    return capture_street_graphs(context, CaptureConfig(count=TEACHER_LAYOUT_COUNT, size=size, **_DENSE_SCENES), seed)


def _fit_teacher(
    context: JobContext,
    graphs: list[SceneGraph],
    labelled_sets: Sequence[DatasetStatistics | None],
    target: PseudoLabelledImages,
    seed: int,
) -> "TeacherModel":
    from downstream.teacher import LabelledSample, TeacherModel
    from scenemill.training.scaled_images import ScaledImages

    def load_samples(labelled: DatasetStatistics | None) -> list[LabelledSample]:
        samples = ScaledImages([labelled.images] if labelled else [], target.width, target.labels)
        return [samples[index] for index in get_evenly_spaced_indices(len(samples), _MAX_LABELLED_SAMPLES)]

    teacher = TeacherModel(len(target.labels), context.device_config)
    teacher.fit_heads(
        [_render_sample(graph, target.labels, make_rng("cartoon", seed, index)) for index, graph in enumerate(graphs)],
        list(map(load_samples, labelled_sets)),
        [target.read_image(index) for index in get_evenly_spaced_indices(len(target), _MAX_TARGET_IMAGES)],
        seed,
    )
    return teacher


def _render_sample(graph: SceneGraph, labels: LabelSet, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns a procedurally textured image of `graph`, and its mask."""
    source_layout = graph.to_layout(lambda name: SOURCE_CLASSES.index(name) if name in SOURCE_CLASSES else IGNORE)
    size = source_layout.size.scale_to_width(DEFAULT_SIZE.width)
    image_HW3 = render_textures(source_layout.fit_to_size(size), rng)
    return image_HW3, graph.to_layout(labels.get_class_index).fit_to_size(size).mask_HW


def _store_masks(teacher: "TeacherModel", outputs: list[PseudoLabelledImages], indices: list[int]) -> None:
    from scenemill.training.device import partition_torch_threads

    results = map_with_prefetch(
        lambda index: (index, teacher.predict_masks(outputs[0].read_image(index))), indices, THREAD_COUNT
    )
    with partition_torch_threads(THREAD_COUNT), closing(results):
        for index, masks in track_progress(results, "Labelling images", len(indices)):
            for output, mask_HW in zip(outputs, masks, strict=True):
                output.store_mask(index, mask_HW)
