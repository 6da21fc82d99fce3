"""The label consistency filter: a small segmenter that finds generated regions that do not resemble their class.

Thresholds are calibrated per class on real images, so a class that the segmenter misses there is never flagged.

Shapes: B minibatch, C classes, H and W pixels, R regions.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch

from generator.backends.base import GeneratedImage
from generator.style.image_regions import extract_layout
from scenemill.batches.samples import Agreement
from scenemill.core.images import resize_image
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.training.device import DeviceConfig
from scenemill.training.small_segmenter import SmallSegmenter

INPUT_WIDTH = 256
THRESHOLDS_KEY = "bars"
"""The key of the confidence thresholds in `Style.filter_weights`."""
RARE_CLASS_FREQUENCY = 0.02
"""Classes with a lower pixel frequency retain their labels at any confidence: their hard examples are valuable."""
_MIN_REGION_PIXELS = 48
_THRESHOLD_QUANTILE = 0.05
_MAX_THRESHOLD = 0.25


@dataclass(frozen=True)
class FilterResult:
    generated: GeneratedImage
    """With the rejected regions unlabelled."""
    agreement: Agreement


class ConsistencyFilter:
    def __init__(self, network: SmallSegmenter, labels: LabelSet, device_config: DeviceConfig) -> None:
        self._network = device_config.move_module(network).eval()
        self._labels = labels
        self._device_config = device_config

    def calibrate_thresholds(self, samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return (C,) confidences that nearly all regions of the class reach in the real (image, mask) `samples`."""
        classes = []
        confidences = []
        for image, mask in samples:
            layout = extract_layout(mask)
            classes.append(layout.classes_R)
            confidences.append(self._compute_confidences(image, layout))
        classes_R = np.concatenate(classes)
        confidences_R = np.concatenate(confidences)
        thresholds_C = np.zeros(len(self._labels), np.float32)
        for class_index in range(len(self._labels)):
            class_confidences = confidences_R[(classes_R == class_index) & ~np.isnan(confidences_R)]
            if len(class_confidences):
                thresholds_C[class_index] = min(_MAX_THRESHOLD, np.quantile(class_confidences, _THRESHOLD_QUANTILE))
        return thresholds_C

    def filter_labels(
        self, generated: GeneratedImage, thresholds_C: np.ndarray, frequencies_C: np.ndarray
    ) -> FilterResult:
        layout = generated.layout
        class_count = len(self._labels)
        classes_R = np.minimum(layout.classes_R, class_count)
        confidences_R = self._compute_confidences(generated.image_HW3, layout)
        is_low_confidence_R = confidences_R < np.pad(thresholds_C, (0, 1))[classes_R]
        is_ignored_R = is_low_confidence_R & np.append(frequencies_C >= RARE_CLASS_FREQUENCY, False)[classes_R]
        areas_R = np.bincount(layout.regions_HW.ravel(), minlength=len(classes_R))

        def sum_by_class(values_R: np.ndarray) -> np.ndarray:
            return np.bincount(classes_R, values_R, class_count + 1)[:class_count]

        areas_C = sum_by_class(areas_R)
        low_confidence_areas_C = sum_by_class(areas_R * is_low_confidence_R)
        is_present_C = areas_C > 0
        low_confidence_fractions = low_confidence_areas_C[is_present_C] / areas_C[is_present_C]
        agreement = Agreement(
            score=round(1 - low_confidence_fractions.mean(), 4) if is_present_C.any() else 1,
            low_confidence=self._labels.name_counts(low_confidence_areas_C),
            ignored=self._labels.name_counts(sum_by_class(areas_R * is_ignored_R)),
            ignored_regions=int(is_ignored_R.sum()),
        )
        filtered_layout = replace(layout, classes_R=np.where(is_ignored_R, IGNORE, layout.classes_R))
        return FilterResult(GeneratedImage(generated.image_HW3, filtered_layout), agreement)

    @torch.inference_mode()
    def _compute_confidences(self, image_HW3: np.ndarray, layout: Layout) -> np.ndarray:
        """Return (R,) mean probabilities of the regions' labelled classes; NaN for regions that are too small."""
        device_config = self._device_config
        resized = layout.fit_to_size(layout.size.scale_to_width(INPUT_WIDTH))
        with device_config.autocast():
            logits_CHW = self._network(device_config.to_image_tensor(resize_image(image_HW3, resized.size)[None]))[0]
        classes_1HW = device_config.to_tensor(np.minimum(resized.mask_HW, len(self._labels) - 1)).long()[None]
        probabilities_1HW = logits_CHW.softmax(0).gather(0, classes_1HW).cpu().numpy()
        regions = resized.regions_HW.ravel()
        region_count = len(layout.classes_R)
        areas_R = np.bincount(regions, minlength=region_count)
        sums_R = np.bincount(regions, probabilities_1HW.ravel(), region_count)
        return sums_R / np.where(areas_R >= _MIN_REGION_PIXELS, areas_R, np.nan)
