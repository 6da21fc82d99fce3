"""Starting a style from another one, whose label set may differ.

Shapes: C classes of the new style, N reference images, M real objects.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch

from generator.backends.unet.conditioning import InputFormat
from generator.backends.unet.network import GeneratorUNet
from generator.backends.unet.synthesizer import load_generator
from generator.style.appearance import BLACK_LEVEL, AppearanceBank, relight_colors
from generator.style.bank_building import match_illuminations
from generator.style.style import Style
from scenemill.core.labels import IGNORE, LabelSet


@dataclass(frozen=True)
class StyleTransfer:
    initial_style: Style
    labels: LabelSet
    pixels_C: np.ndarray
    """The pixel count of every class in the new style's training masks."""

    @cached_property
    def _source_indices_C(self) -> np.ndarray:
        """For every class, the initial style's class of that name, or else of its first source class; or IGNORE."""
        card = self.initial_style.card
        indices = [
            [card.get_class_index(name) for name in (label_class.name, *(label_class.covers or ()))]
            for label_class in self.labels.classes
        ]
        return np.array([next((index for index in row if index != IGNORE), IGNORE) for row in indices])

    @cached_property
    def retained_classes(self) -> np.ndarray:
        """The classes that the initial style generates and the new images lack."""
        initial_classes = self.initial_style.card.labels.classes
        return np.array(
            [
                index
                for index, source_index in enumerate(self._source_indices_C)
                if source_index != IGNORE
                and not self.pixels_C[index]
                # A style whose `car` includes buses cannot generate a bus on request.
                and initial_classes[source_index].source_classes <= self.labels.classes[index].source_classes
            ],
            np.intp,
        )

    def create_generator(self) -> GeneratorUNet:
        """Input channels that the initial network lacks start at zero, and its unknown classes as unlabelled."""
        initial_network = load_generator(self.initial_style)
        initial_format = initial_network.input_format
        network = GeneratorUNet(InputFormat(len(self.labels)), self.initial_style.card.generator_size)
        state = initial_network.state_dict()
        initial_weights_FCHW = state["down.0.weight"]
        weights_FCHW = torch.zeros_like(network.state_dict()["down.0.weight"])
        unlabelled_index = initial_format.class_count
        sources = [*np.minimum(self._source_indices_C, unlabelled_index), unlabelled_index]
        sources.append(initial_format.one_hot_count - 1)
        weights_FCHW[:, : len(sources)] = initial_weights_FCHW[:, [int(source) for source in sources]]
        trailing_count = initial_format.channel_count - initial_format.one_hot_count
        weights_FCHW[:, -trailing_count:] = initial_weights_FCHW[:, -trailing_count:]
        network.load_state_dict(state | {"down.0.weight": weights_FCHW})
        return network

    def extend_pixel_counts(self) -> np.ndarray:
        """Return `pixels_C`, with the retained classes at their frequencies in the initial style."""
        card = self.initial_style.card
        pixels_C = self.pixels_C.astype(np.float64)
        for index in self.retained_classes:
            source_name = card.labels.names[self._source_indices_C[index]]
            pixels_C[index] = card.class_frequencies[source_name] * self.pixels_C.sum()
        return pixels_C

    def extend_bank(self, bank: AppearanceBank) -> AppearanceBank:
        """Add the initial style's codes of the retained classes, relit to the new references."""
        targets = self.retained_classes
        sources = self._source_indices_C[targets]
        colors_NK3 = bank.class_colors_NK3.copy()
        initial_bank = self.initial_style.appearance_bank
        if not initial_bank:
            log_colors_NK3 = self.initial_style.color_statistics.colors_NC3
            nearest_N, log_gains_N3 = match_illuminations(bank.illuminations_N3, np.median(log_colors_NK3, axis=1))
            source_colors_NC3 = np.exp(log_colors_NK3[nearest_N][:, sources]) - BLACK_LEVEL
            colors_NK3[:, targets] = relight_colors(source_colors_NC3, log_gains_N3[:, None])
            return replace(bank, class_colors_NK3=colors_NK3)
        nearest_N, log_gains_N3 = match_illuminations(bank.illuminations_N3, initial_bank.illuminations_N3)
        source_colors_NC3 = initial_bank.class_colors_NK3[nearest_N][:, sources]
        colors_NK3[:, targets] = relight_colors(source_colors_NC3, log_gains_N3[:, None])
        grids_NKGG3 = bank.class_grids_NKGG3.copy()
        grids_NKGG3[:, targets] = initial_bank.class_grids_NKGG3[nearest_N][:, sources]
        target_lookup = np.full(256, IGNORE, np.uint8)
        target_lookup[sources] = targets
        initial_bank = replace(initial_bank, object_classes_M=target_lookup[initial_bank.object_classes_M])
        is_retained_M = initial_bank.object_classes_M != IGNORE
        objects = {
            field.name: np.concatenate([getattr(bank, field.name), getattr(initial_bank, field.name)[is_retained_M]])
            for field in fields(AppearanceBank)
            if field.name.startswith("object_")
        }
        return replace(bank, class_colors_NK3=colors_NK3, class_grids_NKGG3=grids_NKGG3, **objects)
