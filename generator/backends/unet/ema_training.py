"""What the paired and the unpaired trainer have in common: the generator's optimiser, schedule and weight average."""

import copy
from collections import defaultdict
from collections.abc import Callable

import torch

from generator.backends.unet.network import GeneratorUNet
from scenemill.training.loop import Trainer
from scenemill.training.schedules import compute_learning_rate_factor

_WARMUP_STEPS = 50
_MAX_UNSCALED_FAN_IN = 64

PreviewCallback = Callable[[GeneratorUNet, int], None]
"""Receives the averaged network and the step."""


def _make_parameter_groups(network: GeneratorUNet) -> list[dict[str, object]]:
    """Scale the learning rate by fan-in: Adam's uniform step size makes wide, unnormalised layers diverge."""
    parameters_by_scale = defaultdict(list)
    for parameter in network.parameters():
        parameters_by_scale[min(1, _MAX_UNSCALED_FAN_IN / parameter[0].numel()) ** 0.5].append(parameter)
    return [{"params": parameters, "scale": scale} for scale, parameters in parameters_by_scale.items()]


class EmaTrainer[Minibatch](Trainer[Minibatch]):
    """Trains a generator and tracks the exponential moving average of its weights, which the style stores."""

    def __init__(self, network: GeneratorUNet, on_preview: PreviewCallback, capturable: bool = False) -> None:
        self._network = network
        self._on_preview = on_preview
        self.ema_network = copy.deepcopy(network).requires_grad_(False)
        self._generator_optimizer = torch.optim.AdamW(
            _make_parameter_groups(network), betas=(0.5, 0.99), weight_decay=0.0, fused=True, capturable=capturable
        )
        self.components = {"painter": network, "average": self.ema_network, "painter_adam": self._generator_optimizer}

    def write_preview(self, step: int) -> None:
        self._on_preview(self.ema_network, step)

    def _compute_learning_rate(self, peak: float, step: int, progress: float) -> float:
        return peak * compute_learning_rate_factor(
            progress, warmup_progress=(step + 1) / _WARMUP_STEPS, decay="linear", decay_fraction=0.5, final_factor=0.1
        )

    @staticmethod
    def _compute_ema_rate(min_rate: float, step: int) -> float:
        return max(min_rate, 10 / (10 + step))

    @torch.no_grad()
    def _update_ema(self, rate: float | torch.Tensor) -> None:
        for average, current in zip(self.ema_network.parameters(), self._network.parameters(), strict=True):
            average.lerp_(current, rate)
