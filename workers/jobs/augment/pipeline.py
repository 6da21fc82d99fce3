"""The pipeline of a recipe with an `augment` section.

Shapes: N real images, C classes, A classes to insert.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from generator.backends.registry import validate_insertion_backend
from generator.insertion.model import PlacementModel
from generator.insertion.scene_encoding import can_generate_class, get_surface_lookup
from generator.objects.bank import ObjectBank
from generator.style.style import Style
from scenemill.batches.manifest import AugmentationPlan, BatchPlan, GeneratorOptions, StyleOrigin
from scenemill.batches.samples import Sample
from scenemill.config.recipe import AugmentConfig
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.datasets import Dataset, DatasetStatistics, scan_dataset
from scenemill.errors import InputError, JobError
from scenemill.runtime.progress import logger
from workers.jobs.augment.additions import resolve_insertable_class
from workers.jobs.batch.generation import store_plan
from workers.jobs.batch.pipeline import BatchPipeline
from workers.jobs.object_banks import load_object_bank, load_style_bank
from workers.model_cache import get_cached_model
from workers.model_registry import STYLES
from workers.store.models import SelectionRow
from workers.store.selections import add_selection

_MIN_SURFACE_FRACTION = 0.005
"""The fraction of an image that must be ground on which an inserted object can stand."""


class AugmentPipeline(BatchPipeline):
    @property
    def augment_config(self) -> AugmentConfig:
        assert self.recipe.augment
        return self.recipe.augment

    @property
    def backend(self) -> str:
        return self.recipe.generate.backend or "exemplars"

    @property
    def uses_style(self) -> bool:
        """A style adds its licence to the batch, so it is used only on request or if the dataset has that licence."""
        is_requested = self.backend != "exemplars" or "style" in self.recipe.generate.explicit_keys
        return is_requested or self.style.card.licence == self.dataset.licence

    @cached_property
    def dataset(self) -> Dataset:
        return self.context.open_dataset(self.augment_config.dataset, "train")

    @property
    def labels(self) -> LabelSet:
        """The dataset's label set, so that no label of a real image changes."""
        return self.dataset.labels

    @cached_property
    def insertion_counts(self) -> dict[str, int]:
        raw_counts = self.augment_config.add
        counts = {
            resolve_insertable_class(raw_name, self.labels, self.dataset.title): count
            for raw_name, count in raw_counts.items()
        }
        if len(counts) < len(raw_counts):
            raise InputError(f"add: {', '.join(raw_counts)} name one class twice; keep one")
        return counts

    @cached_property
    def focus_classes(self) -> set[str]:
        return set(self.insertion_counts)

    def validate_recipe(self) -> None:
        validate_insertion_backend(self.backend)
        title = self.dataset.title
        training_hashes = {f"the augmented images {title}": self._statistics.image_hashes}
        if len(self._unusable_indices) == len(self.dataset):
            raise InputError(f"{title}: no image shows ground for {', '.join(self.insertion_counts)}; check --labels")
        if self.uses_style:
            training_hashes[f"style {self.style.card.name}"] = self.style.image_hashes
        if self.scorer:
            self.scorer.validate_inputs(training_hashes)
        self._validate_object_sources()

    def create_selection(self, collections: list[str]) -> SelectionRow:
        """The selection has no graphs. Its summary passes the dataset scan to the worker that plans the batch."""
        augmentation = self._plan_augmentation()
        summary = {
            "collections": [],
            "augmentation": augmentation.model_dump(mode="json"),
            "size": str(self._statistics.sizes[0]),
        }
        usable_count = augmentation.image_count - len(augmentation.unusable)
        return add_selection(self.context.store, None, [], usable_count, summary)

    def plan_batch(self, selection: SelectionRow) -> BatchPlan:
        augmentation = AugmentationPlan.model_validate(selection.summary["augmentation"])
        if augmentation.unusable:
            message = "%d of %d images show no ground for the additions, and are skipped"
            logger.info(message, len(augmentation.unusable), augmentation.image_count)
        return store_plan(
            self.context,
            self.recipe,
            selection,
            self.style,
            None,
            style_origin=None if self.uses_style else StyleOrigin.from_licence(augmentation.licence),
            labels=self.labels,
            generator_options=GeneratorOptions(
                backend=self.backend, image_format=self.recipe.generate.lossy_image_format
            ),
            augmentation=augmentation,
            selection=augmentation.digest,
            count=self.augment_config.count or selection.count,
            size=selection.summary["size"],
        )

    def generate_samples(self, plan: BatchPlan, selection: SelectionRow, indices: range) -> Iterator[Sample]:
        from generator.insertion.augmenter import Augmenter

        context = self.context
        augmentation = plan.augmentation
        assert augmentation and plan.generator_options
        if self._compute_names_digest() != augmentation.names_digest:
            raise JobError(f"{self.dataset.title}: its files have changed since the job began; submit the recipe again")

        def load_augmenter() -> Augmenter:
            style = STYLES.load_stored(context.store, plan.style.digest) if plan.style.digest else None
            object_bank = self._load_object_bank(augmentation.digest, style)
            return Augmenter(self.dataset, augmentation, object_bank, style, context.device_config)

        cache_key = (
            compute_digest(augmentation),
            self.backend,
            self.dataset.root,
            plan.style.digest,
            context.device_config,
        )
        augmenter = get_cached_model(cache_key, load_augmenter)
        return augmenter.generate_samples(
            plan.batch_id, indices, plan.generator_options.backend, plan.seed, plan.image_format
        )

    @cached_property
    def _statistics(self) -> DatasetStatistics:
        _ = self.insertion_counts  # Rejects an invalid class before the images are read.
        statistics = scan_dataset(self.dataset)
        statistics.require_real_images("the images to augment")
        for pair, size in zip(self.dataset.pairs, statistics.sizes, strict=True):
            size.validate_limits(pair.image)
        return statistics

    @cached_property
    def _unusable_indices(self) -> list[int]:
        statistics = self._statistics
        fractions_NC = statistics.pixels_NC / np.prod(statistics.sizes, axis=1)[:, None]
        is_surface_CA = np.column_stack(
            [get_surface_lookup(name, self.labels)[: len(self.labels)] for name in self.insertion_counts]
        )
        return np.flatnonzero((fractions_NC @ is_surface_CA < _MIN_SURFACE_FRACTION).any(axis=1)).tolist()

    @cached_property
    def _object_bank(self) -> ObjectBank | None:
        return self._load_object_bank(self._statistics.digest, self.style if self.uses_style else None)

    def _load_object_bank(self, dataset_digest: str, style: Style | None) -> ObjectBank | None:
        """A style's exemplars replace the dataset as the source of cutouts if they have its labels."""
        if self.backend == "neural":
            return None
        if style and style.get_exemplars(self.labels):
            return load_style_bank(self.context, style, self.insertion_counts)
        return load_object_bank(
            self.context, self.dataset, dataset_digest, self.insertion_counts, lambda: self._statistics
        )

    def _validate_object_sources(self) -> None:
        card = self.style.card
        can_generate = {name: can_generate_class(card, name, self.labels) for name in self.insertion_counts}
        for name in self.insertion_counts:
            if not can_generate[name] and self.backend in ("neural", "mixed"):
                raise InputError(
                    f"painter {self.backend}: style {card.name} cannot generate a {name} alone; use `exemplars`"
                )
        for name in self.insertion_counts:
            if (can_generate[name] and self.uses_style) or (
                self._object_bank and self._object_bank.count_entries(name)
            ):
                continue
            remedy = (
                f"give --style {card.name} to generate them, which adds its licence ({card.licence})"
                if can_generate[name]
                else f"style {card.name} cannot generate one alone, so use a style that was trained on that class"
            )
            raise InputError(f"add: {self.dataset.title} shows no whole, unoccluded {name} to cut out; {remedy}")

    def _plan_augmentation(self) -> AugmentationPlan:
        statistics, bank = self._statistics, self._object_bank
        is_own_bank = not (self.uses_style and self.style.get_exemplars(self.labels))
        return AugmentationPlan(
            dataset=self.dataset.title,
            digest=statistics.digest,
            names_digest=self._compute_names_digest(),
            licence=self.dataset.licence,
            image_count=len(self.dataset),
            width=max(size.width for size in statistics.sizes),
            add=self.insertion_counts,
            placement_model=PlacementModel.load().digest,
            unusable=self._unusable_indices,
            object_source_indices=np.unique(bank.image_indices_O).tolist() if bank and is_own_bank else [],
            cutout_counts={name: bank.count_entries(name) for name in self.insertion_counts} if bank else None,
        )

    def _compute_names_digest(self) -> str:
        return compute_digest([pair.name for pair in self.dataset.pairs])
