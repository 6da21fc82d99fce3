"""Building a style from validated images: pseudo-labels, the generator, the consistency filter and the card."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from downstream.image_metrics import compute_image_kid
from generator.serialization import Tensors
from generator.style.card import ARCHITECTURE, FLAT_COLOR_ARCHITECTURE, StyleCard, StyleProvenance
from generator.style.style import Style
from generator.style.training import CHECKPOINT_FILENAME, StyleTrainer, StyleTrainingResult
from scenemill.config.training import GeneratorTrainingConfig, StyleTrainingConfig
from scenemill.core.graph import SceneGraph
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.datasets import DatasetStatistics
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.training.device import DeviceConfig
from workers.jobs.style.filter_training import train_consistency_filter
from workers.jobs.style.training_images import StyleTrainingImages

_FILTER_CHECKPOINT_FILENAME = f"checker-{CHECKPOINT_FILENAME}"
_MIN_PSEUDO_LABEL_FREQUENCY = 0.0003


@dataclass
class StyleTrainingPipeline:
    config: StyleTrainingConfig
    generator_config: GeneratorTrainingConfig
    images: StyleTrainingImages
    pseudo_labelled: DatasetStatistics | None
    graphs: list[SceneGraph]
    initial_style: Style | None
    labels: LabelSet
    device_config: DeviceConfig
    work_directory: CheckpointPath

    def train_style(self) -> Style:
        trainer = StyleTrainer(self.config, self.labels, self.device_config, self.work_directory)
        if self.config.method == "paper" and self.images.unlabelled:
            result = trainer.train_unpaired(self.images.unlabelled, self._decode_layouts())
            filter_weights = Tensors()
        else:
            result, filter_weights = self._train_paired(trainer)
        image_hashes = [image_hash for dataset in self.images.datasets for image_hash in dataset.image_hashes]
        indirect_hashes = {graph.image_hash for graph in self.graphs if graph.image_hash}
        if self.initial_style:
            indirect_hashes.update(self.initial_style.image_hashes)
        image_hashes += sorted(indirect_hashes - set(image_hashes))
        card = self._build_card(result)
        return Style(
            card,
            result.generator_weights,
            result.color_statistics,
            image_hashes,
            filter_weights,
            result.exemplars,
            result.appearance_bank,
        )

    def remove_checkpoints(self) -> None:
        """Call this only after the style is stored."""
        for filename in (CHECKPOINT_FILENAME, _FILTER_CHECKPOINT_FILENAME):
            (self.work_directory / filename).remove()

    @cached_property
    def _condition_fractions(self) -> dict[str, float]:
        counts = Counter(filter(None, self.images.conditions))
        return {name: counts[name] / counts.total() for name in sorted(counts)}

    def _decode_layouts(self) -> list[Layout]:
        return [graph.to_layout(self.labels.get_class_index) for graph in self.graphs]

    def _train_paired(self, trainer: StyleTrainer) -> tuple[StyleTrainingResult, Tensors]:
        """Also returns the weights of the consistency filter."""
        seed = self.config.seed
        datasets = [dataset for dataset in (self.images.labelled, self.pseudo_labelled) if dataset]
        condition_names = list(self._condition_fractions)
        condition_indices = [condition_names.index(name) if name else -1 for name in self.images.conditions]
        result = trainer.train_paired(
            datasets,
            np.array(condition_indices, np.int16),
            self.generator_config,
            self.initial_style,
            self._decode_layouts() if self.generator_config.simulated_batch_size else [],
            partial(compute_image_kid, device_config=self.device_config),
        )
        if result.exemplars:  # The filter is trained on them when it is first needed.
            return result, Tensors()
        filter_weights = train_consistency_filter(
            [dataset.images for dataset in datasets],
            self.labels,
            result.training_state.step,
            seed,
            self.device_config,
            self.work_directory / _FILTER_CHECKPOINT_FILENAME,
        )
        return result, filter_weights

    def _compute_class_frequencies(self, pixels_C: np.ndarray) -> dict[str, float]:
        if self.pseudo_labelled:
            # The teacher predicts a few pixels of every class, even of classes that the images do not contain.
            labelled = self.images.labelled
            is_labelled_C = labelled.count_pixels(self.labels).any(axis=0) if labelled else False
            pixels_C = pixels_C * (is_labelled_C | (pixels_C >= _MIN_PSEUDO_LABEL_FREQUENCY * pixels_C.sum()))
        return dict(zip(self.labels.names, (pixels_C / pixels_C.sum()).tolist(), strict=True))

    def _build_card(self, result: StyleTrainingResult) -> StyleCard:
        images = self.images
        initial_style = self.initial_style
        provenance = StyleProvenance(
            dataset=" and ".join(dataset.images.title for dataset in images.datasets),
            dataset_digest="+".join(dataset.digest for dataset in images.datasets),
            image_count=len(images.conditions),
            seed=self.config.seed,
            steps=result.training_state.step,
            minutes=round(result.training_state.seconds / 60, 1),
            device=str(self.device_config),
            method=self.config.method,
            started_from=initial_style.digest if initial_style else None,
            pseudo_labelled=len(self.pseudo_labelled.images) if self.pseudo_labelled else 0,
            held_out=images.held_out_count,
            kid_by_step=result.kid_by_step,
        )
        licences = [*images.licences, *(initial_style.card.licence.split("; ") if initial_style else ())]
        aspect_ratios = [size.width / size.height for dataset in images.datasets for size in dataset.sizes]
        return StyleCard(
            name=self.config.name,
            architecture=ARCHITECTURE if result.appearance_bank else FLAT_COLOR_ARCHITECTURE,
            width=self.config.width,
            aspect_ratio=round(float(np.median(aspect_ratios)), 4),
            labels=self.labels,
            class_frequencies=self._compute_class_frequencies(result.pixels_C),
            conditions=self._condition_fractions or None,
            exemplars=len(result.exemplars) if result.exemplars else None,
            camera=result.camera,
            roads=self.config.roads,
            ego_vehicle_fraction=result.ego_vehicle_fraction,
            generator=result.generator_config,
            licence="; ".join(dict.fromkeys(licences)),
            provenance=provenance,
        )
