"""Dilated residual networks (Yu, Koltun and Funkhouser, 2017), as encoders for segmentation-models-pytorch.

Shapes: B minibatch, C channels, H and W pixels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from segmentation_models_pytorch import encoders
from segmentation_models_pytorch.encoders._base import EncoderMixin
from torch import nn

from scenemill.training.blocks import ResidualBlock, make_conv_bn_relu, make_stage

VARIANTS = {"drn-a-18": "a", "drn-c-26": "c", "drn-d-22": "d"}
OUTPUT_CHANNELS = 512


class DRN(nn.Module, EncoderMixin):
    """Variant A is ResNet-18 with its last two strides replaced by dilation.

    Variants C and D also replace the max pooling and add layers that remove gridding artifacts.
    """

    def __init__(self, variant: Literal["a", "c", "d"], depth: int = 5, output_stride: int = 8) -> None:
        nn.Module.__init__(self)
        EncoderMixin.__init__(self)
        self._depth = depth
        self._output_stride = 8
        self._out_channels = [3, 64 if variant == "a" else 32, 64, 128, 256, OUTPUT_CHANNELS]
        self.pool: nn.Module = nn.Identity()
        if variant == "a":
            self.stem = make_conv_bn_relu(3, 64, 7, stride=2)
            self.pool = nn.MaxPool2d(3, 2, 1)
            self.layer1 = make_stage(64, 64)
            self.degrid = nn.Sequential()
        else:
            make_block = ResidualBlock if variant == "c" else make_conv_bn_relu
            self.stem = nn.Sequential(make_conv_bn_relu(3, 16, 7), make_block(16, 16), make_block(16, 32, stride=2))
            self.layer1 = make_stage(32, 64, stride=2)
            make_degrid_block = partial(ResidualBlock, residual=False) if variant == "c" else make_conv_bn_relu
            self.degrid = nn.Sequential(
                make_degrid_block(OUTPUT_CHANNELS, OUTPUT_CHANNELS, dilation=2),
                make_degrid_block(OUTPUT_CHANNELS, OUTPUT_CHANNELS),
            )
        self.layer2 = make_stage(64, 128, stride=2)
        self.layer3 = make_stage(128, 256, dilation=2)
        self.layer4 = make_stage(256, OUTPUT_CHANNELS, dilation=4)

    def forward(self, images_B3HW: torch.Tensor) -> list[torch.Tensor]:
        """Return the features at strides 1, 2, 4, 8, 8 and 8."""
        features = [images_B3HW, self.stem(images_B3HW)]
        features.append(self.layer1(self.pool(features[-1])))
        features.append(self.layer2(features[-1]))
        features.append(self.layer3(features[-1]))
        features.append(self.degrid(self.layer4(features[-1])))
        return features[: self._depth + 1]

    def get_stages(self) -> dict[int, Sequence[nn.Module]]:
        """No stage is left for a decoder to dilate."""
        return {}


encoders.encoders.update(
    {
        name: {"encoder": DRN, "pretrained_settings": {}, "params": {"variant": variant}}
        for name, variant in VARIANTS.items()
    }
)
