"""Browsing the images and masks of a registered dataset."""

import threading
from typing import Any

import cachetools
import numpy as np

from scenemill.core.images import encode_png
from scenemill.core.schema import suggest_choice
from scenemill.datasets import Dataset
from scenemill.errors import NotFound
from workers.context import ServiceContext
from workers.store.models import DatasetRow
from workers.store.store import Store

_LISTING_TTL_S = 300


class DatasetGallery:
    """One split of a dataset; by default, the first. Raises NotFound if the team has no such dataset or split."""

    def __init__(self, store: Store, name: str, split: str | None) -> None:
        self._store = store
        row = store.get_by_name(DatasetRow, name, "scenemill datasets add")
        self.name = name
        self.format: str = row.description["format"]
        self.has_labels = bool(row.description["labels"])
        self.image_counts: dict[str, int] = row.description["splits"]
        """By split."""
        self.split = split or next(iter(self.image_counts))
        if self.split not in self.image_counts:
            remedy = suggest_choice(self.split, list(self.image_counts))
            raise NotFound(f"dataset {name} has no split {self.split!r}; {remedy}")
        self._dataset = _open_split(store, row, self.split)
        self.labels = self._dataset.labels
        self.is_uploaded = "checks" in row.description
        self.class_statistics: dict[str, Any] = row.description.get("checks", {}).get(self.split, {}).get("classes", {})
        """As `datasets check` reports them. Only an uploaded dataset has them."""
        self.image_count = len(self._dataset)

    def get_image_name(self, index: int) -> str:
        return self._dataset.get_name(self._validate_index(index))

    def read_encoded_image(self, index: int) -> bytes:
        return encode_png(self.read_image(index))

    def read_image(self, index: int) -> np.ndarray:
        return self._dataset.read_sample(self._validate_index(index))[0]

    def read_mask(self, index: int) -> np.ndarray:
        return self._dataset.read_sample(self._validate_index(index))[1]

    def count_class_pixels(self, index: int) -> dict[str, int]:
        return self.labels.name_counts(np.bincount(self.read_mask(index).ravel()))

    def _validate_index(self, index: int) -> int:
        if index >= self.image_count:
            raise NotFound(f"{self.name}@{self.split} has {self.image_count} images, numbered from 0")
        return index


# Opening lists every file, which would otherwise be repeated for each thumbnail.
@cachetools.cached(
    cachetools.TTLCache(8, _LISTING_TTL_S),
    key=lambda store, row, split: (store.files, row.id, row.created_at, split),
    condition=threading.Condition(),
)
def _open_split(store: Store, row: DatasetRow, split: str) -> Dataset:
    context = ServiceContext(store)
    open_dataset = context.open_dataset if row.description["labels"] else context.open_images
    return open_dataset(f"{row.name}@{split}", split)
