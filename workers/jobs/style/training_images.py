"""The real images that a style is trained on: validated, without the holdout, and with their conditions."""

from dataclasses import dataclass

from scenemill.config.training import StyleTrainingConfig
from scenemill.core.perceptual_hash import NEAR_DUPLICATE_DISTANCE, find_duplicates
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.datasets import Dataset, DatasetStatistics, scan_dataset
from scenemill.datasets.image_conditions import read_image_conditions
from scenemill.errors import InputError
from scenemill.runtime.progress import logger
from workers.context import JobContext

MAX_UNLABELLED_IMAGES = 2000
_MAX_CONDITIONS = 100


@dataclass(frozen=True)
class StyleTrainingImages:
    labelled: DatasetStatistics | None
    unlabelled: DatasetStatistics | None
    conditions: list[str | None]
    """One per image: first for the labelled images, then for the unlabelled ones."""
    held_out_count: int
    holdouts: list[DatasetStatistics]
    licences: list[str]

    @property
    def datasets(self) -> list[DatasetStatistics]:
        return [dataset for dataset in (self.labelled, self.unlabelled) if dataset]


def collect_training_images(context: JobContext, config: StyleTrainingConfig) -> StyleTrainingImages:
    labelled = context.open_dataset(config.labelled, "train") if config.labelled else None
    unlabelled = context.open_images(config.unlabelled, "train") if config.unlabelled else None
    holdout_datasets = [context.open_images(spec, "val") for spec in config.holdout]
    if labelled:
        labelled.labels.make_conversion_table(context.labels or labelled.labels)  # Raises if they are incompatible.
    if unlabelled and len(unlabelled) > MAX_UNLABELLED_IMAGES:
        logger.info("Using %d of the %d unlabelled images, evenly spaced", MAX_UNLABELLED_IMAGES, len(unlabelled))
        unlabelled = unlabelled.select_subset(get_evenly_spaced_indices(len(unlabelled), MAX_UNLABELLED_IMAGES))
    datasets = [dataset for dataset in (labelled, unlabelled) if dataset]
    conditions_by_dataset = _read_conditions(datasets, config.conditions)
    holdouts = [scan_dataset(holdout, require_labels=False) for holdout in holdout_datasets]

    labelled_subset: DatasetStatistics | None = None
    unlabelled_subset: DatasetStatistics | None = None
    conditions: list[str | None] = []
    held_out_count = 0
    for dataset, dataset_conditions in zip(datasets, conditions_by_dataset, strict=True):
        statistics = scan_dataset(dataset, require_labels=dataset is labelled)
        statistics.require_real_images("a style's training images")
        held_out_indices = {index for holdout in holdouts for index in _find_held_out_images(statistics, holdout)}
        if len(held_out_indices) == len(dataset):
            raise InputError(f"{dataset.title}: every image is in `holdout` or nearly so; hold out another drive")
        held_out_count += len(held_out_indices)
        excluded_indices = set(held_out_indices)
        if labelled_subset:  # A directory of unlabelled images often contains the labelled ones too.
            excluded_indices.update(find_duplicates(statistics.image_hashes, labelled_subset.image_hashes))
        indices = [index for index in range(len(dataset)) if index not in excluded_indices]
        conditions += [dataset_conditions[index] for index in indices]
        subset = statistics.select_subset(indices, dataset.select_subset(indices)) if indices else None
        if dataset is labelled:
            labelled_subset = subset
        else:
            unlabelled_subset = subset
    if holdouts:
        logger.info("Excluded %d images that are in the holdout or are near-duplicates of one", held_out_count)
    licences = [dataset.licence for dataset in datasets]
    return StyleTrainingImages(labelled_subset, unlabelled_subset, conditions, held_out_count, holdouts, licences)


def _find_held_out_images(statistics: DatasetStatistics, holdout: DatasetStatistics) -> set[int]:
    """Return the indices of the near-duplicates of `holdout`, and of every image for which a score would refuse it."""
    copies = holdout.match_hashes(statistics.image_hashes) | holdout.match_images(statistics)
    near_duplicates = find_duplicates(statistics.image_hashes, holdout.image_hashes, NEAR_DUPLICATE_DISTANCE)
    return {index for _, index in copies}.union(near_duplicates)


def _read_conditions(datasets: list[Dataset], source: str | None) -> list[list[str | None]]:
    if not source:
        return [[None] * len(dataset) for dataset in datasets]
    conditions_by_dataset = [read_image_conditions(dataset, source) for dataset in datasets]
    names = {name for conditions in conditions_by_dataset for name in conditions if name}
    if not names:
        raise InputError(
            f"conditions: {source} gives none to any image, such as {datasets[0].get_name(0)!r}; "
            "check its file or directory names; BDD100K attributes are read from labels/det_20 or 100k/SPLIT"
        )
    if len(names) > _MAX_CONDITIONS:
        raise InputError(f"conditions: {source} has {len(names)}, more than the limit of {_MAX_CONDITIONS}; merge some")
    if missing_count := sum(conditions.count(None) for conditions in conditions_by_dataset):
        logger.warning(
            "%d images have no condition; they train the generator, but no sample uses their colours", missing_count
        )
    return conditions_by_dataset
