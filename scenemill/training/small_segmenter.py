"""A segmenter with 2.8 M parameters: the network of a style's consistency filter, and the scoring model `fpn-14`.

Shapes: B minibatch, C classes, H and W pixels.
"""

import torch
from torch import nn
from torch.nn import functional

from scenemill.training.blocks import ImageNetNormalization, make_conv_bn_relu, make_stage


class SmallSegmenter(nn.Module):
    """ResNet-18 without its last stage, with a feature pyramid decoder."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.normalize = ImageNetNormalization()
        self.stem = make_conv_bn_relu(3, 64, 7, stride=2)
        self.layer1 = make_stage(64, 64)
        self.layer2 = make_stage(64, 128, stride=2)
        self.layer3 = make_stage(128, 256, stride=2)
        self.narrow = nn.ModuleList(make_conv_bn_relu(channels, 48, 1) for channels in (64, 128, 256))
        self.head = nn.Sequential(make_conv_bn_relu(48, 48), nn.Conv2d(48, class_count, 1))

    def forward(self, images_B3HW: torch.Tensor) -> torch.Tensor:
        """Return (B, C, H, W) logits."""
        features = functional.max_pool2d(self.stem(self.normalize(images_B3HW)), 3, 2, 1)
        levels = []
        for stage, projection in zip((self.layer1, self.layer2, self.layer3), self.narrow, strict=True):
            features = stage(features)
            levels.append(projection(features))
        merged = sum(functional.interpolate(level, levels[0].shape[2:], mode="bilinear") for level in levels)
        return functional.interpolate(self.head(merged).float().contiguous(), images_B3HW.shape[2:], mode="bilinear")
