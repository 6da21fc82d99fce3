"""The generator network: a U-Net from classes and region colours to pixels.

Shapes: B minibatch, C channels, H and W pixels.
"""

import itertools
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from generator.backends.unet.conditioning import COLOR_CHANNELS, NOISE_CHANNEL, InputFormat
from scenemill.config.training import GeneratorSize


class Level(NamedTuple):
    channel_count: int
    block_count: int = 1


LEVELS: dict[GeneratorSize, tuple[Level, ...]] = {
    "small": (Level(32), Level(64), Level(128), Level(160), Level(192)),
    "large": (Level(64), Level(128, 2), Level(192, 2), Level(256, 2), Level(320, 2)),
}
"""At strides 2 to 32. No layer runs at full resolution, where it would dominate the run time."""
STRIDE = 32


def _make_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2)
    nn.init.normal_(conv.weight, std=gain / (in_channels * kernel_size**2) ** 0.5)
    nn.init.zeros_(conv.get_parameter("bias"))
    return conv


def _apply_activation(features: torch.Tensor) -> torch.Tensor:
    return functional.leaky_relu_(features, 0.2)


class _NoiseInjectionBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.noise_gain = nn.Parameter(0.1 * torch.randn(channels, 1, 1))
        self.first = _make_conv(channels, channels, gain=1.4)
        self.second = _make_conv(channels, channels, gain=0.3)

    def forward(self, features_BCHW: torch.Tensor, noise_B1HW: torch.Tensor) -> torch.Tensor:
        dtype = features_BCHW.dtype
        noisy_BCHW = torch.addcmul(features_BCHW, noise_B1HW.to(dtype), self.noise_gain.to(dtype))
        return self.second(_apply_activation(self.first(noisy_BCHW))).add_(features_BCHW)


class GeneratorUNet(nn.Module):
    """Has no normalisation layers, so a sample never depends on the rest of its minibatch."""

    def __init__(self, input_format: InputFormat, size: GeneratorSize = "small") -> None:
        super().__init__()
        self.input_format = input_format
        level_channels = [level.channel_count for level in LEVELS[size]]
        input_channels = (input_format.channel_count, *level_channels[:-1])
        kernel_sizes = [4] + [3] * (len(level_channels) - 1)
        self.down = nn.ModuleList(
            _make_conv(in_channels, out_channels, kernel_size, stride=2, gain=1.4)
            for in_channels, out_channels, kernel_size in zip(input_channels, level_channels, kernel_sizes, strict=True)
        )
        self.blocks = nn.ModuleList(_NoiseInjectionBlock(channels) for channels in level_channels)
        self.extra_blocks = nn.ModuleList(
            nn.ModuleList(_NoiseInjectionBlock(level.channel_count) for _ in range(level.block_count - 1))
            for level in LEVELS[size]
        )
        self.narrow = nn.ModuleList(
            _make_conv(in_channels, out_channels, 1) for out_channels, in_channels in itertools.pairwise(level_channels)
        )
        self.pixels = _make_conv(level_channels[0], 3 * 4, gain=0.03)
        # ICNR initialisation: equal sub-pixel kernels avoid checkerboard artefacts at the start of training.
        self.pixels.weight.data = self.pixels.weight.data[::4].repeat_interleave(4, dim=0)

    def forward(self, inputs_BCHW: torch.Tensor) -> torch.Tensor:
        """Return (B, 3, H, W) images, nominally in [-1, 1]. H and W must be multiples of `STRIDE`."""
        levels = self.encode_input(inputs_BCHW)
        return self.decode_features(levels, inputs_BCHW[:, NOISE_CHANNEL], inputs_BCHW[:, COLOR_CHANNELS])

    def encode_input(self, inputs_BCHW: torch.Tensor) -> list[torch.Tensor]:
        levels = [inputs_BCHW]
        for downsample in self.down:
            levels.append(_apply_activation(downsample(levels[-1])))
        return levels[1:]

    def decode_features(
        self, levels: list[torch.Tensor], noise_B1HW: torch.Tensor, colors_B3HW: torch.Tensor
    ) -> torch.Tensor:
        *skips, features = levels
        for level in reversed(range(len(levels))):
            # The levels read disjoint lattices of one noise map.
            stride = 2 << level
            level_noise_B1HW = noise_B1HW[..., stride // 2 :: stride, ::stride].contiguous()
            for block in (self.blocks[level], *self.extra_blocks[level].children()):
                features = block(features, level_noise_B1HW)
            if level:
                features = functional.interpolate(self.narrow[level - 1](features), scale_factor=2.0).add_(skips.pop())
        # The network predicts only the residual over the region colours.
        return functional.pixel_shuffle(self.pixels(features), 2).add_(colors_B3HW)
