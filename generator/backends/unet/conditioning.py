"""The U-Net's input, expanded on the device from a region map and small tables.

Channels of a pixel, in order: its class, one-hot; in `unet-2`, lane paint, instance boundary and x within its region;
then colour (3), x and y in the frame, y within its object, the object's height, and noise.

Coordinates are in half-widths from the frame's centre, so that a wide crop of a tall image retains them.
Shapes: B minibatch, C channels, H and W pixels, R regions, G cells of a colour grid along one side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
import torch
from torch.nn import functional

from generator.style.appearance import GRID_SIDE, RegionAppearance
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.training.device import DeviceConfig

COLOR_CHANNELS = slice(-8, -5)
NOISE_CHANNEL = slice(-1, None)
_COMMON_CHANNEL_COUNT = 8
"""The trailing channels that both architectures have."""
UNKNOWN_MARKINGS = -0.5
"""The lane paint channel of a layout without markings, for which the network invents them."""
NOISE_OFFSET_COUNT = 1 << 19
_STRUCTURE_CHANNEL_COUNT = 3
_COORDINATE_JITTER = 0.04


@dataclass(frozen=True)
class InputFormat:
    class_count: int
    has_structure: bool = True
    """False for `unet-1`, which lacks the ego vehicle's class, the three structure channels and colour grids."""

    @property
    def one_hot_count(self) -> int:
        """The classes, then unlabelled, then the ego vehicle."""
        return self.class_count + 1 + self.has_structure

    @property
    def channel_count(self) -> int:
        return self.one_hot_count + _STRUCTURE_CHANNEL_COUNT * self.has_structure + _COMMON_CHANNEL_COUNT


@dataclass(frozen=True)
class Conditioning:
    """One sample's input on the host."""

    layout: Layout
    appearance: RegionAppearance
    frame_size: Size
    offset: tuple[int, int]
    """The position (x, y) of the layout's top left corner in the frame."""
    noise: np.ndarray
    """Either (H, W) values, or the (2,) offsets from which `expand_noise` computes them."""


@dataclass(frozen=True)
class ConditioningTensors:
    regions_BHW: torch.Tensor
    markings_BHW: torch.Tensor
    noise_BHW: torch.Tensor
    x_BW: torch.Tensor
    """The position of every column in the frame, before any horizontal flip."""
    y_BH: torch.Tensor
    flip_signs_B: torch.Tensor
    """-1 for a flipped sample, and otherwise 1."""
    classes_BR: torch.Tensor
    is_thing_BR: torch.Tensor
    colors_BR3: torch.Tensor
    """RGB in [-1, 1]."""
    grids_BRGG3: torch.Tensor
    """Offsets from `colors_BR3`."""
    boxes_BR4: torch.Tensor


def build_conditioning(
    layout: Layout,
    colors_R3: np.ndarray,
    labels: LabelSet,
    rng: np.random.Generator,
    frame_size: Size,
    offset: tuple[int, int] = (0, 0),
) -> Conditioning:
    """Condition on flat colours. `layout` is a crop of a frame of `frame_size`, with its corner at `offset` (x, y)."""
    appearance = RegionAppearance.from_flat_colors(layout.classes_R, colors_R3, labels)
    return Conditioning(layout, appearance, frame_size, offset, rng.standard_normal(layout.size[::-1], np.float32))


def upload_conditionings(conditionings: Sequence[Conditioning], device_config: DeviceConfig) -> ConditioningTensors:
    """All layouts must have the same size."""
    to_tensor = device_config.to_tensor
    size = conditionings[0].layout.size
    stacked_tables = stack_appearances([conditioning.appearance for conditioning in conditionings])
    tables = {name: to_tensor(table) for name, table in stacked_tables.items()}

    def upload_coordinates(axis: int) -> torch.Tensor:
        rows = [
            (2 * (np.arange(size[axis]) + item.offset[axis]) - item.frame_size[axis]) / item.frame_size.width
            for item in conditionings
        ]
        return to_tensor(np.array(rows, np.float32))

    layouts = [conditioning.layout for conditioning in conditionings]
    is_unknown_HW = np.full(size[::-1], -1, np.int8)
    markings = [is_unknown_HW if layout.markings_HW is None else layout.markings_HW for layout in layouts]
    noise = to_tensor(np.stack([conditioning.noise for conditioning in conditionings]))
    return ConditioningTensors(
        regions_BHW=to_tensor(np.stack([layout.regions_HW for layout in layouts]).astype(np.int16)),
        markings_BHW=to_tensor(np.stack(markings, dtype=np.int8)).float().clamp_(min=UNKNOWN_MARKINGS),
        noise_BHW=noise if noise.is_floating_point() else expand_noise(noise, size),
        x_BW=upload_coordinates(0),
        y_BH=upload_coordinates(1),
        flip_signs_B=torch.ones(len(layouts), device=device_config.device),
        classes_BR=tables["classes_R"],
        is_thing_BR=tables["is_thing_R"],
        colors_BR3=tables["colors_R3"] / 127.5 - 1,
        grids_BRGG3=tables["grids_RGG3"] / 127.5,
        boxes_BR4=tables["boxes_R4"],
    )


