"""Rewriting a stored batch: into another label set, or from an earlier release's rules for objects to today's."""

from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from scenemill.batches.manifest import BatchPlan, Manifest
from scenemill.batches.samples import Sample, SampleObject, SampleRecord, encode_masks
from scenemill.batches.shards import ShardedBatch, write_shard
from scenemill.core.images import decode_image
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.runtime.parallel import map_with_prefetch

_MEASURED_FIELDS = {"instance", "class_name", "box", "pixels"}
_FIRST_INSTANCE_REGION = 256
"""In the layout of a stored sample, lower regions are class indices."""


def convert_batch(batch: ShardedBatch, labels: LabelSet, output_directory: Path) -> ShardedBatch:
    """Return `batch` itself if nothing changes. Otherwise write the shards of the result to `output_directory`."""
    manifest = batch.manifest
    if manifest.min_object_size and labels.classes == manifest.labels.classes:
        return batch
    class_table = make_lossy_conversion_table(manifest.labels, labels)

    def convert_sample(sample: Sample) -> Sample:
        objects = sample.record.objects
        object_classes = [_convert_object_class(entry, manifest.labels, labels, class_table) for entry in objects]
        instances_HW = decode_image(sample.instances).astype(np.uint16)
        regions_HW = np.where(instances_HW, instances_HW + (_FIRST_INSTANCE_REGION - 1), decode_image(sample.labels))
        object_fields = {
            region: {name: value for name, value in entry if name not in _MEASURED_FIELDS}
            for region, entry in enumerate(objects, start=_FIRST_INSTANCE_REGION)
        }
        if not manifest.min_object_size:
            for fields in object_fields.values():
                fields["crowd"] = _may_be_crowd(sample.record, fields["added"], manifest) or None
        layout = Layout(regions_HW, np.array([*class_table, *object_classes], np.uint8))
        masks = encode_masks(layout, labels, object_fields)
        record = sample.record.model_copy(update={"pixels": masks.pixel_counts, "objects": masks.objects})
        return replace(sample, record=record, labels=masks.labels, instances=masks.instances)

    samples = map_with_prefetch(convert_sample, batch.iter_samples(), prefetch_count=16)
    for shard_index, shard_samples in enumerate(batched(samples, manifest.shard_samples)):
        write_shard(output_directory, shard_index, shard_samples)
    plan = BatchPlan(**{name: getattr(manifest, name) for name in BatchPlan.model_fields} | {"labels": labels})
    totals = Manifest.from_records(manifest.id, plan, ShardedBatch(output_directory, manifest).iter_records())
    changed_fields = ("labels", "classes", "ignored_fraction", "added", "min_object_size")
    manifest = manifest.model_copy(update={name: getattr(totals, name) for name in changed_fields})
    return ShardedBatch(output_directory, manifest)


def make_lossy_conversion_table(labels: LabelSet, target: LabelSet) -> np.ndarray:
    """Return (256,) class indices of `target`. A class that `target` subdivides or lacks becomes IGNORE."""
    table = np.full(256, IGNORE, np.uint8)
    for class_index, label_class in enumerate(labels.classes):
        target_indices = set(map(target.get_class_index, label_class.source_classes))
        if len(target_indices) == 1:
            table[class_index] = target_indices.pop()
    return table


def _convert_object_class(entry: SampleObject, labels: LabelSet, target: LabelSet, class_table: np.ndarray) -> int:
    """An object whose source class is known keeps a label where the target's classes are finer."""
    class_index = int(class_table[labels.names.index(entry.class_name)])
    return target.get_class_index(entry.source_class) if class_index == IGNORE and entry.source_class else class_index


def _may_be_crowd(record: SampleRecord, is_added: bool | None, manifest: Manifest) -> bool:
    """Up to release 0.4.0, records did not say which objects are connected components of a real image's mask."""
    if record.backend == "exemplars":
        return True
    if record.source:
        return not is_added
    return bool(record.image_hash) and not (manifest.layout and manifest.layout.kind == "predicted")
