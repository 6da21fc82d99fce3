"""A ResNet-18 autoencoder for small images. Its latents are the input and output tokens of the image composer.

Shapes: B images, C channels, S image side, D features.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from scenemill.training.blocks import ResidualBlock, make_conv_bn_relu, make_stage

LATENT_DIM = 256
_STRIDE = 32


def _make_upsampling_stage(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return the mirror image of an encoder stage."""
    upsample = nn.ConvTranspose2d(in_channels, out_channels, 2, 2, bias=False)
    return nn.Sequential(
        ResidualBlock(in_channels, in_channels),
        upsample,
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
        ResidualBlock(out_channels, out_channels),
    )


class Autoencoder(nn.Module):
    def __init__(self, channel_count: int, side: int) -> None:
        super().__init__()
        latent_side = math.ceil(side / _STRIDE)
        self._side = side
        self._padding = latent_side * _STRIDE - side
        self.encoder = nn.Sequential(
            make_conv_bn_relu(channel_count, 64, 7, stride=2),
            nn.MaxPool2d(3, 2, 1),
            make_stage(64, 64),
            make_stage(64, 128, stride=2),
            make_stage(128, 256, stride=2),
            make_stage(256, 512, stride=2),
            nn.Flatten(),
            nn.Linear(512 * latent_side**2, LATENT_DIM),
            nn.LayerNorm(LATENT_DIM, elementwise_affine=False),
        )
        self.decoder = nn.Sequential(
            nn.Linear(LATENT_DIM, 512 * latent_side**2),
            nn.Unflatten(1, (512, latent_side, latent_side)),
            _make_upsampling_stage(512, 256),
            _make_upsampling_stage(256, 128),
            _make_upsampling_stage(128, 64),
            make_stage(64, 64),
            nn.ConvTranspose2d(64, channel_count, 4, 4),
        )
        # Zero-initialize residual branches, except in strided blocks, whose shortcuts sample only the top left pixel.
        for block in self.modules():
            if isinstance(block, ResidualBlock) and isinstance(block.downsample, nn.Identity):
                nn.init.zeros_(block.bn2.weight)

    def encode_images(self, images_BCSS: Tensor) -> Tensor:
        """Map values in [0, 1] to (B, D) latents."""
        return self.encoder(functional.pad(images_BCSS, (0, self._padding, 0, self._padding)))

    def decode_latents(self, latents_BD: Tensor) -> Tensor:
        """The output is not clamped to [0, 1]."""
        return self.decoder(latents_BD)[..., : self._side, : self._side]


def compute_reconstruction_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the RMSE. Negative predictions for black pixels are not penalized, because outputs are clamped."""
    return torch.where(target == 0, predicted.relu(), predicted - target).square().mean().sqrt()
