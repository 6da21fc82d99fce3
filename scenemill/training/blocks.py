"""Residual network layers that depend only on torch. Attribute names match ResNet's so that its weights load."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from scenemill.training.winograd import WinogradConv2d


def _make_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    padding = dilation * (kernel_size // 2)
    conv = WinogradConv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def make_conv_bn_relu(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        _make_conv(in_channels, out_channels, kernel_size, stride, dilation),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class ResidualBlock(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1, residual: bool = True
    ) -> None:
        super().__init__()
        self.conv1 = _make_conv(in_channels, out_channels, 3, stride, dilation)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = _make_conv(out_channels, out_channels, 3, 1, dilation)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample: nn.Module | None = nn.Identity() if residual else None
        if (in_channels, stride) != (out_channels, 1):
            self.downsample = nn.Sequential(
                _make_conv(in_channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels)
            )

    def forward(self, features_BCHW: torch.Tensor) -> torch.Tensor:
        output_BCHW = self.bn2(self.conv2(self.bn1(self.conv1(features_BCHW)).relu_()))
        if self.downsample is not None:
            output_BCHW = output_BCHW.add_(self.downsample(features_BCHW))
        return output_BCHW.relu_()


def make_stage(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        ResidualBlock(in_channels, out_channels, stride, dilation),
        ResidualBlock(out_channels, out_channels, 1, dilation),
    )


def load_resnet18_weights(network: nn.Module, resnet18_state: Mapping[str, torch.Tensor]) -> None:
    """Copy the tensors whose names and shapes match. ResNet's first convolution maps to `network.stem`."""
    stem_names = {"conv1": "stem.0", "bn1": "stem.1"}
    network_state = network.state_dict()
    matching_state = {}
    for name, tensor in resnet18_state.items():
        prefix, _, suffix = name.partition(".")
        target_name = f"{stem_names.get(prefix, prefix)}.{suffix}"
        if target_name in network_state and network_state[target_name].shape == tensor.shape:
            matching_state[target_name] = tensor
    network.load_state_dict(matching_state, strict=False)


class ImageNetNormalization(nn.Module):
    """Maps images in [-1, 1] to the mean and standard deviation that pretrained weights expect (default: ResNet's)."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self, mean: Sequence[float] = (0.485, 0.456, 0.406), std: Sequence[float] = (0.229, 0.224, 0.225)
    ) -> None:
        super().__init__()
        mean_311, std_311 = torch.tensor([mean, std]).view(2, 3, 1, 1)
        self.register_buffer("scale", 0.5 / std_311, persistent=False)
        self.register_buffer("shift", (0.5 - mean_311) / std_311, persistent=False)

    def forward(self, images_B3HW: torch.Tensor) -> torch.Tensor:
        return images_B3HW * self.scale + self.shift
