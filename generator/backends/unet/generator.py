"""The `neural` back end. It preserves every outline of the layout."""

from collections.abc import Sequence

from generator.backends.base import GeneratedMinibatch, GenerationRequest
from generator.backends.unet.synthesizer import GeneratorInput, UNetSynthesizer
from generator.style.style import Style
from scenemill.core.size import Size
from scenemill.training.device import DeviceConfig


class UNetGenerator:
    def __init__(self, style: Style, device_config: DeviceConfig) -> None:
        self._synthesizer = UNetSynthesizer.from_style(style, device_config)

    def get_minibatch_size(self, size: Size) -> int:
        return self._synthesizer.get_minibatch_size(size)

    def generate_images(self, requests: Sequence[GenerationRequest]) -> GeneratedMinibatch:
        inputs = [self._prepare_input(request) for request in requests]
        return GeneratedMinibatch.from_images(self._synthesizer.synthesize_images(inputs))

    def _prepare_input(self, request: GenerationRequest) -> GeneratorInput:
        return self._synthesizer.prepare_input(
            request.layout, request.seed.make_rng(), request.condition_index, has_ego_vehicle=request.has_ego_vehicle
        )
