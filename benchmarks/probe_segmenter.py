"""A fixed class-weighted segmenter training, independent of the presets of `score`, for comparing training sets.

Shapes: N images, B minibatch, C classes, H and W pixels.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch.nn import functional

from downstream.metrics import compute_confusion
from scenemill.core.labels import IGNORE
from scenemill.training.backbones import RESNET18, load_pretrained
from scenemill.training.blocks import load_resnet18_weights
from scenemill.training.device import DeviceConfig
from scenemill.training.scaled_images import resize_to_width
from scenemill.training.small_segmenter import SmallSegmenter

_WIDTH = 384
_BATCH_SIZE = 8
_CROP_SIDE = 128
_SCALE_JITTER = 1.4
_COLOR_JITTER = 0.3
_MAX_CLASS_WEIGHT = 8

Samples = tuple[torch.Tensor, torch.Tensor]
"""uint8 (N, H, W, 3) images and (N, H, W) masks."""


def stack_samples(samples: Iterable[tuple[np.ndarray, np.ndarray]], device_config: DeviceConfig) -> Samples:
    images, masks = zip(*(resize_to_width(image, mask, _WIDTH) for image, mask in samples), strict=True)
    return device_config.to_tensor(np.stack(images)), device_config.to_tensor(np.stack(masks))


def train_segmenter(samples: Samples, class_count: int, step_count: int, seed: int) -> SmallSegmenter:
    images_NHW3, masks_NHW = samples
    device = images_NHW3.device
    torch.manual_seed(seed)
    network = SmallSegmenter(class_count)
    load_resnet18_weights(network, load_pretrained(RESNET18).state_dict())
    network.to(device).train()
    pixels_C = torch.bincount(masks_NHW[:, ::4, ::4].flatten().long(), minlength=256)[:class_count].clamp(min=1)
    weights_C = ((pixels_C.max() / pixels_C) ** 0.3).clamp(max=_MAX_CLASS_WEIGHT)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=step_count)
    for _ in range(step_count):
        indices_B = torch.randint(len(masks_NHW), (_BATCH_SIZE,), device=device)
        images_B3HW, masks_BHW = _augment_samples(images_NHW3[indices_B], masks_NHW[indices_B])
        losses_BHW = functional.cross_entropy(
            network(images_B3HW), masks_BHW, weights_C, ignore_index=IGNORE, reduction="none"
        )
        optimizer.zero_grad()
        losses_BHW.mean().backward()
        optimizer.step()
        schedule.step()
    return network.eval()


@torch.inference_mode()
def compute_confusions(network: SmallSegmenter, samples: Samples, class_count: int) -> np.ndarray:
    """Return the (N, C, C + 1) confusion matrix of every image."""
    confusions = []
    for images_BHW3, masks_BHW in zip(*(tensor.split(_BATCH_SIZE) for tensor in samples), strict=True):
        predictions_BHW = network(images_BHW3.permute(0, 3, 1, 2) / 127.5 - 1).argmax(1).byte().cpu().numpy()
        pairs = zip(masks_BHW.cpu().numpy(), predictions_BHW, strict=True)
        confusions += [compute_confusion(mask_HW, prediction_HW, class_count) for mask_HW, prediction_HW in pairs]
    return np.stack(confusions)


def _augment_samples(images_BHW3: torch.Tensor, masks_BHW: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    count, height, width = masks_BHW.shape
    scale, flip, x, y, gain, contrast, saturation = 2 * torch.rand(7, count, device=masks_BHW.device) - 1
    extent_x, extent_y = (_SCALE_JITTER**scale * _CROP_SIDE / side for side in (width, height))
    zero = torch.zeros_like(scale)
    entries = extent_x * flip.sign(), zero, x * (1 - extent_x), zero, extent_y, y * (1 - extent_y)
    shape = [count, 1, _CROP_SIDE, _CROP_SIDE]
    grid_BHW2 = functional.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), shape, align_corners=False)
    masks_B1HW = functional.grid_sample(masks_BHW[:, None].float(), grid_BHW2, "nearest", "border", False)
    images_B3HW = functional.grid_sample(
        images_BHW3.permute(0, 3, 1, 2) / 127.5, grid_BHW2, "bilinear", "border", False
    )
    for mean_axes, strength in (((1,), saturation), ((1, 2, 3), contrast)):
        means = images_B3HW.mean(mean_axes, keepdim=True)
        images_B3HW = means + (images_B3HW - means) * (1 + _COLOR_JITTER * strength.view(-1, 1, 1, 1))
    images_B3HW = images_B3HW * (1 + _COLOR_JITTER * gain.view(-1, 1, 1, 1))
    return images_B3HW.clamp(0, 2) - 1, masks_B1HW[:, 0].long()
