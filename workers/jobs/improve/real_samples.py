"""The samples of the remedies that need no style: pseudo-labelled real images, and composites of real images."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downstream.arms import ArmTrainer, PseudoLabelledSet
from generator.insertion.composites import CompositeImages
from generator.style.image_regions import find_connected_regions
from scenemill.batches.samples import Sample, SourceImage, encode_sample
from scenemill.core.images import ImageFormat, resize_mask
from scenemill.core.labels import LabelSet
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.core.size import Size
from scenemill.datasets import DatasetStatistics, LabelledImages
from scenemill.runtime.parallel import map_with_prefetch
from workers.jobs.pseudo_labels import PseudoLabelledImages

_TRIAL_SUPERSAMPLING = 2
"""Downscaling by this factor softens the seams, as it does for the batch's own images."""


class _OriginalSizeImages(LabelledImages):
    """The unlabelled images at their original size, with the teacher's masks resized to them."""

    def __init__(self, pseudo: PseudoLabelledSet) -> None:
        assert isinstance(pseudo.labelled.images, PseudoLabelledImages)
        self._images, self._masks = pseudo.unlabelled.images, pseudo.labelled.images
        self.title, self.labels = self._images.title, self._masks.labels

    def __len__(self) -> int:
        return len(self._images)

    def get_name(self, index: int) -> str:
        return self._images.get_name(index)

    def is_generated(self, index: int) -> bool:
        return False

    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image_HW3, _ = self._images.read_sample(index)
        return image_HW3, resize_mask(self._masks.read_mask(index), Size.from_array(image_HW3))


def create_composites(trainer: ArmTrainer, class_indices: list[int], count: int, is_trial: bool) -> CompositeImages:
    """They are made from the trainer's real and pseudo-labelled images. A trial does not need large ones."""
    assert trainer.real
    datasets: list[DatasetStatistics] = [trainer.real]
    if pseudo := trainer.pseudo:
        images = _OriginalSizeImages(pseudo)
        datasets.append(replace(pseudo.labelled, images=images, image_hashes=pseudo.unlabelled.image_hashes))
    trial_width = _TRIAL_SUPERSAMPLING * trainer.training_config.width
    is_resized = is_trial and min(size.width for size in trainer.real.sizes) > trial_width
    return CompositeImages(datasets, class_indices, count, trainer.seed, trial_width if is_resized else None)


def iter_composite_samples(images: CompositeImages, count: int, image_format: ImageFormat) -> Iterator[Sample]:
    def encode_composite(index: int) -> Sample:
        composite = images.create_composite(index)
        return _encode_real_sample(
            composite.image_HW3,
            composite.mask_HW,
            images.labels,
            composite.background_name,
            composite.background_hash,
            composite.source_hashes,
            "composite",
            image_format,
        )

    return map_with_prefetch(encode_composite, range(count), prefetch_count=8)


def iter_pseudo_labelled_samples(pseudo: PseudoLabelledSet, count: int, image_format: ImageFormat) -> Iterator[Sample]:
    """Yield `count` evenly spaced images, because the first ones may all be of one drive."""
    images = _OriginalSizeImages(pseudo)

    def encode_image(index: int) -> Sample:
        name, image_hash = images.get_name(index), pseudo.unlabelled.image_hashes[index]
        image_HW3, mask_HW = images.read_sample(index)
        return _encode_real_sample(image_HW3, mask_HW, images.labels, name, image_hash, [], "teacher", image_format)

    return map_with_prefetch(encode_image, get_evenly_spaced_indices(len(images), count), prefetch_count=8)


def _encode_real_sample(
    image_HW3: np.ndarray,
    mask_HW: np.ndarray,
    labels: LabelSet,
    image_name: str,
    image_hash: str,
    source_hashes: list[str],
    backend: str,
    image_format: ImageFormat,
) -> Sample:
    """Its objects are connected components, so each one is a crowd. The combined batch sets its name and index."""
    layout = find_connected_regions(mask_HW, 1, label_small_components=True)
    return encode_sample(
        "unnamed",
        0,
        image_HW3,
        layout,
        labels,
        {region: {"crowd": True} for region in range(len(layout.classes_R))},
        SourceImage(name=image_name, size=layout.size, object_source_hashes=source_hashes, skipped=[]),
        image_format,
        image_hash=image_hash,
        backend=backend,
    )
