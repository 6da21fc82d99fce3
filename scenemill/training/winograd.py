"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), with a quarter of the multiplications.

It speeds up wide layers in fp32 on a CPU; see benchmarks/winograd.py. Accelerators and bf16 have faster native kernels.

Shapes: B minibatch, I input and O output channels, H and W pixels, P the 6 points along a tile's side, T tiles.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

_TILE_SIZE = 4
_POINT_COUNT = 6
_MIN_CHANNELS = 128
_MIN_MINIBATCH_PIXELS = 1024
"""With fewer pixels, transforming the weights costs more than it saves."""

# Polynomials are evaluated at these points and at infinity. Small values of mixed sign limit the rounding error.
_INTERPOLATION_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)


def _make_vandermonde_matrix(term_count: int) -> torch.Tensor:
    """Return the (6, term_count) matrix that maps a polynomial's coefficients to its values."""
    finite_rows = _INTERPOLATION_POINTS[:, None] ** torch.arange(term_count)
    return torch.cat([finite_rows, torch.eye(term_count, dtype=torch.float64)[-1:]])


_KERNEL_TRANSFORM_PP9 = (
    torch.kron(_make_vandermonde_matrix(3), _make_vandermonde_matrix(3)).float().view(_POINT_COUNT, _POINT_COUNT, 9)
)

_Transform = tuple[torch.Tensor, torch.Tensor]
"""(P, T, H) for rows and (P, T, W) for columns. Maps pixels to points; its transpose maps points to pixels."""


