"""A style on disk: its card, its weights, and the perceptual hashes of its training images."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from generator.backends.exemplars.index import Exemplars
from generator.objects.bank import BankEntry
from generator.serialization import WEIGHTS_FILENAME, Tensors, compute_model_digest, read_model_files, write_model_files
from generator.style.appearance import AppearanceBank
from generator.style.card import ARCHITECTURE, FLAT_COLOR_ARCHITECTURE, StyleCard
from generator.style.color_statistics import ColorStatistics
from scenemill.core.labels import LabelSet
from scenemill.errors import InputError

BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")
CARD_FILENAME = "style.json"

# Safetensors keys and key prefixes. They are stored in style files and hashed into digests.
_GENERATOR_PREFIX = "painter."
_FILTER_PREFIX = "checker."
_APPEARANCE_PREFIX = "appearance."
_COLORS_KEY = "looks.colors"
_COVARIANCE_ROOTS_KEY = "looks.spreads"
_CONDITIONS_KEY = "looks.conditions"
_EXEMPLAR_FILES_KEY = "exemplars.files"
_EXEMPLAR_OFFSETS_KEY = "exemplars.ends"


@dataclass(frozen=True)
class Style:
    card: StyleCard
    generator_weights: Tensors
    color_statistics: ColorStatistics
    image_hashes: list[str]
    filter_weights: Tensors
    """The consistency filter's network weights and thresholds; empty if the style has no filter."""
    exemplars: Exemplars | None
    appearance_bank: AppearanceBank | None = None
    """None in a `unet-1` style."""
    bank_entries: Sequence[BankEntry] = ()
    """The object bank of the exemplars. It is cached apart from the style, and attached before generation."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        card = StyleCard.from_json(directory / CARD_FILENAME)
        has_bank = card.architecture != FLAT_COLOR_ARCHITECTURE
        supported_architecture = ARCHITECTURE if has_bank else FLAT_COLOR_ARCHITECTURE
        tensors, image_hashes = read_model_files(directory, card.architecture, supported_architecture)

        def select_tensors(prefix: str) -> Tensors:
            return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}

        required_keys = {_COLORS_KEY, _COVARIANCE_ROOTS_KEY}
        if card.exemplars:
            required_keys.add(_EXEMPLAR_FILES_KEY)
        if has_bank:
            required_keys.update(_APPEARANCE_PREFIX + field.name for field in fields(AppearanceBank))
        if missing_keys := required_keys - tensors.keys():
            raise InputError(
                f"{directory / WEIGHTS_FILENAME}: lacks {min(missing_keys)}; copy the style's whole directory again"
            )
        statistics = ColorStatistics(tensors[_COLORS_KEY], tensors[_COVARIANCE_ROOTS_KEY], tensors.get(_CONDITIONS_KEY))
        exemplars = Exemplars(tensors[_EXEMPLAR_FILES_KEY], tensors[_EXEMPLAR_OFFSETS_KEY]) if card.exemplars else None
        return cls(
            card=card,
            generator_weights=select_tensors(_GENERATOR_PREFIX),
            color_statistics=statistics,
            image_hashes=image_hashes,
            filter_weights=select_tensors(_FILTER_PREFIX),
            exemplars=exemplars,
            appearance_bank=AppearanceBank(**select_tensors(_APPEARANCE_PREFIX)) if has_bank else None,
        )

    def save(self, directory: Path) -> list[Path]:
        return write_model_files(directory, CARD_FILENAME, self.card, self._to_tensors(), self.image_hashes)

    def get_exemplars(self, labels: LabelSet) -> Exemplars | None:
        """Return None unless the exemplars' masks use `labels`."""
        return self.exemplars if self.card.labels == labels else None

    def drop_exemplars(self) -> Self:
        """Return a copy that contains no training images."""
        return replace(self, card=self.card.model_copy(update={"exemplars": None}), exemplars=None)

    @cached_property
    def digest(self) -> str:
        return compute_model_digest(self.card, self._to_tensors())

    def _to_tensors(self) -> Tensors:
        weights_by_prefix = {_GENERATOR_PREFIX: self.generator_weights, _FILTER_PREFIX: self.filter_weights}
        tensors: Tensors = {
            prefix + name: tensor.astype(np.float16, order="C")
            for prefix, weights in weights_by_prefix.items()
            for name, tensor in weights.items()
        }
        tensors[_COLORS_KEY] = self.color_statistics.colors_NC3
        tensors[_COVARIANCE_ROOTS_KEY] = self.color_statistics.covariance_roots_C33
        if self.color_statistics.conditions_N is not None:
            tensors[_CONDITIONS_KEY] = self.color_statistics.conditions_N
        if self.appearance_bank:
            for field in fields(AppearanceBank):
                tensors[_APPEARANCE_PREFIX + field.name] = np.ascontiguousarray(
                    getattr(self.appearance_bank, field.name)
                )
        if self.exemplars:
            tensors[_EXEMPLAR_FILES_KEY] = self.exemplars.files
            tensors[_EXEMPLAR_OFFSETS_KEY] = self.exemplars.end_offsets_N2
        return tensors
