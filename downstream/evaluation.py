"""Evaluating a directory of predicted masks against a dataset."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from downstream.metrics import compute_class_ious, compute_confusion, compute_intersections_and_unions, map_class_names
from scenemill.config.generation import MaskIdKind
from scenemill.core.images import resize_mask
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.masks import MaskEncoding, read_mask
from scenemill.core.schema import StrictModel, make_optional_field
from scenemill.core.size import Size
from scenemill.datasets import Dataset
from scenemill.datasets.dataset import ImageMaskPair
from scenemill.datasets.defects import report_stray_pixels
from scenemill.datasets.files import index_files_by_name
from scenemill.datasets.mask_encodings import make_export_id_encoding
from scenemill.datasets.mask_inspection import MaskSample
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import track_progress


class Evaluation(StrictModel):
    miou: float
    iou: dict[str, float | None]
    skipped_count: int | None = make_optional_field(alias="skipped")
    """The number of unusable files in the dataset, if it has any."""


@dataclass(frozen=True)
class ConfusionCounts:
    confusion_CC: np.ndarray
    counts_N2C: np.ndarray
    """The intersections and unions of each image."""


class Predictions:
    """Mask files that are encoded in `prediction_labels`, and compared with `dataset` in the classes of `labels`."""

    def __init__(
        self,
        directory: Path,
        dataset: Dataset,
        ids: MaskIdKind,
        prediction_labels: LabelSet,
        labels: LabelSet,
        resize: bool = False,
    ) -> None:
        """With `resize`, a prediction of another size is resized to its ground truth by nearest neighbour."""
        self._resize = resize
        self.dataset = dataset
        self.labels = labels
        self._paths = _find_prediction_files(directory, dataset.pairs, ids)
        self._encoding = MaskSample.from_paths(self._paths).validate_encoding(
            _make_prediction_encoding(prediction_labels, ids), "--ids train is probably meant"
        )
        self._truth_conversion = dataset.labels.make_conversion_table(labels)
        self._prediction_conversion = prediction_labels.make_conversion_table(labels)

    def read_masks(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground-truth mask and the predicted mask."""
        truth_HW = self.dataset.read_mask(index)
        predicted_HW = read_mask(self._paths[index], self._encoding)
        truth_size, predicted_size = Size.from_array(truth_HW), Size.from_array(predicted_HW)
        if predicted_size != truth_size:
            if not self._resize:
                raise InputError(
                    f"{self._paths[index]}: is {predicted_size} but its ground truth is {truth_size}; "
                    "save predictions at the size of the ground truth, or pass --resize"
                )
            predicted_HW = resize_mask(predicted_HW, truth_size)
        return cv2.LUT(truth_HW, self._truth_conversion), cv2.LUT(predicted_HW, self._prediction_conversion)

    def count_confusion(self) -> ConfusionCounts:
        class_count = len(self.labels)
        total_CC = np.zeros((class_count, class_count + 1), np.int64)
        image_counts = []
        confusions = map_with_prefetch(
            lambda index: compute_confusion(*self.read_masks(index), class_count),
            range(len(self._paths)),
            prefetch_count=8,
        )
        for confusion_CC in track_progress(confusions, "Evaluating", len(self._paths), transient=True):
            total_CC += confusion_CC
            image_counts.append(np.stack(compute_intersections_and_unions(confusion_CC)))
        report_stray_pixels(self.dataset)
        if not total_CC.any():
            raise InputError(f"{self.dataset.title}: every mask is unlabelled; use a split whose labels are published")
        return ConfusionCounts(total_CC, np.stack(image_counts))

    def compute_evaluation(self) -> Evaluation:
        ious_C = compute_class_ious(self.count_confusion().confusion_CC)
        return Evaluation(
            miou=np.nanmean(ious_C),
            iou=map_class_names(self.labels.names, ious_C),
            skipped_count=len(self.dataset.skipped) or None,
        )


def _make_prediction_encoding(labels: LabelSet, ids: MaskIdKind) -> MaskEncoding:
    remedy = f"check --ids (currently {ids}) and --labels"
    if ids == "label":
        return replace(make_export_id_encoding(labels), remedy=remedy)
    values = dict.fromkeys((*labels.ignore, IGNORE), IGNORE) | {index: index for index in range(len(labels))}
    return replace(
        MaskEncoding.from_label_set(labels), name=f"the train ids of {labels.name}", values=values, remedy=remedy
    )


def _find_prediction_files(directory: Path, pairs: list[ImageMaskPair], ids: MaskIdKind) -> list[Path]:
    """A prediction has the name of its image, in any subdirectory, with an optional suffix such as `_leftImg8bit`."""
    candidates_by_name: dict[str, dict[str, Path]] = {PurePosixPath(pair.name).name: {} for pair in pairs}
    for relative_name, path in index_files_by_name(directory).items():
        name = PurePosixPath(relative_name).name
        while name and name not in candidates_by_name:
            name = name.rpartition("_")[0]
        if name:
            candidates_by_name[name][relative_name] = path

    preferred_suffix = "labelTrainIds" if ids == "train" else "labelIds"
    paths = []
    for pair in pairs:
        candidates = candidates_by_name[PurePosixPath(pair.name).name]
        matches = [path for name, path in candidates.items() if name == pair.name or name.endswith(preferred_suffix)]
        matches = matches or list(candidates.values())
        if not matches:
            raise InputError(f"{directory}: has no prediction for {pair.image.name}; add a mask with the image's name")
        if len(matches) > 1:
            raise InputError(f"{matches[0]} and {matches[1]} both predict {pair.image.name}; remove one")
        paths.append(matches[0])
    if len(set(paths)) < len(paths):
        raise InputError(
            f"{directory}: some image names differ only in their subdirectory; "
            "save predictions in the same subdirectories"
        )
    return paths