@lru_cache(maxsize=64)
def _make_axis_transforms(length: int, dilation: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the input and output transforms of one axis. They include padding, dilation and cropping."""
    tile_starts = torch.tensor([start for start in range(length) if start // dilation % _TILE_SIZE == 0])

    def tile_matrix(matrix: torch.Tensor, offset: int) -> torch.Tensor:
        indices = (offset + torch.arange(matrix.shape[1]))[:, None] * dilation + tile_starts
        return torch.tensordot(matrix, (indices[..., None] == torch.arange(length)).double(), 1).float()

    input_transform = tile_matrix(torch.linalg.inv(_make_vandermonde_matrix(_POINT_COUNT)).T, -1)
    output_transform = tile_matrix(_make_vandermonde_matrix(_TILE_SIZE), 0)
    return input_transform, output_transform


def _to_points(pixels_WHBC: torch.Tensor, transform: _Transform, row: int) -> torch.Tensor:
    """Return one row of every tile's points, as (P, tiles in the minibatch, C)."""
    rows, columns = transform
    intermediate = torch.bmm(rows[row].expand(len(pixels_WHBC), -1, -1), pixels_WHBC.flatten(2))
    return (columns.flatten(0, 1) @ intermediate.flatten(1)).view(_POINT_COUNT, -1, pixels_WHBC.shape[3])


def _add_to_pixels(pixels_WHBC: torch.Tensor, transform: _Transform, row: int, points: torch.Tensor) -> None:
    """The transpose of `_to_points`."""
    rows, columns = transform[0][row], transform[1].flatten(0, 1)
    intermediate = (columns.T @ points.view(len(columns), -1)).view(len(pixels_WHBC), len(rows), -1)
    pixels_WHBC.flatten(2).baddbmm_(rows.T.expand(len(pixels_WHBC), -1, -1), intermediate)


def _transform_weights(weights_O9I: torch.Tensor, row: int) -> torch.Tensor:
    """Return the weights at one row of points, as (P, O, I)."""
    return torch.bmm(_KERNEL_TRANSFORM_PP9[row].expand(len(weights_O9I), -1, -1), weights_O9I).transpose(0, 1)


def _to_WHBC(features_BCHW: torch.Tensor) -> torch.Tensor:
    return features_BCHW.permute(3, 2, 0, 1).contiguous()


def _to_BCHW(features_WHBC: torch.Tensor) -> torch.Tensor:
    return features_WHBC.permute(2, 3, 1, 0).contiguous(memory_format=torch.channels_last)


class _WinogradFunction(torch.autograd.Function):
    """Processes one row of points at a time, so that the transformed weights stay in the CPU cache."""

    @staticmethod
    def forward(context: Any, features_BIHW: torch.Tensor, weights_OI33: torch.Tensor, dilation: int) -> torch.Tensor:
        batch_size, _, height, width = features_BIHW.shape
        input_transform, output_transform = zip(
            _make_axis_transforms(height, dilation), _make_axis_transforms(width, dilation), strict=True
        )
        features_WHBI = _to_WHBC(features_BIHW)
        weights_O9I = weights_OI33.flatten(2).mT.contiguous()
        output_WHBO = features_WHBI.new_zeros(width, height, batch_size, len(weights_OI33))
        for row in range(_POINT_COUNT):
            points_PTI = _to_points(features_WHBI, input_transform, row)
            points_PTO = torch.bmm(points_PTI, _transform_weights(weights_O9I, row).mT)
            _add_to_pixels(output_WHBO, output_transform, row, points_PTO)
        context.transforms = input_transform, output_transform
        context.save_for_backward(features_WHBI, weights_O9I)
        return _to_BCHW(output_WHBO)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        features_WHBI, weights_O9I = context.saved_tensors
        input_transform, output_transform = context.transforms
        output_gradient_WHBO = _to_WHBC(gradients[0])
        input_gradient_WHBI = torch.zeros_like(features_WHBI)
        weight_gradient_O9I = torch.zeros_like(weights_O9I)
        for row, kernel_P9 in enumerate(_KERNEL_TRANSFORM_PP9):
            points_PTO = _to_points(output_gradient_WHBO, output_transform, row)
            points_PTI = torch.bmm(points_PTO, _transform_weights(weights_O9I, row))
            _add_to_pixels(input_gradient_WHBI, input_transform, row, points_PTI)
            points_POI = torch.bmm(points_PTO.mT, _to_points(features_WHBI, input_transform, row))
            weight_gradient_O9I.baddbmm_(kernel_P9.T.expand(len(weights_O9I), -1, -1), points_POI.transpose(0, 1))
        return _to_BCHW(input_gradient_WHBI), weight_gradient_O9I.mT.unflatten(2, (3, 3)), None


def convolve_3x3(features_BIHW: torch.Tensor, weights_OI33: torch.Tensor, dilation: int) -> torch.Tensor:
    """Equivalent to `conv2d` with stride 1 and "same" padding."""
    return _WinogradFunction.apply(features_BIHW, weights_OI33, dilation)


class WinogradConv2d(nn.Conv2d):
    """Uses Winograd's algorithm where it is faster than the native kernel. Requires "same" padding."""

    def forward(self, features_BIHW: torch.Tensor) -> torch.Tensor:
        use_winograd = (
            (self.kernel_size, self.stride) == ((3, 3), (1, 1))
            and self.in_channels >= _MIN_CHANNELS
            and features_BIHW[:, 0].numel() >= _MIN_MINIBATCH_PIXELS
            and (features_BIHW.device.type, features_BIHW.dtype) == ("cpu", torch.float32)
            and not torch.is_autocast_enabled("cpu")
        )
        if not use_winograd:
            return super().forward(features_BIHW)
        output_BOHW = convolve_3x3(features_BIHW, self.weight, self.dilation[0])
        return output_BOHW if self.bias is None else output_BOHW.add_(self.bias[:, None, None])


class _SparseMatrix(NamedTuple):
    """In CSR format. `embedding_bag` multiplies by it three times as fast as torch's sparse tensors do."""

    row_starts: torch.Tensor
    columns: torch.Tensor
    values: torch.Tensor

    @classmethod
    def from_entries(cls, rows: torch.Tensor, columns: torch.Tensor, values: torch.Tensor) -> "_SparseMatrix":
        order = rows.argsort(stable=True)
        row_lengths = rows.bincount()
        return cls((row_lengths.cumsum(0) - row_lengths).int(), columns[order].int(), values[order])

    def multiply(self, dense: torch.Tensor) -> torch.Tensor:
        row_starts, columns, values = self
        return functional.embedding_bag(columns, dense, row_starts, mode="sum", per_sample_weights=values)


@lru_cache(maxsize=64)
def _make_sparse_transforms(line_count: int, length: int) -> tuple[_SparseMatrix, _SparseMatrix]:
    """Return the matrices that map rows ordered (line, pixel) to rows ordered (P, line, T), and back."""
    lines = torch.arange(line_count)[:, None]

    def list_entries(transform_PTL: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        points, tiles, pixels = (transform_PTL.abs() > 1e-6).nonzero().T
        point_indices = (points * line_count + lines) * transform_PTL.shape[1] + tiles
        values = transform_PTL[points, tiles, pixels].repeat(line_count)
        return point_indices.flatten(), (lines * length + pixels).flatten(), values

    input_transform, output_transform = _make_axis_transforms(length, 1)
    point_indices, pixel_indices, values = list_entries(output_transform)
    to_pixels = _SparseMatrix.from_entries(pixel_indices, point_indices, values)
    return _SparseMatrix.from_entries(*list_entries(input_transform)), to_pixels


class FrozenWinogradConv2d(nn.Module):
    """For fp32 inference on a CPU. The weights are transformed once, and the cost is linear in the pixel count."""

    def __init__(self, conv: nn.Conv2d) -> None:
        """`conv` must be 3x3, with stride 1, "same" padding and a bias."""
        super().__init__()
        weights_PPIO = torch.einsum("rck,oik->crio", _KERNEL_TRANSFORM_PP9, conv.weight.detach().flatten(2))
        self._weights = weights_PPIO.flatten(0, 1).contiguous()
        self._bias_O = conv.get_parameter("bias").detach()

    def forward(self, features_BIHW: torch.Tensor) -> torch.Tensor:
        batch_size, channel_count, height, width = features_BIHW.shape
        rows_to_points, rows_to_pixels = _make_sparse_transforms(batch_size, height)
        lines = rows_to_points.multiply(features_BIHW.permute(0, 2, 3, 1).reshape(batch_size * height, -1))
        columns_to_points, columns_to_pixels = _make_sparse_transforms(len(lines), width)
        points = columns_to_points.multiply(lines.view(-1, channel_count))
        points = torch.bmm(points.view(_POINT_COUNT**2, -1, channel_count), self._weights)
        # The point (1, 1) contributes to every pixel of its tile with weight 1.
        points[_POINT_COUNT + 1] += self._bias_O
        pixels = rows_to_pixels.multiply(columns_to_pixels.multiply(points.flatten(0, 1)).view(len(lines), -1))
        return pixels.view(batch_size, height, width, -1).permute(0, 3, 1, 2)
