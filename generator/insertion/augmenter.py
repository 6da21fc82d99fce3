"""Augmentation of a dataset's real images with inserted objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from generator.backends.registry import choose_backend
from generator.insertion.inpainting import ObjectInpainter
from generator.insertion.inserter import InsertionStep, ObjectInserter
from generator.insertion.model import PlacementModel
from generator.insertion.placement import PlacementPredictor, PlacementRequest
from generator.objects.bank import ObjectBank
from generator.style.style import Style
from scenemill.batches.manifest import AugmentationPlan
from scenemill.batches.samples import Sample, SourceImage, encode_sample
from scenemill.core.images import ImageFormat
from scenemill.core.perceptual_hash import compute_perceptual_hash
from scenemill.core.seeds import make_rng
from scenemill.datasets import LabelledImages
from scenemill.errors import InputError
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.training.device import DeviceConfig, partition_torch_threads

_MAX_SKIPPED_IMAGES = 30
_ORIGINAL_OBJECT_FIELDS = {"added": False, "crowd": True}
_SEQUENCE_LENGTH = 1 << 20


class Augmenter:
    def __init__(
        self,
        real_images: LabelledImages,
        plan: AugmentationPlan,
        object_bank: ObjectBank | None,
        style: Style | None,
        device_config: DeviceConfig,
    ) -> None:
        """Without `style`, every object is a cutout from `object_bank`."""
        self._real_images = real_images
        self._plan = plan
        self._object_bank = object_bank
        self._requests = [PlacementRequest(name) for name, count in sorted(plan.add.items()) for _ in range(count)]
        self._usable_indices = np.setdiff1d(np.arange(len(real_images)), plan.unusable)
        labels = real_images.labels
        predictor = PlacementPredictor(PlacementModel.load(), labels)
        inpainter = ObjectInpainter(style, labels, device_config) if style else None
        self._inserter = ObjectInserter(predictor, labels, inpainter, object_bank)
        self._has_inpainter = inpainter is not None

    def generate_samples(
        self, batch_id: str, indices: range, backend: str, seed: int, image_format: ImageFormat = "png"
    ) -> Iterator[Sample]:
        image_order = make_rng("photos", seed).permutation(self._usable_indices)
        sequence_start = int(make_rng("bank entries", seed).integers(_SEQUENCE_LENGTH))

        def generate_sample(index: int) -> Sample:
            sample_backend = choose_backend(backend, seed, index)
            image_index = int(image_order[index % len(image_order)])
            skipped_names: list[str] = []
            while len(skipped_names) < _MAX_SKIPPED_IMAGES:
                rng = make_rng("augment", seed, index, len(skipped_names))
                image_HW3, mask_HW = self._real_images.read_sample(image_index)
                if steps := self._inserter.insert_objects(
                    image_HW3,
                    mask_HW,
                    self._requests,
                    sample_backend,
                    rng,
                    sequence_start + index,
                    len(skipped_names),
                ):
                    image_hash = compute_perceptual_hash(image_HW3)
                    return self._encode_sample(
                        batch_id, index, image_index, image_hash, steps, skipped_names, image_format
                    )
                skipped_names.append(self._real_images.get_name(image_index))
                image_index = int(rng.choice(image_order))
            additions = ", ".join(f"{name}={count}" for name, count in self._plan.add.items())
            remedy = (
                "use images that show more road"
                if self._has_inpainter
                else "give a --style to generate objects where no cutout fits"
            )
            raise InputError(
                f"{self._real_images.title}: {len(set(skipped_names))} consecutive images, such as {skipped_names[0]}, "
                f"had no plausible location for {additions}; add fewer objects, or {remedy}"
            )

        with partition_torch_threads(THREAD_COUNT):
            yield from map_with_prefetch(generate_sample, indices, prefetch_count=THREAD_COUNT + 2)

    def _encode_sample(
        self,
        batch_id: str,
        index: int,
        image_index: int,
        image_hash: str,
        steps: list[InsertionStep],
        skipped_names: list[str],
        image_format: ImageFormat,
    ) -> Sample:
        bank_entries = self._object_bank.entries if self._object_bank else []
        entries = [bank_entries[step.entry_index] for step in steps if step.entry_index is not None]
        source = SourceImage(
            name=self._real_images.get_name(image_index),
            size=steps[-1].layout.size,
            object_source_hashes=sorted({entry.image_hash for entry in entries}),
            skipped=skipped_names,
        )
        object_fields: dict[int, dict[str, Any]] = dict.fromkeys(range(steps[0].regions.start), _ORIGINAL_OBJECT_FIELDS)
        for request, step in zip(self._requests, steps, strict=True):
            fields = {
                "added": True,
                "backend": "neural" if step.entry_index is None else "exemplars",
                "cutout": step.entry_index,
                "source_class": None if request.class_name == "rider" else request.class_name,
            }
            object_fields |= dict.fromkeys(step.regions, fields)
        return encode_sample(
            batch_id,
            index,
            steps[-1].image_HW3,
            steps[-1].layout,
            self._real_images.labels,
            object_fields,
            source,
            image_format,
            image_hash=image_hash,
            backend="exemplars" if entries else "neural",
            retry_index=len(skipped_names),
        )
