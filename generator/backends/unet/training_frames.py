"""The generator's training data on the device, with its cropping, flipping and colour jitter.

Shapes: N frames, B minibatch, H and W pixels, R regions, C classes.
"""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from generator.backends.unet.conditioning import (
    NOISE_OFFSET_COUNT,
    UNKNOWN_MARKINGS,
    ConditioningTensors,
    expand_noise,
    stack_appearances,
)
from generator.style.appearance import RegionAppearance
from scenemill.config.training import GeneratorTrainingConfig
from scenemill.core.layout import Layout
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.core.size import Size
from scenemill.training.cuda_graph import NamedTensors
from scenemill.training.device import DeviceConfig

_MAX_DEVICE_MEMORY_FRACTION = 0.3
_FOCUS_POINT_COUNT = 8
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class TrainingFrame:
    layout: Layout
    appearance: RegionAppearance
    image_HW3: np.ndarray | None = None
    """None for a simulated layout."""


@dataclass(frozen=True)
class CropSelection:
    """The random values of a minibatch: all that the host computes for a step."""

    integers_B3: np.ndarray
    """The frame's index and two noise offsets."""
    parameters_B8: np.ndarray
    """Left, top, source pixels per crop pixel, flip sign, frame height, has markings, has grids, and contrast."""
    color_matrices_B33: np.ndarray

    def take_first(self, count: int) -> "CropSelection":
        return CropSelection(self.integers_B3[:count], self.parameters_B8[:count], self.color_matrices_B33[:count])


class TrainingFrames:
    """Frames of one width. They are on a CUDA device if they fit, and otherwise in a memory-mapped temporary file."""

    def __init__(
        self,
        frames: Iterable[TrainingFrame],
        frame_count: int,
        max_size: Size,
        class_count: int,
        device_config: DeviceConfig,
    ) -> None:
        self._device_config = device_config
        self._width = max_size.width
        shape = frame_count, max_size.height, max_size.width
        images_NHW3 = _create_memory_map((*shape, 3), np.uint8)
        labels_NHW = _create_memory_map(shape, np.int16)
        self._heights_N = np.zeros(frame_count, int)
        self._has_markings_N = np.zeros(frame_count, bool)
        self._pixels_NC = np.zeros((frame_count, class_count))
        self._focus_points_NCP = np.zeros((frame_count, class_count, _FOCUS_POINT_COUNT), np.int32)
        appearances = []
        has_images = False
        for index, frame in enumerate(frames):
            layout = frame.layout
            height = self._heights_N[index] = layout.size.height
            self._has_markings_N[index] = layout.markings_HW is not None
            labels_NHW[index, :height] = 2 * layout.regions_HW + (
                0 if layout.markings_HW is None else layout.markings_HW
            )
            if frame.image_HW3 is not None:
                images_NHW3[index, :height] = frame.image_HW3
                has_images = True
            appearances.append(frame.appearance)
            self._index_classes(index, layout.classes_R.take(layout.regions_HW[::2, ::2]))
        arrays = {"labels": labels_NHW, **stack_appearances(appearances)}
        if has_images:
            arrays["images"] = images_NHW3
        device = device_config.device
        byte_count = sum(array.nbytes for array in arrays.values())
        fits = device.type == "cuda" and byte_count < _MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        self._tensors = {name: torch.from_numpy(array).to(device if fits else "cpu") for name, array in arrays.items()}

    def __len__(self) -> int:
        return len(self._heights_N)

    @property
    def class_frequencies_C(self) -> np.ndarray:
        return self._pixels_NC.sum(axis=0) / max(1, self._pixels_NC.sum())

    def sample_crops(
        self, count: int, weights_N: np.ndarray, config: GeneratorTrainingConfig, rng: np.random.Generator
    ) -> CropSelection:
        """A frame whose weight is zero is never sampled."""
        indices_B = rng.choice(len(self), count, p=weights_N / weights_N.sum())
        focus_points_B2 = np.full((count, 2), np.nan)
        present_classes = np.flatnonzero(weights_N @ self._pixels_NC)
        for row in np.flatnonzero(rng.random(count) < config.class_uniform_fraction * bool(len(present_classes))):
            class_index = rng.choice(present_classes)
            cumulative_N = np.cumsum(np.sqrt(self._pixels_NC[:, class_index]) * weights_N)
            indices_B[row] = cumulative_N.searchsorted(rng.random() * cumulative_N[-1], side="right")
            pixel_index = self._focus_points_NCP[indices_B[row], class_index, rng.integers(_FOCUS_POINT_COUNT)]
            focus_points_B2[row] = divmod(pixel_index, self._width)[::-1]

        sizes_B2 = np.column_stack([np.full(count, self._width), self._heights_N[indices_B]])
        # Resampling blurs, so half of the crops retain their scale. A crop never exceeds its frame.
        strides_B = config.scale_jitter ** (rng.uniform(-1, 1, count) * (rng.random(count) < 0.5))
        strides_B = np.minimum(strides_B, (sizes_B2 / config.crop).min(axis=1))
        extents_B2 = strides_B[:, None] * config.crop
        # Corners are sampled beyond their limits and clipped, so that the frame's edges are not rare.
        max_corners_B2 = sizes_B2 - extents_B2
        corners_B2 = np.where(
            np.isnan(focus_points_B2),
            rng.uniform(-0.15, 1.15, (count, 2)) * max_corners_B2,
            focus_points_B2 - rng.uniform(0.15, 0.85, (count, 2)) * extents_B2,
        )
        corners_B2 = np.floor(corners_B2.clip(0, max_corners_B2.clip(0)))
        has_markings_B, has_grids_B = rng.random((2, count)) >= config.conditioning_dropout
        gains_B11, saturations_B11 = 1 + rng.uniform(-config.color_jitter, config.color_jitter, (2, count, 1, 1))
        color_matrices_B33 = gains_B11 * (saturations_B11 * np.eye(3) + (1 - saturations_B11) * _LUMA_WEIGHTS)
        parameters = (
            corners_B2,
            strides_B,
            rng.choice([-1, 1], count),
            sizes_B2[:, 1],
            has_markings_B & self._has_markings_N[indices_B],
            has_grids_B,
            1 + rng.uniform(-config.color_jitter, config.color_jitter, count),
        )
        return CropSelection(
            np.column_stack([indices_B, rng.integers(NOISE_OFFSET_COUNT, size=(count, 2))]),
            np.column_stack(parameters).astype(np.float32),
            color_matrices_B33.astype(np.float32),
        )

    def gather_frames(self, selection: CropSelection, crop_size: Size) -> NamedTensors:
        """Return the input of `crop_frames`, on the device."""
        to_tensor = self._device_config.to_tensor
        integers_B3 = to_tensor(selection.integers_B3)
        is_resident = self._tensors["labels"].device == integers_B3.device
        indices_B = (integers_B3 if is_resident else torch.from_numpy(selection.integers_B3))[:, 0]
        tensors = {name: tensor.index_select(0, indices_B) for name, tensor in self._tensors.items()}
        if not is_resident:
            tensors = {name: to_tensor(tensor.numpy()) for name, tensor in tensors.items()}
        return tensors | {
            "noise": expand_noise(integers_B3[:, 1:], crop_size),
            "parameters": to_tensor(selection.parameters_B8),
            "color_matrices": to_tensor(selection.color_matrices_B33),
        }

    def _index_classes(self, index: int, half_mask_HW: np.ndarray) -> None:
        class_count = self._pixels_NC.shape[1]
        self._pixels_NC[index] = np.bincount(half_mask_HW.ravel(), minlength=256)[:class_count]
        for class_index in np.flatnonzero(self._pixels_NC[index]):
            pixel_indices = np.flatnonzero(half_mask_HW == class_index)
            selected = pixel_indices[get_evenly_spaced_indices(len(pixel_indices), _FOCUS_POINT_COUNT)]
            y, x = np.divmod(np.resize(selected, _FOCUS_POINT_COUNT), half_mask_HW.shape[1])
            self._focus_points_NCP[index, class_index] = 2 * (y * self._width + x)


