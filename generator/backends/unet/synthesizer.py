"""U-Net inference, for the `neural` and `exemplars` back ends, object insertion and training previews."""

import copy
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from generator.backends.base import GeneratedImage
from generator.backends.unet.conditioning import (
    NOISE_OFFSET_COUNT,
    Conditioning,
    InputFormat,
    build_compact_input,
    build_conditioning,
    build_network_input,
    upload_conditionings,
)
from generator.backends.unet.cpu_inference import freeze_for_cpu
from generator.backends.unet.network import STRIDE, GeneratorUNet
from generator.style.appearance import AppearanceBank
from generator.style.color_statistics import ColorStatistics
from generator.style.ego_vehicle import draw_ego_vehicle
from generator.style.style import Style
from scenemill.core.images import resize_image, resize_mask
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.size import MAX_SIDE, Size
from scenemill.errors import JobError
from scenemill.training.checkpoint import load_weights
from scenemill.training.device import DeviceConfig, quantize_images

if TYPE_CHECKING:  # It imports SciPy, which is slow.
    from generator.backends.exemplars.compositing import Composite

_MINIBATCH_PIXELS = {"cpu": 512 * 256, "mps": 8 * 512 * 256, "cuda": 32 * 512 * 256}
"""A CPU is fastest while the activations fit in its cache."""
_MARGIN_OFFSET_RANGE = 8, 25
"""A `unet-2` image is cropped from a larger output at a random offset, which removes the artefacts of zero padding
from its borders and moves those of the strides to other pixels in every image."""


@dataclass(frozen=True)
class GeneratorInput:
    """A layout with all its random values sampled."""

    layout: Layout
    conditioning: Conditioning
    composite: "Composite | None" = None
    output_offset: tuple[int, int] = (0, 0)
    """The position (x, y) of the image in the network's output."""


def load_generator(style: Style) -> GeneratorUNet:
    input_format = InputFormat(len(style.card.labels), has_structure=style.appearance_bank is not None)
    return load_weights(GeneratorUNet(input_format, style.card.generator_size), style.generator_weights)


class UNetSynthesizer:
    def __init__(
        self,
        network: GeneratorUNet,
        color_statistics: ColorStatistics,
        labels: LabelSet,
        width: int,
        device_config: DeviceConfig,
        appearance_bank: AppearanceBank | None = None,
    ) -> None:
        """`width` is that of the training images. Without `appearance_bank`, regions have flat colours."""
        self._appearance_bank = appearance_bank
        self._network = device_config.move_module(copy.deepcopy(network)).to(device_config.dtype).eval()
        input_format = network.input_format
        self._build_input = partial(build_network_input, input_format=input_format, dtype=device_config.dtype)
        if (device_config.device.type, device_config.precision) == ("cpu", "fp32"):
            freeze_for_cpu(self._network)
            self._build_input = partial(build_compact_input, input_format=input_format)
        self._color_statistics = color_statistics
        self._labels = labels
        self._width = width
        self._device_config = device_config
        # Serialising the forward passes bounds the memory use on an accelerator.
        self._device_lock = nullcontext() if device_config.device.type == "cpu" else threading.Lock()

    @classmethod
    def from_style(cls, style: Style, device_config: DeviceConfig) -> Self:
        card = style.card
        network = load_generator(style)
        return cls(network, style.color_statistics, card.labels, card.width, device_config, style.appearance_bank)

    def get_minibatch_size(self, size: Size) -> int:
        pixel_count = math.prod(self._get_working_size(size))
        return max(1, _MINIBATCH_PIXELS[self._device_config.device.type] // pixel_count)

    def prepare_input(
        self,
        layout: Layout,
        rng: np.random.Generator,
        condition_index: int | None = None,
        compose_layout: "Callable[[Layout, int, np.random.Generator], Composite] | None" = None,
        has_ego_vehicle: bool = True,
    ) -> GeneratorInput:
        """The preprocessing, which does not use torch or the device lock."""
        bank = self._appearance_bank
        labels = self._labels
        # Separate generators leave the noise unchanged when an edit adds a region.
        color_rng, composite_rng = rng.spawn(2)
        reference_index = self._color_statistics.sample_reference(color_rng, condition_index)
        if bank:
            layout = draw_ego_vehicle(layout, bank.ego_masks_NHW[reference_index] * has_ego_vehicle, labels)
        working_size = self._get_working_size(layout.size)
        working_layout = layout.fit_to_size(working_size)
        composite = None
        if compose_layout:
            composite = compose_layout(working_layout, reference_index, composite_rng)
            working_layout = composite.layout
            layout = replace(working_layout, regions_HW=resize_mask(working_layout.regions_HW, layout.size))
        if bank:
            appearance = bank.sample_appearance(working_layout, reference_index, labels, color_rng)
            noise_offsets_2 = rng.integers(NOISE_OFFSET_COUNT, size=2)
            left, top = rng.integers(*_MARGIN_OFFSET_RANGE, size=2).tolist()
            padded_layout = working_layout.pad_to_multiple(STRIDE, STRIDE, (left, top))
            conditioning = Conditioning(padded_layout, appearance, working_size, (-left, -top), noise_offsets_2)
        else:
            colors_R3 = self._color_statistics.sample_region_colors(
                reference_index, layout.classes_R, labels.is_thing[layout.classes_R], color_rng
            )
            left = top = 0
            padded_layout = working_layout.pad_to_multiple(STRIDE)
            conditioning = build_conditioning(padded_layout, colors_R3, labels, rng, working_size)
        if composite:
            colors_R3 = conditioning.appearance.colors_R3
            colors_R3[:] = composite.match_region_colors(colors_R3)
        return GeneratorInput(layout, conditioning, composite, (left, top))

    @torch.inference_mode()
    def synthesize_images(self, inputs: Sequence[GeneratorInput]) -> list[GeneratedImage]:
        """Run one forward pass. All layouts must have the same size."""
        size = inputs[0].layout.size
        working_size = self._get_working_size(size)
        conditionings = [generator_input.conditioning for generator_input in inputs]
        offsets = [generator_input.output_offset for generator_input in inputs]
        with self._device_lock:
            tensors = upload_conditionings(conditionings, self._device_config)
            outputs_B3HW = self._network(self._build_input(tensors))
            images_B3HW = torch.stack(
                [
                    output_3HW.narrow(2, left, working_size.width).narrow(1, top, working_size.height)
                    for output_3HW, (left, top) in zip(outputs_B3HW, offsets, strict=True)
                ]
            )
            wait_for_arrays = self._device_config.start_download(
                quantize_images(images_B3HW), images_B3HW.sum().isfinite()
            )
            del tensors, outputs_B3HW, images_B3HW
        images_BHW3, is_finite = wait_for_arrays()
        if not is_finite:
            raise JobError("the style's generator produced non-finite pixel values; train the style again")
        results = []
        for output_HW3, generator_input in zip(images_BHW3, inputs, strict=True):
            composite = generator_input.composite
            image_HW3 = composite.overlay_on(output_HW3) if composite else output_HW3
            results.append(GeneratedImage(resize_image(image_HW3, size), generator_input.layout))
        return results

    def _get_working_size(self, size: Size) -> Size:
        """Textures have the scale of the training images, so small images are generated at that width and resized."""
        return size.scale_to_width(max(size.width, min(self._width, size.width * MAX_SIDE // size.height)))
