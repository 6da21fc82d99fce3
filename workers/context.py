"""The store, device and label set that a job runs with."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from scenemill.core.label_sets import BUILT_IN_LABEL_SETS, load_label_set
from scenemill.core.labels import LabelSet
from scenemill.runtime.checkpoint_path import CheckpointPath
from workers.registered_sources import get_dataset_labels, resolve_dataset
from workers.store.settings import read_settings
from workers.store.store import Store

if TYPE_CHECKING:
    from scenemill.datasets import Dataset
    from scenemill.training.device import DeviceConfig


class JobContext:
    """Opens the store and imports torch on first use, so that invalid input is rejected without delay."""

    is_queued = False
    """A queued job may reference only stored or registered names, never a path or a host."""

    def __init__(self, device: str = "auto", labels: str | None = None) -> None:
        self._device = device
        self._datasets: list[Dataset] = []
        self.labels = self._load_label_set(labels) if labels else None

    @cached_property
    def store(self) -> Store:
        return Store(read_settings())

    @cached_property
    def device_config(self) -> "DeviceConfig":
        from scenemill.training.device import select_device

        return select_device(self._device)

    @cached_property
    def checkpoint_path(self) -> CheckpointPath:
        return CheckpointPath(self.store.work_directory, self.store.settings.checkpoint_seconds)

    @cached_property
    def shared_checkpoint_path(self) -> CheckpointPath:
        """The root of the checkpoints that later jobs can reuse."""
        return self.checkpoint_path

    def open_dataset(self, spec: str, default_split: str, prefer_labels: bool = False) -> "Dataset":
        from scenemill.datasets import open_dataset

        if resolved := resolve_dataset(self.store, spec, required=self.is_queued):
            dataset = open_dataset(resolved[0], default_split, get_dataset_labels(self.store, spec))
        else:
            dataset = open_dataset(spec, default_split, self.labels, prefer_labels)
        self._datasets.append(dataset)
        return dataset

    def describe_defects(self) -> dict[str, Any]:
        """Returns the `defects` item of a job's result, for the datasets opened so far. Empty if they have none."""
        defects = {
            dataset.title: {"skipped": len(dataset.skipped), "stray_masks": len(dataset.stray_counts)}
            for dataset in sorted(self._datasets, key=lambda dataset: len(dataset.stray_counts))
            if dataset.skipped or dataset.stray_counts
        }
        return {"defects": defects} if defects else {}

    def open_images(self, spec: str, default_split: str) -> "Dataset":
        from scenemill.datasets import open_images

        resolved = resolve_dataset(self.store, spec, required=self.is_queued)
        return open_images(resolved[0] if resolved else spec, default_split)

    def _load_label_set(self, name: str) -> LabelSet:
        if self.is_queued and name.lower() not in BUILT_IN_LABEL_SETS:
            return get_dataset_labels(self.store, name)
        return load_label_set(name)


class ServiceContext(JobContext):
    is_queued = True

    def __init__(self, store: Store, device: str = "auto", labels: str | None = None) -> None:
        self.store = store
        super().__init__(device, labels)
