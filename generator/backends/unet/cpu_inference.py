"""Equivalent layers that make the U-Net's fp32 forward pass faster on a CPU. They cannot be trained.

Shapes: B minibatch, I input and O output channels, H and W pixels, K classes, S taps of a kernel.
"""

from functools import lru_cache

import torch
from torch import nn
from torch.nn import functional

from generator.backends.unet.network import GeneratorUNet
from scenemill.training.winograd import FrozenWinogradConv2d

_MIN_WINOGRAD_CHANNELS = 64
"""With fewer channels, the transforms cost as much as they save."""


class _ClassLookupConv2d(nn.Module):
    """Convolves a compact input. On one-hot channels, a convolution is a sum of one weight vector for each tap."""

    def __init__(self, conv: nn.Conv2d, one_hot_count: int) -> None:
        super().__init__()
        self._conv = conv
        self._padding_class = one_hot_count
        self._dense_weights = conv.weight[:, one_hot_count:].clone(memory_format=torch.channels_last)
        weights_SKO = functional.pad(conv.weight[:, :one_hot_count].flatten(2).permute(2, 1, 0), (0, 0, 0, 1))
        self._class_weights = weights_SKO.flatten(0, 1).contiguous()
        self._tap_offsets_S = torch.arange(len(weights_SKO), dtype=torch.int32) * (one_hot_count + 1)

    def forward(self, inputs_BIHW: torch.Tensor) -> torch.Tensor:
        conv = self._conv
        kernel_size, stride, padding = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        output_BOHW = functional.conv2d(inputs_BIHW[:, 1:], self._dense_weights, conv.bias, stride, padding)
        classes_BHW = functional.pad(inputs_BIHW[:, 0].int(), [padding] * 4, value=self._padding_class)
        windows_BHWS = _make_window_indices(classes_BHW.shape, kernel_size, stride)
        rows = classes_BHW.flatten().index_select(0, windows_BHWS.flatten()).view(-1, kernel_size**2)
        sums = functional.embedding_bag(rows.add_(self._tap_offsets_S), self._class_weights, mode="sum")
        return output_BOHW.add_(sums.view(*windows_BHWS.shape[:3], -1).permute(0, 3, 1, 2))


@lru_cache(maxsize=4)
def _make_window_indices(shape: torch.Size, kernel_size: int, stride: int) -> torch.Tensor:
    """Return (B, H, W, S) flat pixel indices. Selecting by them is several times faster than copying unfolded views."""
    indices_BHW = torch.arange(shape.numel(), dtype=torch.int32).view(shape)
    return indices_BHW.unfold(1, kernel_size, stride).unfold(2, kernel_size, stride).flatten(3)


def freeze_for_cpu(network: GeneratorUNet) -> None:
    """Replace layers in place. The network then takes the output of `build_compact_input`."""
    network.requires_grad_(False)
    for name, conv in list(network.named_modules()):
        if not isinstance(conv, nn.Conv2d):
            continue
        if conv is network.down[0]:
            network.set_submodule(name, _ClassLookupConv2d(conv, network.input_format.one_hot_count))
        elif (conv.kernel_size, conv.stride) == ((3, 3), (1, 1)) and conv.out_channels >= _MIN_WINOGRAD_CHANNELS:
            network.set_submodule(name, FrozenWinogradConv2d(conv))
