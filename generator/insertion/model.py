"""The stored placement model. The bundled one is trained only on simulated scenes, so it applies to every style."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from generator.serialization import Tensors, compute_model_digest, read_model_files, write_model_files
from scenemill.core.schema import StrictModel

BUNDLED_DIRECTORY = Path(__file__).with_name("bundled") / "streets"
CARD_FILE_NAME = "composer.json"
ARCHITECTURE = "steps-1"
"""Must change whenever the network or its input features change."""


class PlacementCard(StrictModel):
    version: Literal[1] = 1
    architecture: str = ARCHITECTURE
    graphs: int
    steps: int
    minutes: float


@dataclass(frozen=True)
class PlacementModel:
    card: PlacementCard
    weights: Tensors

    @classmethod
    def load(cls, directory: Path = BUNDLED_DIRECTORY) -> "PlacementModel":
        card = PlacementCard.from_json(directory / CARD_FILE_NAME)
        weights, _ = read_model_files(directory, card.architecture, ARCHITECTURE)
        return cls(card, weights)

    def save(self, directory: Path) -> None:
        write_model_files(directory, CARD_FILE_NAME, self.card, self.weights, [])

    @cached_property
    def digest(self) -> str:
        return compute_model_digest(self.card, self.weights)
