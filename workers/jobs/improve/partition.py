"""The part of a dataset that remedies are made from, and the held-out part on which they are chosen."""

from functools import cached_property

from scenemill.config.recipe import ImproveConfig
from scenemill.datasets import Dataset, DatasetStatistics, scan_dataset
from scenemill.errors import InputError
from workers.context import JobContext
from workers.jobs.score.unlabelled_images import scan_unlabelled_images

_BLOCK_COUNT = 10
_BLOCKS_PER_HELD_OUT_BLOCK = 5


def list_held_out_indices(image_count: int) -> list[int]:
    """About a fifth, in blocks of consecutive names, so that few held-out frames have a neighbour in training."""
    block_length = max(1, image_count // _BLOCK_COUNT)
    return [index for index in range(image_count) if index // block_length % _BLOCKS_PER_HELD_OUT_BLOCK == 2]


def validate_image_count(title: str, image_count: int) -> None:
    if image_count < _BLOCKS_PER_HELD_OUT_BLOCK:
        raise InputError(
            f"{title}: has {image_count} images, too few to hold some out; label at least {_BLOCKS_PER_HELD_OUT_BLOCK}"
        )


class PartitionContext(JobContext):
    """Hides the held-out images from every style, pipeline and segmenter that opens the job's datasets through it."""

    def __init__(self, parent: JobContext, config: ImproveConfig) -> None:
        self._parent = parent
        self._config = config
        self.is_queued = parent.is_queued
        self.store = parent.store
        self._datasets = parent._datasets
        self.checkpoint_path = parent.checkpoint_path
        self.shared_checkpoint_path = parent.shared_checkpoint_path
        self._device = parent._device
        self._dataset = parent.open_dataset(config.dataset, "train")
        self.labels = self.dataset_labels = self._dataset.labels
        validate_image_count(self._dataset.title, len(self._dataset))
        self._held_out_indices = list_held_out_indices(len(self._dataset))
        self._training_indices = sorted(set(range(len(self._dataset))) - set(self._held_out_indices))

    @cached_property
    def statistics(self) -> DatasetStatistics:
        """Of the whole dataset."""
        statistics = scan_dataset(self._dataset)
        statistics.require_real_images("the training data")
        return statistics

    @cached_property
    def held_out(self) -> DatasetStatistics:
        return self.statistics.select_subset(
            self._held_out_indices, self._dataset.select_subset(self._held_out_indices)
        )

    @cached_property
    def training_images(self) -> Dataset:
        return self._dataset.select_subset(self._training_indices)

    @cached_property
    def training_statistics(self) -> DatasetStatistics:
        return self.statistics.select_subset(self._training_indices, self.training_images)

    @cached_property
    def unlabelled(self) -> DatasetStatistics | None:
        if not self._config.unlabelled:
            return None
        return scan_unlabelled_images(self._parent.open_images(self._config.unlabelled, "train"), self.statistics)

    def open_dataset(self, spec: str, default_split: str, prefer_labels: bool = False) -> Dataset:
        assert spec == self._config.dataset, f"only the training data may be opened, not {spec}"
        return self.training_images

    def open_images(self, spec: str, default_split: str) -> Dataset:
        assert self.unlabelled and spec == self._config.unlabelled, (
            f"only the unlabelled data may be opened, not {spec}"
        )
        assert isinstance(self.unlabelled.images, Dataset)
        return self.unlabelled.images