def crop_frames(frames: NamedTensors) -> tuple[ConditioningTensors, torch.Tensor | None]:
    """Return the crops' conditioning and, for real frames, their (B, 3, H, W) images in [-1, 1]."""
    labels_BHW = frames["labels"]
    sample_count, padded_height, width = labels_BHW.shape
    crop_height, crop_width = frames["noise"].shape[1:]
    device = labels_BHW.device
    left, top, stride, flip_sign, height, has_markings, has_grids, contrast = frames["parameters"].T[..., None]
    offsets_BW = (torch.arange(crop_width, device=device) - (crop_width - 1) / 2) * flip_sign + (crop_width - 1) / 2
    columns_BW = (left + offsets_BW * stride).clamp(max=width - 1)
    rows_BH = torch.minimum(top + torch.arange(crop_height, device=device) * stride, height - 1)
    samples_B11 = torch.arange(sample_count, device=device)[:, None, None]
    labels_BHW = labels_BHW[samples_B11, rows_BH.round().long()[..., None], columns_BW.round().long()[:, None]]
    matrices_B133 = (frames["color_matrices"] * contrast[..., None])[:, None]
    offsets_B11 = (1 - contrast[..., None]) * 0.8 - 1

    def transform_colors(colors: torch.Tensor) -> torch.Tensor:
        """The linear part of the jitter, which also scales [0, 255] to [0, 2]."""
        colors_BP13 = colors.reshape(sample_count, -1, 1, 3) / 127.5
        return (colors_BP13 * matrices_B133).sum(3).view(colors.shape)

    conditioning = ConditioningTensors(
        regions_BHW=labels_BHW >> 1,
        markings_BHW=torch.where(has_markings[..., None] > 0, (labels_BHW & 1).float(), UNKNOWN_MARKINGS),
        noise_BHW=frames["noise"],
        x_BW=(2 * columns_BW - width) / width,
        y_BH=(2 * rows_BH - height) / width,
        flip_signs_B=flip_sign[:, 0],
        classes_BR=frames["classes_R"],
        is_thing_BR=frames["is_thing_R"],
        colors_BR3=(transform_colors(frames["colors_R3"]) + offsets_B11).clamp(-1, 1),
        grids_BRGG3=transform_colors(frames["grids_RGG3"]) * has_grids[..., None, None, None],
        boxes_BR4=frames["boxes_R4"],
    )
    if "images" not in frames:
        return conditioning, None
    points = (2 * columns_BW[:, None] + 1) / width - 1, (2 * rows_BH[..., None] + 1) / padded_height - 1
    images_B3HW = functional.grid_sample(
        frames["images"].permute(0, 3, 1, 2).float(),
        torch.stack(torch.broadcast_tensors(*points), dim=3),
        mode="bicubic",
        padding_mode="border",
        align_corners=False,
    )
    images_BHW3 = transform_colors(images_B3HW.permute(0, 2, 3, 1)) + offsets_B11[..., None]
    return conditioning, images_BHW3.clamp(-1, 1).permute(0, 3, 1, 2)


def _create_memory_map(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
