"""A stored layout model: its card, its weights, and the perceptual hashes of the images whose labels trained it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from generator.serialization import Tensors, compute_model_digest, read_model_files, write_model_files
from scenemill.core.schema import StrictModel
from scenemill.core.source_classes import OBJECTS
from scenemill.errors import InputError

BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")
CARD_FILE_NAME = "layout.json"
ARCHITECTURE = "triples-1"
"""Must change whenever the network or its input features change."""
_TEMPLATES_KEY = "sceneries"
_FALLBACK_CLASSES = {
    "ground": "terrain",
    "water": "terrain",
    "rail track": "terrain",
    "road line": "road",
    "bridge": "building",
    "other": "building",
    "guard rail": "fence",
    "static": "traffic sign",
    "dynamic": "motorcycle",
}
"""For each of CARLA's extra classes, a similarly shaped class to use if the model was not trained on it."""


class LayoutProvenance(StrictModel):
    collections: list[str]
    graphs: int
    start: str | None
    """The digest of the model that supplied the initial weights."""
    seed: int
    steps: int
    minutes: float


class LayoutCard(StrictModel):
    version: Literal[1] = 1
    name: str
    architecture: str = ARCHITECTURE
    classes: list[str]
    provenance: LayoutProvenance

    def get_class_index(self, class_name: str) -> int:
        """An untrained class, allowed only on nodes with a mask, maps to the first object or background class."""
        trained_class = self._resolve_class(class_name) or max(
            self.classes, key=lambda candidate: (candidate in OBJECTS) == (class_name in OBJECTS)
        )
        return self.classes.index(trained_class)

    def validate_classes(self, class_names: Iterable[str]) -> None:
        if untrained_classes := sorted(name for name in set(class_names) if not self._resolve_class(name)):
            raise InputError(
                f"layout model {self.name} was not trained on class {', '.join(map(repr, untrained_classes))}; "
                "run `scenemill layout train` on graphs that contain it, and use the resulting model"
            )

    def _resolve_class(self, class_name: str) -> str | None:
        return next((name for name in (class_name, _FALLBACK_CLASSES.get(class_name)) if name in self.classes), None)


@dataclass(frozen=True)
class LayoutModel:
    card: LayoutCard
    weights: Tensors
    templates_THW: np.ndarray
    image_hashes: list[str]

    @classmethod
    def load(cls, directory: Path) -> "LayoutModel":
        card = LayoutCard.from_json(directory / CARD_FILE_NAME)
        tensors, image_hashes = read_model_files(directory, card.architecture, ARCHITECTURE)
        templates_THW = tensors.pop(_TEMPLATES_KEY)
        return cls(card, tensors, templates_THW, image_hashes)

    def save(self, directory: Path) -> list[Path]:
        return write_model_files(directory, CARD_FILE_NAME, self.card, self._collect_tensors(), self.image_hashes)

    @cached_property
    def digest(self) -> str:
        return compute_model_digest(self.card, self._collect_tensors())

    def _collect_tensors(self) -> Tensors:
        return self.weights | {_TEMPLATES_KEY: self.templates_THW}
