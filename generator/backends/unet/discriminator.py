"""A class-conditional discriminator: small heads on frozen pretrained features, which makes short training enough.

Shapes: B minibatch, C classes of the generator's input, F features, H and W pixels of a level.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torch.nn.utils.parametrizations import spectral_norm

from scenemill.config.training import GeneratorTrainingConfig
from scenemill.core.size import Size
from scenemill.training.backbones import DINOV2, RESNET18, load_pretrained
from scenemill.training.blocks import ImageNetNormalization

_OUTPUT_STRIDE = 8
"""The heads of finer levels downsample to this stride."""
_DINOV2_PATCH_SIDE = 14
_DINOV2_BLOCKS = (2, 5, 8)


class FrozenFeatureExtractor(nn.Module):
    """Shallow features at full resolution and deep ones at half resolution: detail and context at half the cost."""

    def __init__(self, config: GeneratorTrainingConfig, image_size: Size) -> None:
        super().__init__()
        self._depths = (4, 5) if config.deep_features else (2, 4)
        resnet: Any = load_pretrained(RESNET18).eval()
        blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
        for module in (resnet, *blocks):
            module.conv1 = fuse_conv_bn_eval(module.conv1, module.bn1)
            module.bn1 = nn.Identity()
        for block in blocks:
            block.conv2 = fuse_conv_bn_eval(block.conv2, block.bn2)
            block.bn2 = nn.Identity()
        self.normalize = ImageNetNormalization()
        stem = nn.Sequential(resnet.conv1, resnet.act1)
        stages = [stem, nn.Sequential(resnet.maxpool, resnet.layer1), resnet.layer2, resnet.layer3, resnet.layer4]
        self.stages = nn.ModuleList(stages)
        self._dinov2_shape = tuple(side // 15 * _DINOV2_PATCH_SIDE for side in reversed(image_size))
        self.dinov2: Any = load_pretrained(DINOV2, img_size=self._dinov2_shape) if config.dinov2_features else None
        self.eval().requires_grad_(False)

    def forward(self, images_B3HW: torch.Tensor) -> list[torch.Tensor]:
        images_B3HW = self.normalize(images_B3HW).contiguous(memory_format=torch.channels_last)
        levels = []
        for features, depth in zip((images_B3HW, functional.avg_pool2d(images_B3HW, 2)), self._depths, strict=True):
            for stage in list(self.stages)[:depth]:
                features = stage(features)
                levels.append(features)
        if self.dinov2:
            levels += self.dinov2.forward_intermediates(
                functional.interpolate(images_B3HW, self._dinov2_shape, mode="bilinear"),
                indices=list(_DINOV2_BLOCKS),
                norm=True,
                stop_early=True,
                intermediates_only=True,
            )
        return levels


class _SpectralConv2d(nn.Conv2d):
    def forward(self, features_BFHW: torch.Tensor) -> torch.Tensor:
        # Reading the weight runs the power iteration, which needs full precision.
        with torch.autocast(features_BFHW.device.type, enabled=False):
            weight = self.weight
        return self._conv_forward(features_BFHW, weight, self.bias)


class _DiscriminatorHead(nn.Module):
    def __init__(self, in_channels: int, stride: int, out_channels: int) -> None:
        super().__init__()
        first_stride = max(1, stride // 2)
        hidden_channels = 64 if stride > 1 else 128
        self.layers = nn.Sequential(
            spectral_norm(_SpectralConv2d(in_channels, hidden_channels, first_stride, first_stride)),
            nn.LeakyReLU(0.2, inplace=True),
            spectral_norm(_SpectralConv2d(hidden_channels, hidden_channels, 3, stride // first_stride, 1)),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(hidden_channels, out_channels, 1),
        )

    def forward(self, features_BFHW: torch.Tensor) -> torch.Tensor:
        return self.layers(features_BFHW).float()


class FeatureDiscriminator(nn.Module):
    """Scores every location per class, so that a realistic tree is not accepted as a building."""

    scales: torch.Tensor

    def __init__(self, class_count: int, real_features: list[torch.Tensor], image_size: Size) -> None:
        super().__init__()
        strides = [max(1, round(_OUTPUT_STRIDE * level.shape[3] / image_size.width)) for level in real_features]
        self.heads = nn.ModuleList(
            _DiscriminatorHead(level.shape[1], stride, class_count + 1)
            for level, stride in zip(real_features, strides, strict=True)
        )
        # The backbone's levels differ widely in magnitude.
        self.register_buffer("scales", torch.stack([1 / level.float().std() for level in real_features]))

    def forward(self, features: list[torch.Tensor]) -> list[torch.Tensor]:
        """Return (B, C, H, W) logits per level; higher means more realistic as that class."""
        outputs = [head(level * scale) for head, level, scale in zip(self.heads, features, self.scales, strict=True)]
        return [output[:, 1:] + output[:, :1] for output in outputs]

    def compute_feature_distance(
        self, fake_features: list[torch.Tensor], real_features: list[torch.Tensor]
    ) -> torch.Tensor:
        """Return the mean absolute difference of the features, with all levels normalised to one scale."""
        # Moving the channels last gives the gradient the memory format of the features.
        distances = [
            (fake[: len(real)] - real).movedim(1, 3).abs().mean().float()
            for fake, real in zip(fake_features, real_features, strict=True)
        ]
        return (torch.stack(distances) * self.scales).mean()


def pool_class_weights(weights_BCHW: torch.Tensor, logits: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return the loss weights of the ground-truth classes at the size of every level."""
    sizes = [(level.shape[2], level.shape[3]) for level in logits]
    largest_BCHW = functional.adaptive_avg_pool2d(weights_BCHW, max(sizes))
    pooled = {size: functional.adaptive_avg_pool2d(largest_BCHW, size) for size in set(sizes)}
    return [pooled[size] for size in sizes]


def average_over_classes(losses: list[torch.Tensor], weights: list[torch.Tensor]) -> torch.Tensor:
    """Average the (B, C, H, W) losses of all levels. A level's weights may have further samples after those B."""
    averages = [
        (loss * level[: len(loss)]).sum() / level[: len(loss)].sum()
        for loss, level in zip(losses, weights, strict=True)
    ]
    return torch.stack(averages).mean()
