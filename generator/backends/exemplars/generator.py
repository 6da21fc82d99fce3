"""The `exemplars` and `mixed` back ends. Their images contain pixels of the style's training images."""

from functools import partial

from generator.backends.base import GenerationRequest
from generator.backends.exemplars.compositing import ExemplarCompositor
from generator.backends.exemplars.index import ExemplarIndex
from generator.backends.registry import choose_backend
from generator.backends.unet.generator import UNetGenerator
from generator.backends.unet.synthesizer import GeneratorInput
from generator.objects.bank import ObjectBank
from generator.style.style import Style
from scenemill.training.device import DeviceConfig


class ExemplarGenerator(UNetGenerator):
    """Composites exemplar patches, and uses the U-Net for the remaining pixels. Objects take their patch's outline."""

    def __init__(self, style: Style, device_config: DeviceConfig) -> None:
        super().__init__(style, device_config)
        assert style.exemplars
        labels = style.card.labels
        index = ExemplarIndex(style.exemplars, labels)
        object_bank = ObjectBank(style.bank_entries, index.load_exemplar, labels)
        self._compositor = ExemplarCompositor(index, object_bank, style.color_statistics, labels)

    def _prepare_input(self, request: GenerationRequest) -> GeneratorInput:
        compose_layout = (
            partial(self._compositor.compose_layout, request.graph) if self._should_composite(request) else None
        )
        rng = request.seed.make_rng()
        return self._synthesizer.prepare_input(
            request.layout, rng, request.condition_index, compose_layout, request.has_ego_vehicle
        )

    def _should_composite(self, request: GenerationRequest) -> bool:
        return True


class MixedGenerator(ExemplarGenerator):
    """Chooses `neural` or `exemplars` per sample. One forward pass serves both kinds in a minibatch."""

    def _should_composite(self, request: GenerationRequest) -> bool:
        return choose_backend("mixed", request.seed.seed, request.seed.sample_index) == "exemplars"