def stack_appearances(appearances: Sequence[RegionAppearance]) -> dict[str, np.ndarray]:
    """Return every field by name, padded to one region count and stacked."""
    region_count = max(len(appearance.classes_R) for appearance in appearances)
    stacked_tables = {}
    for field in fields(RegionAppearance):
        tables = [getattr(appearance, field.name) for appearance in appearances]
        stacked_tables[field.name] = np.zeros((len(tables), region_count, *tables[0].shape[1:]), tables[0].dtype)
        for row, table in zip(stacked_tables[field.name], tables, strict=True):
            row[: len(table)] = table
    return stacked_tables


def expand_noise(offsets_B2: torch.Tensor, size: Size) -> torch.Tensor:
    """Return (B, H, W) standard normal noise: the scaled sum of two windows of one fixed sequence.

    Unlike a device's random generator, this gives a sample the same noise on every device and in every minibatch.
    """
    pixel_count = math.prod(size)
    windows = get_noise_sequence(pixel_count, offsets_B2.device).unfold(0, pixel_count, 1)
    return (windows[offsets_B2[:, 0]] + windows[offsets_B2[:, 1]]).view(-1, size.height, size.width)


@lru_cache(maxsize=8)
def get_noise_sequence(pixel_count: int, device: torch.device) -> torch.Tensor:
    values = make_rng("noise sequence").standard_normal(pixel_count + NOISE_OFFSET_COUNT, np.float32)
    return torch.from_numpy(values * np.float32(0.5**0.5)).to(device)


def build_network_input(tensors: ConditioningTensors, input_format: InputFormat, dtype: torch.dtype) -> torch.Tensor:
    """Return a channels-last (B, C, H, W) tensor, without synchronising with the device."""
    compact_BCHW = build_compact_input(tensors, input_format)
    one_hot_CC = torch.eye(input_format.channel_count, dtype=dtype, device=compact_BCHW.device)
    inputs_BCHW = functional.embedding(compact_BCHW[:, 0].int(), one_hot_CC).permute(0, 3, 1, 2)
    inputs_BCHW[:, input_format.one_hot_count :] = compact_BCHW[:, 1:]
    return inputs_BCHW


