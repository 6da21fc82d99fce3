"""A style's exemplars as a set of labelled images."""

import numpy as np

from generator.backends.exemplars.index import Exemplars
from scenemill.core.labels import LabelSet
from scenemill.datasets import LabelledImages


class ExemplarImages(LabelledImages):
    def __init__(self, exemplars: Exemplars, labels: LabelSet) -> None:
        self.title = "exemplars"
        self.labels = labels
        self._exemplars = exemplars

    def __len__(self) -> int:
        return len(self._exemplars)

    def get_name(self, index: int) -> str:
        return str(index)

    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self._exemplars.read_image(index), self._exemplars.read_mask(index)

    def is_generated(self, index: int) -> bool:
        return False
