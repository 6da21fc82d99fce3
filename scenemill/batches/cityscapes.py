"""Export in the Cityscapes layout."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from scenemill.batches.directory_layout import DirectoryLayout, make_id_tables
from scenemill.batches.samples import Sample, SampleRecord
from scenemill.batches.shards import ShardedBatch
from scenemill.core.images import decode_image, encode_png
from scenemill.core.labels import LabelSet

DIRECTORY_LAYOUT = DirectoryLayout(
    "leftImg8bit/train/{}", "gtFine/train/{}", "_leftImg8bit.png", "_gtFine_labelTrainIds.png"
)
_MAX_INSTANCES_PER_CLASS = 1000


def export_cityscapes(batch: ShardedBatch, output_directory: Path) -> None:
    _, mask_directory = DIRECTORY_LAYOUT.get_directories(output_directory, batch.manifest)
    label_ids, _ = make_id_tables(batch.labels)
    palette_13 = batch.labels.palette[:, None]

    def export_annotations(sample: Sample, mask_HW: np.ndarray) -> None:
        label_ids_HW = cv2.LUT(mask_HW, label_ids)
        instance_ids = _make_instance_id_table(sample.record, batch.labels, label_ids)
        instance_ids_HW = instance_ids.take(decode_image(sample.instances))
        for kind, pixels in (
            ("labelIds", label_ids_HW),
            ("instanceIds", np.maximum(instance_ids_HW, label_ids_HW)),
            ("color", cv2.applyColorMap(mask_HW, palette_13)),
        ):
            (mask_directory / f"{sample.record.name}_gtFine_{kind}.png").write_bytes(encode_png(pixels))

    for _ in DIRECTORY_LAYOUT.write_samples(batch, output_directory, export_annotations):
        pass


def _make_instance_id_table(record: SampleRecord, labels: LabelSet, label_ids: np.ndarray) -> np.ndarray:
    """Map each instance to `1000 * label id + number`, or to 0 (a Cityscapes group) if 16 bits cannot encode that."""
    instance_ids = np.zeros(len(record.objects) + 1, np.uint16)
    instance_counts = Counter[int]()
    for sample_object in record.objects:
        label_id = int(label_ids[labels.names.index(sample_object.class_name)])
        instance_id = label_id * _MAX_INSTANCES_PER_CLASS + instance_counts[label_id]
        is_encodable = instance_counts[label_id] < _MAX_INSTANCES_PER_CLASS <= instance_id < 1 << 16
        if is_encodable and not sample_object.is_crowd:
            instance_ids[sample_object.instance] = instance_id
        instance_counts[label_id] += 1
    return instance_ids
