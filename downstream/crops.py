"""Class-balanced sampling of training crops, and their augmentation on the device.

The host only draws a few numbers for each crop. Shapes: B minibatch, N images, C classes, P points, H and W pixels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from scenemill.config.segmenter_training import SegmenterTrainingConfig
from scenemill.core.labels import IGNORE
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.core.size import Size
from scenemill.training.cuda_graph import NamedTensors
from scenemill.training.device import DeviceConfig
from scenemill.training.scaled_images import ScaledImages

MAX_CLASS_WEIGHT = 8
_ANCHOR_COUNT = 32
_CACHE_FRACTION = 1 / 16
"""Of a GPU's memory, for the images of each training set."""
_PADDING_GRAY = 128
_LUMA_WEIGHTS = 0.299, 0.587, 0.114


@dataclass(frozen=True)
class TrainingSet:
    images: ScaledImages
    pixels_NC: np.ndarray | None = None
    """The pixel count of each class in each image. Without it, classes are not balanced."""

    def compute_class_weights(self, exponent: float) -> np.ndarray | None:
        """Return (C,) weights, from 1 for the most frequent class to at most MAX_CLASS_WEIGHT."""
        if self.pixels_NC is None:
            return None
        pixels_C = self.pixels_NC.sum(axis=0).clip(min=1)
        return np.minimum((pixels_C.max() / pixels_C) ** exponent, MAX_CLASS_WEIGHT).astype(np.float32)


@dataclass(frozen=True)
class Crop:
    sampler: "CropSampler"
    image_index: int
    left: int
    top: int
    """`left` and `top` are in the pixels of the image before it is scaled."""
    scale: float
    is_flipped: bool
    color_factors: tuple[float, ...]
    """Of brightness, contrast and saturation."""
    pixels_HW4: np.ndarray | None
    """The image with its mask as the last channel; None if it is already on the device."""


class CropSampler:
    """Draws the crops of one training set, and caches its images on a GPU for as long as they fit."""

    def __init__(self, data: TrainingSet, config: SegmenterTrainingConfig, device_config: DeviceConfig) -> None:
        self._images = data.images
        self._config = config
        self._device_config = device_config
        self._anchors: dict[tuple[int, int], np.ndarray] = {}
        self._cached_pixels: dict[int, torch.Tensor] = {}
        self._free_cache_bytes = 0.0
        if device_config.device.type == "cuda":
            memory_bytes = torch.cuda.get_device_properties(device_config.device).total_memory
            self._free_cache_bytes = _CACHE_FRACTION * memory_bytes
        self._class_crop_fraction = 0.0
        if data.pixels_NC is not None and data.pixels_NC.any():
            self._class_crop_fraction = config.class_crop_fraction or 0
            self._cumulative_classes_C = np.cumsum(data.pixels_NC.any(axis=0))
            self._cumulative_images_CN = np.sqrt(data.pixels_NC.T).cumsum(axis=1)

    def sample_crop(self, rng: np.random.Generator) -> Crop:
        """Thread-safe. A class crop draws a class uniformly, then an image that has it, then one of its pixels."""
        config = self._config
        anchors_P2 = np.zeros((0, 2))
        if rng.random() < self._class_crop_fraction:
            class_index = _sample_index(self._cumulative_classes_C, rng)
            image_index = _sample_index(self._cumulative_images_CN[class_index], rng)
            anchors_P2 = self._find_anchors(image_index, class_index)
        else:
            image_index = int(rng.integers(len(self._images)))
        pixels_HW4 = None if image_index in self._cached_pixels else np.dstack(self._images[image_index])
        height, width, _ = (self._cached_pixels[image_index] if pixels_HW4 is None else pixels_HW4).shape
        scale = config.scale_jitter ** rng.uniform(-1, 1)
        window_2 = np.divide(config.crop, scale)
        max_offset_2 = np.maximum(0, (width, height) - window_2).astype(int)
        if len(anchors_P2):
            offset_2 = np.clip(rng.choice(anchors_P2) - rng.uniform(0.15, 0.85, 2) * window_2, 0, max_offset_2)
        else:
            offset_2 = rng.integers(max_offset_2 + 1)
        left, top = map(int, offset_2)
        color_factors = tuple(1 + rng.uniform(-config.color_jitter, config.color_jitter, 3))
        return Crop(self, image_index, left, top, scale, rng.random() < 0.5, color_factors, pixels_HW4)

    def load_window(self, crop: Crop, size: Size) -> torch.Tensor:
        """Return (H, W, 4) pixels on the device, from the crop's corner; fewer than `size` at the image's edge."""
        window = np.s_[crop.top : crop.top + size.height, crop.left : crop.left + size.width]
        if crop.pixels_HW4 is not None and crop.image_index not in self._cached_pixels:
            if crop.pixels_HW4.nbytes > self._free_cache_bytes:
                return self._device_config.to_tensor(np.ascontiguousarray(crop.pixels_HW4[window]))
            self._cached_pixels[crop.image_index] = self._device_config.to_tensor(crop.pixels_HW4)
            self._free_cache_bytes -= crop.pixels_HW4.nbytes
        return self._cached_pixels[crop.image_index][window]

    def _find_anchors(self, image_index: int, class_index: int) -> np.ndarray:
        """Return (P, 2) x and y of some pixels of the class. P is 0 if the class vanished in downscaling."""
        key = image_index, class_index
        if key not in self._anchors:
            points_P2 = np.argwhere(self._images[image_index][1] == class_index)[:, ::-1]
            self._anchors[key] = points_P2[get_evenly_spaced_indices(len(points_P2), _ANCHOR_COUNT)].astype(np.int16)
        return self._anchors[key]


