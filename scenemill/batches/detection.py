"""Export for detectors: COCO boxes and instance masks, or YOLO boxes. Both formats include the semantic masks."""

import itertools
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from scenemill.batches.directory_layout import DirectoryLayout, get_thing_names
from scenemill.batches.json_lists import open_json_list
from scenemill.batches.samples import Sample
from scenemill.batches.shards import ShardedBatch
from scenemill.core.images import decode_image, encode_generated_image, encode_png, get_image_format
from scenemill.core.labels import IGNORE, LabelSet

DIRECTORY_LAYOUT = DirectoryLayout("images/train", "masks/train", accepts_jpeg=True)
_YOLO_PADDING_VALUE = 114


def export_coco(batch: ShardedBatch, output_directory: Path) -> None:
    manifest = batch.manifest
    image_suffix = DIRECTORY_LAYOUT.get_image_suffix(manifest)
    class_names = get_thing_names(batch.labels)

    def build_annotations(sample: Sample, _: np.ndarray) -> list[dict[str, Any]]:
        instances_HW = np.asfortranarray(decode_image(sample.instances))
        annotations = []
        for sample_object in sample.record.objects:
            left, top, right, bottom = sample_object.box
            run_lengths = coco_masks.encode(instances_HW == sample_object.instance)
            annotations.append(
                {
                    "image_id": sample.record.index + 1,
                    "category_id": class_names.index(sample_object.class_name) + 1,
                    "bbox": [left, top, right - left, bottom - top],
                    "area": sample_object.pixels,
                    "segmentation": run_lengths | {"counts": run_lengths["counts"].decode()},
                    "iscrowd": int(sample_object.is_crowd),
                }
            )
        return annotations

    header = {
        "info": {"description": f"scenemill batch {manifest.id}"},
        "licenses": [{"id": 1, "name": manifest.licence}],
        "categories": [{"id": category_id, "name": name} for category_id, name in enumerate(class_names, start=1)],
    }
    (output_directory / "annotations").mkdir()
    with (output_directory / "annotations/instances_train.json").open("w", encoding="ascii") as file:
        file.write(f'{json.dumps(header)[:-1]}, "annotations": ')
        annotation_ids = itertools.count(1)
        with open_json_list(file) as append_annotation:
            for _, annotations in DIRECTORY_LAYOUT.write_samples(batch, output_directory, build_annotations):
                for annotation in annotations:
                    append_annotation({"id": next(annotation_ids), **annotation})
        file.write(', "images": ')
        with open_json_list(file) as append_image:
            for record in batch.iter_records():
                size = record.source.size if record.source else manifest.size
                append_image(
                    {"id": record.index + 1, "file_name": record.name + image_suffix, **size._asdict(), "license": 1}
                )
        file.write("}\n")


def export_yolo(batch: ShardedBatch, output_directory: Path) -> None:
    class_names = get_thing_names(batch.labels)
    label_directory = output_directory / "labels/train"
    label_directory.mkdir(parents=True)

    def write_boxes(sample: Sample, mask_HW: np.ndarray) -> None:
        with (label_directory / f"{sample.record.name}.txt").open("w", newline="\n") as file:
            for sample_object in sample.record.objects:
                top_left_2, bottom_right_2 = np.reshape(sample_object.box, (2, 2)) / mask_HW.shape[::-1]
                center_2 = (top_left_2 + bottom_right_2) / 2
                extent_2 = bottom_right_2 - top_left_2
                coordinates = (f"{value:.6f}" for value in (*center_2, *extent_2))
                print(class_names.index(sample_object.class_name), *coordinates, file=file)

    for _ in DIRECTORY_LAYOUT.write_samples(batch, output_directory, write_boxes, partial(_erase_crowds, batch.labels)):
        pass
    # Generated images must never be used for validation, so `val` names a directory that the user fills.
    # Trainers read this file as YAML 1.1, in which unquoted names such as `on` and `1:30` are not strings.
    names = dict(enumerate(map(DoubleQuotedScalarString, class_names)))
    config = {"train": DIRECTORY_LAYOUT.image_directory, "val": "images/val", "names": names}
    YAML().dump(config, output_directory / "data.yaml")


def _erase_crowds(labels: LabelSet, sample: Sample) -> Sample:
    """YOLO has no crowd flag, and a crowd without a box would be learnt as background. So its box is filled with grey.

    Single objects inside that box keep their pixels.
    """
    record = sample.record
    if not any(sample_object.is_crowd for sample_object in record.objects):
        return sample
    instances_HW = decode_image(sample.instances)
    is_erased_HW = np.zeros(instances_HW.shape, bool)
    is_single_I = np.zeros(len(record.objects) + 1, bool)
    for sample_object in record.objects:
        left, top, right, bottom = sample_object.box
        is_erased_HW[top:bottom, left:right] |= sample_object.is_crowd
        is_single_I[sample_object.instance] = not sample_object.is_crowd
    is_erased_HW &= ~is_single_I[instances_HW]
    image_HW3, mask_HW = decode_image(sample.image), decode_image(sample.labels)
    image_HW3[is_erased_HW], mask_HW[is_erased_HW] = _YOLO_PADDING_VALUE, IGNORE
    objects = [sample_object for sample_object in record.objects if not sample_object.is_crowd]
    record = record.model_copy(update={"objects": objects, "pixels": labels.name_counts(np.bincount(mask_HW.ravel()))})
    image = encode_generated_image(image_HW3, get_image_format(sample.image))
    return replace(sample, record=record, image=image, labels=encode_png(mask_HW))
