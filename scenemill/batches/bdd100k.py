"""Export in the BDD100K layout: semantic masks, colour maps, instance bitmasks, and boxes in Scalabel JSON."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from scenemill.batches.directory_layout import DirectoryLayout
from scenemill.batches.json_lists import open_json_list
from scenemill.batches.samples import Sample, SampleObject
from scenemill.batches.shards import ShardedBatch
from scenemill.core.images import decode_image, encode_png
from scenemill.core.labels import LabelSet

DIRECTORY_LAYOUT = DirectoryLayout("images/10k/train", "labels/sem_seg/masks/train", ".jpg")
_CATEGORIES = "pedestrian", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"
"""The red channel of a bitmask is a 1-based index into this tuple."""
_CROWD_FLAG = 2
"""A bit of the green channel of a bitmask."""


def export_bdd100k(batch: ShardedBatch, output_directory: Path) -> None:
    colormap_directory = output_directory / "labels/sem_seg/colormaps/train"
    bitmask_directory = output_directory / "labels/ins_seg/bitmasks/train"
    detection_directory = output_directory / "labels/det_20"
    for directory in (colormap_directory, bitmask_directory, detection_directory):
        directory.mkdir(parents=True)
    palette_13 = batch.labels.palette[:, None]
    categories = _map_categories(batch.labels)

    def export_annotations(sample: Sample, mask_HW: np.ndarray) -> dict[str, Any]:
        name, objects = sample.record.name, sample.record.objects
        colors_I4 = np.zeros((len(objects) + 1, 4), np.uint8)
        for sample_object in objects:
            red = 1 + _CATEGORIES.index(categories[sample_object.class_name])
            green = _CROWD_FLAG * sample_object.is_crowd
            blue, alpha = divmod(sample_object.instance, 256)
            colors_I4[sample_object.instance] = red, green, blue, alpha
        bitmask_HW4 = colors_I4.take(decode_image(sample.instances), axis=0)
        (colormap_directory / f"{name}.png").write_bytes(encode_png(cv2.applyColorMap(mask_HW, palette_13)))
        (bitmask_directory / f"{name}.png").write_bytes(encode_png(bitmask_HW4))
        return {
            "name": f"{name}.jpg",
            "labels": [_make_label(sample_object, categories[sample_object.class_name]) for sample_object in objects],
        }

    with (
        (detection_directory / "det_train.json").open("w", encoding="ascii") as file,
        open_json_list(file) as append_frame,
    ):
        for _, frame in DIRECTORY_LAYOUT.write_samples(batch, output_directory, export_annotations):
            append_frame(frame)


def _map_categories(labels: LabelSet) -> dict[str, str]:
    return {
        label_class.name: label_class.source_name.replace("person", "pedestrian")
        for label_class in labels.classes
        if label_class.is_thing
    }


def _make_label(sample_object: SampleObject, category: str) -> dict[str, Any]:
    """Scalabel box coordinates are inclusive."""
    left, top, right, bottom = sample_object.box
    return {
        "id": str(sample_object.instance),
        "category": category,
        "attributes": {"crowd": sample_object.is_crowd},
        "box2d": {"x1": left, "y1": top, "x2": right - 1, "y2": bottom - 1},
    }