def render_crops(
    crops: Sequence[Crop], config: SegmenterTrainingConfig, device_config: DeviceConfig
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (B, 3, H, W) channels-last images in [-1, 1] and (B, H, W) masks, without waiting for the device."""
    return augment_windows(upload_windows(crops, config, device_config), config.crop)


def upload_windows(crops: Sequence[Crop], config: SegmenterTrainingConfig, device_config: DeviceConfig) -> NamedTensors:
    """Return the input of `augment_windows`, whose shapes are the same in every step."""
    window_size = Size(*(math.ceil(side * config.scale_jitter) for side in config.crop))
    shape = len(crops), window_size.height, window_size.width, 4
    windows_BHW4 = torch.full(shape, _PADDING_GRAY, dtype=torch.uint8, device=device_config.device)
    windows_BHW4[..., 3].fill_(IGNORE)
    for row, crop in enumerate(crops):
        pixels_HW4 = crop.sampler.load_window(crop, window_size)
        windows_BHW4[row, : pixels_HW4.shape[0], : pixels_HW4.shape[1]] = pixels_HW4
    parameters = np.array([(crop.scale, crop.is_flipped, *crop.color_factors) for crop in crops], np.float32)
    return {"windows": windows_BHW4, "parameters": device_config.to_tensor(parameters)}


def augment_windows(inputs: NamedTensors, crop_size: Size) -> tuple[torch.Tensor, torch.Tensor]:
    """Scale, flip and colour-jitter the windows. The result is that of `render_crops`."""
    windows_BHW4 = inputs["windows"]
    _, window_height, window_width, _ = windows_BHW4.shape
    scales_B111, flips_B111, *color_factors = inputs["parameters"].T[..., None, None, None]

    def compute_grid_coordinates(centers: torch.Tensor, window_side: int) -> torch.Tensor:
        return (centers / scales_B111).clamp(0.5, window_side - 0.5) * (2 / window_side) - 1

    columns_W1, rows_H1 = (torch.arange(side, device=windows_BHW4.device)[:, None] + 0.5 for side in crop_size)
    x_B1W1 = compute_grid_coordinates(columns_W1.lerp(columns_W1.flip(0), flips_B111), window_width)
    y_BH11 = compute_grid_coordinates(rows_H1[:, None], window_height)
    grid_BHW2 = torch.cat(torch.broadcast_tensors(x_B1W1, y_BH11), dim=3)
    windows_B4HW = windows_BHW4.permute(0, 3, 1, 2).float()
    images_B3HW = functional.grid_sample(windows_B4HW[:, :3], grid_BHW2, "bilinear", align_corners=False) / 255
    masks_B1HW = functional.grid_sample(windows_B4HW[:, 3:], grid_BHW2, "nearest", align_corners=False)
    images_B3HW = _jitter_colors(images_B3HW, *color_factors) * 2 - 1
    return images_B3HW.contiguous(memory_format=torch.channels_last), masks_B1HW[:, 0].long()


def _jitter_colors(
    images_B3HW: torch.Tensor, brightness_B111: torch.Tensor, contrast_B111: torch.Tensor, saturation_B111: torch.Tensor
) -> torch.Tensor:
    """Values are in [0, 1]."""
    red, green, blue = (
        channel * weight for channel, weight in zip(images_B3HW.split(1, 1), _LUMA_WEIGHTS, strict=True)
    )
    luma_B1HW = red + green + blue
    images_B3HW = torch.lerp(luma_B1HW, images_B3HW, saturation_B111)
    images_B3HW = torch.lerp(luma_B1HW.mean((2, 3), keepdim=True), images_B3HW, contrast_B111)
    return (images_B3HW * brightness_B111).clamp(0, 1)


def _sample_index(cumulative_weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1], side="right"))