def build_compact_input(tensors: ConditioningTensors, input_format: InputFormat) -> torch.Tensor:
    """Like `build_network_input`, in fp32, with one channel of class indices in place of the one-hot channels."""
    sample_count, region_count = tensors.classes_BR.shape
    device = tensors.regions_BHW.device
    row_offsets_B11 = torch.arange(sample_count, dtype=torch.int32, device=device)[:, None, None] * region_count
    rows_BHW = tensors.regions_BHW.int() + row_offsets_B11
    labels_BR2 = torch.stack([tensors.classes_BR.float(), tensors.is_thing_BR.float()], dim=2)
    attributes_BRF = torch.cat([labels_BR2, tensors.colors_BR3, tensors.boxes_BR4], dim=2)
    attributes_FBHW = attributes_BRF.flatten(0, 1).T.contiguous().index_select(1, rows_BHW.flatten())
    attributes_FBHW = attributes_FBHW.view(-1, *rows_BHW.shape)
    classes_BHW, is_thing_BHW, colors_3BHW = attributes_FBHW[0], attributes_FBHW[1], attributes_FBHW[2:5]
    x_BHW, y_BHW = torch.broadcast_tensors(tensors.x_BW[:, None], tensors.y_BH[..., None])
    flip_signs_B11 = tensors.flip_signs_B[:, None, None]
    structure_channels = []
    if input_format.has_structure:
        box_x, box_y, half_width, half_height = attributes_FBHW[5:]
        relative_x_BHW = (x_BHW - box_x) / half_width
        relative_y_BHW = (y_BHW - box_y) / half_height
        colors_3BHW += _sample_grids(tensors.grids_BRGG3, tensors.regions_BHW, relative_x_BHW, relative_y_BHW)
        structure_channels = [
            tensors.markings_BHW,
            _find_instance_boundaries(tensors.regions_BHW, is_thing_BHW),
            relative_x_BHW.clamp(-1, 1) * flip_signs_B11 * is_thing_BHW,
        ]
        # Exact coordinates let the network draw the same streak at the same pixels of every image.
        x_BHW = x_BHW + _COORDINATE_JITTER * tensors.noise_BHW[:, :1, :1]
        y_BHW = y_BHW + _COORDINATE_JITTER * tensors.noise_BHW[:, :1, 1:2]
    run_positions_BHW, run_heights_BHW = _encode_vertical_runs(tensors.regions_BHW)
    channels = [
        classes_BHW,
        *structure_channels,
        *colors_3BHW,
        x_BHW * flip_signs_B11,
        y_BHW,
        run_positions_BHW * is_thing_BHW,
        run_heights_BHW * is_thing_BHW,
        tensors.noise_BHW,
    ]
    return torch.stack(channels, dim=1)


def _sample_grids(
    grids_BRGG3: torch.Tensor, regions_BHW: torch.Tensor, relative_x_BHW: torch.Tensor, relative_y_BHW: torch.Tensor
) -> torch.Tensor:
    """Return (3, B, H, W) bilinear samples of every pixel's grid, from an atlas of the grids stacked vertically."""
    # The outermost cell centres; beyond them, a sample would blend with the next region's grid.
    limit = 1 - 1 / GRID_SIDE
    atlas_y_BHW = (2 * regions_BHW + 1 + relative_y_BHW.clamp(-limit, limit)) / grids_BRGG3.shape[1] - 1
    points_BHW2 = torch.stack([relative_x_BHW.clamp(-limit, limit), atlas_y_BHW], dim=3)
    atlas_B3HW = grids_BRGG3.flatten(1, 2).permute(0, 3, 1, 2).contiguous()
    return functional.grid_sample(atlas_B3HW, points_BHW2, align_corners=False).transpose(0, 1)


def _find_instance_boundaries(regions_BHW: torch.Tensor, is_thing_BHW: torch.Tensor) -> torch.Tensor:
    """Mark the object pixels that have a 4-neighbour in another region."""
    is_boundary_BHW = torch.zeros_like(regions_BHW, dtype=torch.bool)
    for axis in (1, 2):
        length = regions_BHW.shape[axis] - 1
        differs = regions_BHW.narrow(axis, 0, length) != regions_BHW.narrow(axis, 1, length)
        for start in (0, 1):
            is_boundary_BHW.narrow(axis, start, length).logical_or_(differs)
    return is_boundary_BHW * is_thing_BHW


def _encode_vertical_runs(regions_BHW: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return every pixel's relative y within its vertical run of one region, and the run's log length.

    Unlike a bounding box, this still locates roofs and wheels when a training mask merges a row of cars.
    """
    # Scans are several times faster along the contiguous axis.
    regions_BWH = regions_BHW.mT.contiguous()
    run_indices_BWH = functional.pad(regions_BWH[..., 1:] != regions_BWH[..., :-1], (1, 0)).cumsum(2)
    ones_BWH = torch.ones_like(regions_BWH, dtype=torch.float32)
    run_lengths_BWH = torch.zeros_like(ones_BWH).scatter_add_(2, run_indices_BWH, ones_BWH)
    ends_BHW = run_lengths_BWH.cumsum(2).gather(2, run_indices_BWH).mT.contiguous()
    lengths_BHW = run_lengths_BWH.gather(2, run_indices_BWH).mT.contiguous()
    centers_H1 = torch.arange(regions_BHW.shape[1], device=regions_BHW.device)[:, None] + 0.5
    return 1 - 2 * (ends_BHW - centers_H1) / lengths_BHW, lengths_BHW.log2() / 2 - 2
