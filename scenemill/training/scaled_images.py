"""Labelled images at training size, decoded once and cached on disk so that memory use stays constant."""

import os
import tempfile
import threading
import weakref

import numpy as np

from scenemill.core.images import resize_image, resize_mask
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size
from scenemill.datasets import LabelledImages


def resize_to_width(image_HW3: np.ndarray, mask_HW: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    size = Size.from_array(image_HW3).scale_to_width(width)
    return resize_image(image_HW3, size), resize_mask(mask_HW, size)


class ScaledImages:
    """Concatenates `datasets` into one sequence of (image, mask), resized to `width` and converted to `labels`."""

    def __init__(self, datasets: list[LabelledImages], width: int, labels: LabelSet) -> None:
        self._width = width
        self._datasets = datasets
        self._conversion_tables = [dataset.labels.make_conversion_table(labels) for dataset in datasets]
        self._start_indices = np.cumsum([0, *map(len, datasets)])
        self._cache_file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._cache_file.close)
        self._offsets_and_heights: dict[int, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return int(self._start_indices[-1])

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index not in self._offsets_and_heights:
            self._cache_sample(index)
        offset, height = self._offsets_and_heights[index]
        pixel_count = height * self._width
        with self._lock:
            self._cache_file.seek(offset)
            data = np.frombuffer(self._cache_file.read(4 * pixel_count), np.uint8)
        return data[: 3 * pixel_count].reshape(height, -1, 3), data[3 * pixel_count :].reshape(height, -1)

    def _cache_sample(self, index: int) -> None:
        dataset_index = int(np.searchsorted(self._start_indices, index, side="right")) - 1
        image, mask = self._datasets[dataset_index].read_sample(index - self._start_indices[dataset_index])
        image, mask = resize_to_width(image, mask, self._width)
        data = image.tobytes() + self._conversion_tables[dataset_index][mask].tobytes()
        with self._lock:
            offset = self._cache_file.seek(0, os.SEEK_END)
            self._cache_file.write(data)
            self._offsets_and_heights[index] = offset, len(image)
