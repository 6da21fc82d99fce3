"""A loss on the patterns that the U-Net's strides and padding leave at the same pixels of every image.

The discriminator judges one patch at a time, so it cannot see that a faint pattern recurs.
Shapes: B minibatch, H and W pixels.
"""

import torch
from torch.nn import functional

_WINDOW_SIDE = 15
_MIN_CONTRAST = 0.01


def compute_texture_correlation(images_B3HW: torch.Tensor) -> torch.Tensor:
    """Return the mean correlation between the high-pass textures of two different images, at the same pixels."""
    grey_B1HW = images_B3HW.mean(1, keepdim=True)
    textures_B1HW = grey_B1HW - _apply_box_filter(grey_B1HW)
    # A pattern is visible only on smooth surfaces, so those count as much as detailed ones.
    textures_B1HW = textures_B1HW / (_apply_box_filter(textures_B1HW.detach().square()).sqrt() + _MIN_CONTRAST)
    pair_count = max(1, len(images_B3HW) * (len(images_B3HW) - 1))
    return (textures_B1HW.sum(0).square() - textures_B1HW.square().sum(0)).mean() / pair_count


def _apply_box_filter(values_B1HW: torch.Tensor) -> torch.Tensor:
    for height, width in ((_WINDOW_SIDE, 1), (1, _WINDOW_SIDE)):
        padding = height // 2, width // 2
        values_B1HW = functional.avg_pool2d(values_B1HW, (height, width), 1, padding, count_include_pad=False)
    return values_B1HW
