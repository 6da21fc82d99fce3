"""Any labelled dataset as a source of real layouts."""

import os
from pathlib import Path
from typing import Any

from scenemill.core.frame import Frame
from scenemill.core.perceptual_hash import compute_perceptual_hash
from scenemill.core.size import Size
from scenemill.datasets import open_dataset
from sim_bridge.recordings.recording import RecordingSource
from sim_bridge.source import SourceConfig


class LabelledDatasetSource(RecordingSource):
    def __init__(self, config: SourceConfig) -> None:
        self._dataset = open_dataset(config.capture.source, "train", config.labels)
        pairs = self._dataset.pairs
        mask_directory = Path(os.path.commonpath([pair.mask.parent for pair in pairs if pair.mask]))
        super().__init__(config, "dataset", mask_directory, [pair.name for pair in pairs], "images with masks")
        self.diagnostics["skipped files"] = len(self._dataset.skipped)
        self.class_names = tuple(label_class.source_name for label_class in self._dataset.labels.classes)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"labels": self._dataset.labels.model_dump(mode="json")}

    def read_frame(self, index: int) -> Frame:
        image_HW3, mask_HW = self._dataset.read_sample(index)
        self.diagnostics["masks with stray pixels"] = len(self._dataset.stray_counts)
        image_hash = compute_perceptual_hash(image_HW3)
        return Frame(Size.from_array(mask_HW), mask_HW, class_names=self.class_names, image_hash=image_hash)
