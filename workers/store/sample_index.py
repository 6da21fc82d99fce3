"""Indexes for browsing a stored batch without parsing all its records or scanning its tar files.

They are derived data in a hidden subdirectory of the batch, so they are not listed, downloaded or exported.
Generation writes them. For a batch of an earlier release, each is built when it is first read.

Shapes: N samples, C classes.
"""

import io
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, NamedTuple

import cachetools
import numpy as np

from scenemill.batches.manifest import BatchPlan
from scenemill.batches.shards import get_shard_file_names, read_member_spans
from workers.store.batches import get_batch_directory
from workers.store.files import FileStorage

_Arrays = dict[str, np.ndarray]
_CACHE_BYTES = 128 << 20
_RECORD_INDEX_NAME = "records.npz"


class RecordIndex(NamedTuple):
    agreements_N: np.ndarray
    """1 in a batch that was generated without the consistency filter."""
    pixels_NC: np.ndarray
    spans_N2: np.ndarray
    """The byte offset and length of each record in the records file of its shard."""


class RecordIndexBuilder:
    def __init__(self, files: FileStorage, batch_id: str, plan: BatchPlan) -> None:
        self._files = files
        self._batch_id = batch_id
        self._shards = plan.shards
        self._class_names = plan.labels.names
        self.index = RecordIndex(
            np.ones(plan.count, np.float32),
            np.zeros((plan.count, len(self._class_names)), np.int32),
            np.zeros((plan.count, 2), np.int64),
        )

    def iter_lines(self, shard_index: int) -> Iterator[tuple[int, bytes]]:
        """Yield the sample index and the JSON of each record in the shard, and index its span."""
        _, records_name = get_shard_file_names(shard_index)
        records = self._files.read_bytes(f"{get_batch_directory(self._batch_id)}/{records_name}")
        offset = 0
        for sample_index, line in zip(self._shards[shard_index], records.splitlines(keepends=True), strict=True):
            self.index.spans_N2[sample_index] = offset, len(line)
            offset += len(line)
            yield sample_index, line

    def set_counts(self, sample_index: int, agreement: float, pixels: Mapping[str, int]) -> None:
        self.index.agreements_N[sample_index] = agreement
        self.index.pixels_NC[sample_index] = [pixels.get(name, 0) for name in self._class_names]

    def write_index(self) -> None:
        _write_arrays(self._files, self._batch_id, _RECORD_INDEX_NAME, self.index._asdict())


def load_record_index(files: FileStorage, batch_id: str, plan: BatchPlan) -> RecordIndex:
    build_arrays = partial(_index_records, files, batch_id, plan)
    return RecordIndex(**load_or_build_arrays(files, batch_id, _RECORD_INDEX_NAME, build_arrays))


def write_member_spans(files: FileStorage, batch_id: str, shard_index: int, tar_file: IO[bytes]) -> None:
    _write_arrays(files, batch_id, _get_spans_name(shard_index), {"spans_N32": read_member_spans(tar_file)})


def load_member_spans(files: FileStorage, batch_id: str, shard_index: int) -> np.ndarray:
    """Return (N, 3, 2): the byte offset and length of the tar members of each sample in the shard."""

    def scan_tar_headers() -> _Arrays:
        tar_name, _ = get_shard_file_names(shard_index)
        with files.open(f"{get_batch_directory(batch_id)}/{tar_name}") as tar_file:
            return {"spans_N32": read_member_spans(tar_file)}

    return load_or_build_arrays(files, batch_id, _get_spans_name(shard_index), scan_tar_headers)["spans_N32"]


def clear_cache() -> None:
    load_or_build_arrays.cache_clear()


def _index_records(files: FileStorage, batch_id: str, plan: BatchPlan) -> _Arrays:
    builder = RecordIndexBuilder(files, batch_id, plan)
    for shard_index in range(len(plan.shards)):
        for sample_index, line in builder.iter_lines(shard_index):
            record = json.loads(line)  # Validation as a SampleRecord would be several times slower.
            agreement = record["agreement"]["score"] if "agreement" in record else 1
            builder.set_counts(sample_index, agreement, record["pixels"])
    return builder.index._asdict()


def _count_bytes(arrays: _Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


# With `condition`, concurrent requests for one index wait for the first instead of repeating its work.
@cachetools.cached(
    cachetools.LRUCache(_CACHE_BYTES, _count_bytes),
    key=lambda files, batch_id, name, _build_arrays: (files, batch_id, name),
    condition=threading.Condition(),
)
def load_or_build_arrays(files: FileStorage, batch_id: str, name: str, build_arrays: Callable[[], _Arrays]) -> _Arrays:
    try:
        return dict(np.load(io.BytesIO(files.read_bytes(f"{_get_index_directory(batch_id)}/{name}"))))
    except FileNotFoundError:
        arrays = build_arrays()
        _write_arrays(files, batch_id, name, arrays)
        return arrays


def _write_arrays(files: FileStorage, batch_id: str, name: str, arrays: _Arrays) -> None:
    with files.create_temp_directory() as directory:
        np.savez(directory / name, allow_pickle=False, **arrays)
        files.upload(_get_index_directory(batch_id), [directory / name])


def _get_index_directory(batch_id: str) -> str:
    return f"{get_batch_directory(batch_id)}/.index"


def _get_spans_name(shard_index: int) -> str:
    return f"spans-{shard_index:05d}.npz"
