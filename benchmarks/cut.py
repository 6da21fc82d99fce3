"""Baseline: the forward pass of a CUT-style generator with random weights. Prints images per second by precision."""

import json
import sys
import time

import torch
from torch import nn

from scenemill.training.device import select_device


def _make_conv_norm_relu(conv: nn.Module) -> list[nn.Module]:
    return [conv, nn.InstanceNorm2d(conv.out_channels), nn.ReLU(inplace=True)]


class _CutResidualBlock(nn.Sequential):
    def __init__(self) -> None:
        first, second = (
            _make_conv_norm_relu(nn.Conv2d(256, 256, 3, padding=1, padding_mode="reflect")) for _ in range(2)
        )
        super().__init__(*first, *second[:2])

    def forward(self, features_BCHW: torch.Tensor) -> torch.Tensor:
        return features_BCHW + super().forward(features_BCHW)


def build_generator() -> nn.Module:
    """ResNet, 9 blocks, 64 channels. Strided convolutions stand in for CUT's slower blurred resampling."""
    return nn.Sequential(
        *_make_conv_norm_relu(nn.Conv2d(3, 64, 7, padding=3, padding_mode="reflect")),
        *_make_conv_norm_relu(nn.Conv2d(64, 128, 3, 2, 1)),
        *_make_conv_norm_relu(nn.Conv2d(128, 256, 3, 2, 1)),
        *(_CutResidualBlock() for _ in range(9)),
        *_make_conv_norm_relu(nn.ConvTranspose2d(256, 128, 3, 2, 1, 1)),
        *_make_conv_norm_relu(nn.ConvTranspose2d(128, 64, 3, 2, 1, 1)),
        nn.Conv2d(64, 3, 7, padding=3, padding_mode="reflect"),
        nn.Tanh(),
    )


@torch.inference_mode()
def measure_images_per_second(device: torch.device, dtype: torch.dtype, memory_format: torch.memory_format) -> float:
    model = build_generator().to(device, dtype, memory_format=memory_format).eval()
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 1) == 11.4
    images_B3HW = torch.randn(1 if device.type == "cpu" else 16, 3, 256, 512).to(
        device, dtype, memory_format=memory_format
    )
    times = []
    for _ in range(6):
        started = time.perf_counter()
        model(images_B3HW).sum().item()
        times.append(time.perf_counter() - started)
    return len(images_B3HW) / min(times)


if __name__ == "__main__":
    device_config = select_device(sys.argv[1])
    device = device_config.device
    memory_formats = torch.contiguous_format, torch.channels_last
    # Emulated bf16 takes minutes, and never wins.
    dtypes = {"fp32": torch.float32, device_config.precision: device_config.dtype}
    print(
        json.dumps(
            {
                name: max(measure_images_per_second(device, dtype, memory_format) for memory_format in memory_formats)
                for name, dtype in dtypes.items()
            }
        )
    )
