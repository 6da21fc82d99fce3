"""Browsing a batch's samples. Every read fetches only the bytes that it needs, because storage may be remote.

Shapes: N samples, M samples that match a query.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from scenemill.batches.manifest import Manifest
from scenemill.batches.samples import SampleRecord
from scenemill.batches.shards import get_shard_file_names
from scenemill.core.images import decode_image
from scenemill.core.schema import suggest_choice
from scenemill.errors import InputError, NotFound
from scenemill.runtime.parallel import map_with_prefetch
from workers.jobs.sample.summaries import apply_delivered_fractions
from workers.store.batches import find_batch, get_batch_directory
from workers.store.models import SelectionRow
from workers.store.sample_index import RecordIndex, load_member_spans, load_record_index
from workers.store.store import Store

SampleOrder = Literal["class", "agreement", "index"]

_CONCURRENT_READ_COUNT = 8


@dataclass(frozen=True)
class ClassFrequency:
    name: str
    fraction: float
    target: float | None
    """The fraction that the batch's selection requested."""


class BatchGallery:
    """Raises NotFound if the team has no such batch."""

    def __init__(self, store: Store, batch_id: str) -> None:
        self._store = store
        self._batch = find_batch(store, batch_id)
        self.name = self._batch.recipe_name
        self.manifest = Manifest.model_validate(self._batch.manifest)
        self.labels = self.manifest.labels

    def list_orders(self, class_name: str) -> list[SampleOrder]:
        """The orders that apply with this class filter, which may be empty. The first is the default."""
        applies: dict[SampleOrder, object] = {
            "class": class_name,
            "agreement": self.manifest.consistency,
            "index": True,
        }
        return [order for order, is_applicable in applies.items() if is_applicable]

    def find_samples(self, class_name: str, order: SampleOrder) -> np.ndarray:
        """Return the (M,) indices of the samples that show `class_name`, or of all samples if it is empty.

        The order "class" is by descending fraction of that class, and "agreement" by ascending label agreement.
        """
        class_names = self.labels.names
        if class_name and class_name not in class_names:
            remedy = suggest_choice(class_name, class_names)
            raise InputError(f"batch {self._batch.digest} has no class {class_name!r}; {remedy}")
        index = self._load_record_index()
        fractions_N = np.ones(self.manifest.count)
        if class_name:
            fractions_N = index.pixels_NC[:, class_names.index(class_name)] / index.pixels_NC.sum(axis=1).clip(1)
        keys_N = {"class": -fractions_N, "agreement": index.agreements_N, "index": np.zeros_like(fractions_N)}[order]
        indices_N = np.argsort(keys_N, kind="stable")
        return indices_N[fractions_N[indices_N] > 0]

    def list_class_frequencies(self) -> list[ClassFrequency]:
        """The batch's classes, then any others that its selection had a target for."""
        selection = self._store.get(SelectionRow, self._batch.selection_id)
        summaries = apply_delivered_fractions(selection.summary, self.manifest).get("classes", {})
        fractions = {name: self.manifest.classes[name].fraction for name in self.labels.names}
        fractions |= {name: summary["achieved"] for name, summary in summaries.items() if name not in fractions}
        return [
            ClassFrequency(name, fraction, summaries.get(name, {}).get("asked")) for name, fraction in fractions.items()
        ]

    def read_records(self, indices: list[int]) -> list[SampleRecord]:
        return list(map_with_prefetch(self.read_record, indices, len(indices), _CONCURRENT_READ_COUNT))

    def read_record(self, index: int) -> SampleRecord:
        shard_index, _ = self._locate_sample(index)
        _, records_name = get_shard_file_names(shard_index)
        line = self._read_span(records_name, self._load_record_index().spans_N2[index])
        return SampleRecord.model_validate_json(line)

    def read_encoded_image(self, index: int) -> bytes:
        return self._read_member(index, 0)

    def read_image(self, index: int) -> np.ndarray:
        return decode_image(self.read_encoded_image(index))

    def read_mask(self, index: int) -> np.ndarray:
        return decode_image(self._read_member(index, 1))

    def _read_member(self, index: int, member_index: int) -> bytes:
        shard_index, index_in_shard = self._locate_sample(index)
        tar_name, _ = get_shard_file_names(shard_index)
        spans_N32 = load_member_spans(self._store.files, self._batch.digest, shard_index)
        return self._read_span(tar_name, spans_N32[index_in_shard, member_index])

    def _read_span(self, file_name: str, span_2: np.ndarray) -> bytes:
        offset, length = span_2.tolist()
        path = f"{get_batch_directory(self._batch.digest)}/{file_name}"
        return self._store.files.read_bytes(path, offset, offset + length)

    def _locate_sample(self, index: int) -> tuple[int, int]:
        if index >= self.manifest.count:
            raise NotFound(f"batch {self._batch.digest} has {self.manifest.count} samples, numbered from 0")
        return divmod(index, self.manifest.shard_samples)

    def _load_record_index(self) -> RecordIndex:
        return load_record_index(self._store.files, self._batch.digest, self.manifest)
