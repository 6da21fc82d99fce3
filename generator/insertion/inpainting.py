"""Generating an inserted object with the style's network, in the light of the real image."""

from functools import cached_property

import cv2
import numpy as np

from generator.backends.unet.conditioning import build_conditioning
from generator.backends.unet.network import STRIDE
from generator.backends.unet.synthesizer import GeneratorInput, UNetSynthesizer, load_generator
from generator.insertion.scene_encoding import can_generate_class
from generator.style.image_regions import compute_region_colors, find_connected_regions
from generator.style.style import Style
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.size import Size
from scenemill.training.device import DeviceConfig


class ObjectInpainter:
    """Generates an object in a small window, conditioned on the real image's colours in the surrounding regions."""

    def __init__(self, style: Style, labels: LabelSet, device_config: DeviceConfig) -> None:
        self._style = style
        self._labels = labels
        self._device_config = device_config
        self._style_class_lookup = np.full(256, IGNORE, np.uint8)
        self._style_class_lookup[: len(labels)] = [
            style.card.get_class_index(label_class.source_name) for label_class in labels.classes
        ]

    def can_generate(self, class_name: str) -> bool:
        return can_generate_class(self._style.card, class_name, self._labels)

    def inpaint_object(
        self,
        image_HW3: np.ndarray,
        mask_HW: np.ndarray,
        is_object_HW: np.ndarray,
        class_name: str,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return a copy of the image with the `is_object_HW` pixels generated."""
        left, top, width, height = cv2.boundingRect(is_object_HW.view(np.uint8))
        left, top = max(0, left - STRIDE // 2), max(0, top - STRIDE // 2)
        window = np.s_[top : top + height + STRIDE, left : left + width + STRIDE]
        style_mask_HW = self._style_class_lookup[mask_HW]
        context = find_connected_regions(style_mask_HW[window], 1)
        regions_HW = np.where(is_object_HW[window], np.uint16(len(context.classes_R)), context.regions_HW)
        layout = Layout(
            regions_HW, np.append(context.classes_R, np.uint8(self._style.card.get_class_index(class_name)))
        )
        context_mask_HW = np.where(is_object_HW, np.uint8(IGNORE), style_mask_HW)
        color_statistics = self._style.color_statistics.append_image(image_HW3, context_mask_HW)
        colors_R3, _ = compute_region_colors(image_HW3[window], layout)
        colors_R3[-1] = color_statistics.sample_region_colors(-1, layout.classes_R[-1:], np.ones(1, bool), rng)[0]
        conditioning = build_conditioning(
            layout.pad_to_multiple(STRIDE),
            colors_R3,
            self._style.card.labels,
            rng,
            Size.from_array(image_HW3),
            (left, top),
        )
        (generated,) = self._synthesizer.synthesize_images([GeneratorInput(layout, conditioning)])
        output_HW3 = image_HW3.copy()
        np.copyto(output_HW3[window], generated.image_HW3, where=is_object_HW[window][..., None])
        return output_HW3

    @cached_property
    def _synthesizer(self) -> UNetSynthesizer:
        labels = self._style.card.labels
        network = load_generator(self._style)
        return UNetSynthesizer(network, self._style.color_statistics, labels, 0, self._device_config)
