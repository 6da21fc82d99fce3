"""Checking a dataset, and splitting one into `train` and `val`."""

from collections import Counter
from pathlib import Path

import pydantic

from scenemill.batches.exports import open_batch
from scenemill.core.schema import compute_digest
from scenemill.datasets import Dataset, LabelledImages, scan_dataset
from scenemill.datasets.declarations import LABELS_FILE
from scenemill.datasets.splitting import split_dataset
from scenemill.datasets.videos import VIDEO_EXTENSIONS
from scenemill.runtime.outputs import OutputDirectory
from workers.context import JobContext
from workers.services.views import ServiceResult


class DatasetClassStatistics(ServiceResult):
    fraction: float = pydantic.Field(alias="share")
    image_count: int = pydantic.Field(alias="photos")


class DatasetCheckResult(ServiceResult):
    dataset: str
    labels: str
    image_count: int = pydantic.Field(alias="photos")
    generated_count: int = pydantic.Field(alias="generated")
    drives: dict[str, int]
    """The number of images of each drive."""
    classes: dict[str, DatasetClassStatistics]
    skipped: dict[str, str]
    """The reason why each unusable file is left out."""
    stray_pixels: dict[str, int]
    """For each mask that has unknown values or colours, the number of pixels that are therefore unlabelled."""


class DatasetSplitSummary(ServiceResult):
    image_count: int = pydantic.Field(alias="photos")
    drives: list[str]
    absent: list[str]
    """The classes that have no pixels in this split."""


class DatasetSplitResult(ServiceResult):
    output_directory: str = pydantic.Field(alias="out")
    train: DatasetSplitSummary
    val: DatasetSplitSummary


def check_dataset(spec: str, labels: str | None = None, unlabelled: bool = False) -> DatasetCheckResult:
    context = JobContext(labels=labels)
    path = Path(spec).expanduser()
    if unlabelled or path.suffix.lower() in VIDEO_EXTENSIONS:
        return summarize_dataset(context.open_images(spec, "train"))
    if any(path.glob("shard-*.tar")):
        return summarize_dataset(open_batch(path).images)
    return summarize_dataset(context.open_dataset(spec, "train", prefer_labels=True))


def summarize_dataset(dataset: LabelledImages) -> DatasetCheckResult:
    files = dataset if isinstance(dataset, Dataset) else None
    is_labelled = not files or any(pair.mask for pair in files.pairs)
    statistics = scan_dataset(dataset, require_labels=is_labelled)
    fractions = statistics.compute_class_frequencies(dataset.labels).tolist() if is_labelled else []
    image_counts = (statistics.pixels_NC > 0).sum(axis=0).tolist()
    return DatasetCheckResult(
        dataset=dataset.title,
        labels=dataset.labels.name,
        image_count=len(dataset),
        generated_count=len(statistics.generated_indices),
        drives=Counter(files.list_drives() if files else [dataset.title] * len(dataset)),
        classes={
            name: DatasetClassStatistics(fraction=fraction, image_count=image_count)
            for name, fraction, image_count in zip(dataset.labels.names, fractions, image_counts, strict=is_labelled)
        },
        skipped=_index_by_relative_path(files, files.skipped) if files else {},
        stray_pixels=_index_by_relative_path(
            files, {path: counts.total() for path, counts in files.stray_counts.items()}
        )
        if files
        else {},
    )


def _index_by_relative_path[T](dataset: Dataset, values: dict[Path, T]) -> dict[str, T]:
    return {path.relative_to(dataset.root).as_posix(): values[path] for path in sorted(values)}


def create_dataset_split(
    spec: str, val_fraction: float, seed: int, output_directory: Path, labels: str | None = None
) -> DatasetSplitResult:
    dataset = JobContext(labels=labels).open_dataset(spec, "train", prefer_labels=True)
    output = OutputDirectory(output_directory, compute_digest("split", spec, val_fraction, seed))
    with output.acquire_lock(), output.stage_files(last=LABELS_FILE) as staging_directory:
        splits = split_dataset(dataset, val_fraction, seed, staging_directory)
    return DatasetSplitResult(output_directory=str(output.path), **splits)
