"""Exemplars, the labelled real images stored in a style, and retrieval of the patch that best matches a region.

Shapes: N exemplars, G grid cells, K candidates, P probe points, O poles or signs, S shape descriptor.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import cv2
import numpy as np

from generator.objects.candidates import find_components
from scenemill.core.images import decode_image, encode_jpeg, encode_small_png, resize_image, resize_mask
from scenemill.core.labels import MAX_CLASSES, LabelSet
from scenemill.core.size import Size
from scenemill.core.source_classes import FIXTURES

_GRID_SIZE = 64
"""Backgrounds are matched on a square grid with this many cells per side, as wide as the image and centred on it."""
_GRID_PITCH = 2 * _GRID_SIZE
"""A grid is stored with padding, so that any shifted probe has a cell and a lookup is one addition."""
_PADDING_CLASS = MAX_CLASSES
_CANDIDATE_COUNT = 256
_PROBE_COUNT = 64
_MIN_COVERAGE = 0.4
_DESCRIPTOR_SIZE = (12, 12)
_MIN_OBJECT_PIXELS = 60
_MAX_UPSCALE = 3.0
_MAX_ASPECT_RATIO_CHANGE = 1.5
_MIN_IOU = 0.4
_DECODE_CACHE_BYTES = 300 << 20


@dataclass(frozen=True)
class Exemplars:
    """One per reference image of the style's colour statistics, in the same order."""

    files: np.ndarray
    """uint8: every image's JPEG followed by its mask's PNG."""
    end_offsets_N2: np.ndarray

    @classmethod
    def from_images(cls, samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self:
        files = [file for image, mask in samples for file in (encode_jpeg(image), encode_small_png(mask))]
        end_offsets_N2 = np.cumsum([len(file) for file in files]).reshape(-1, 2)
        return cls(np.frombuffer(b"".join(files), np.uint8), end_offsets_N2)

    def __len__(self) -> int:
        return len(self.end_offsets_N2)

    def read_image(self, index: int) -> np.ndarray:
        return self._decode_file(2 * index)

    def read_mask(self, index: int) -> np.ndarray:
        return self._decode_file(2 * index + 1)

    def _decode_file(self, file_index: int) -> np.ndarray:
        end_offsets = self.end_offsets_N2.ravel()
        start = end_offsets[file_index - 1] if file_index else 0
        return decode_image(self.files[start : end_offsets[file_index]].tobytes(), "a style's exemplar")


@dataclass(frozen=True)
class ExemplarPatch:
    exemplar_index: int
    image_HW3: np.ndarray
    visible_HW: np.ndarray
    """bool: the pixels that belong to the requested class."""


@dataclass(frozen=True)
class _Fixtures:
    exemplar_indices_O: np.ndarray
    boxes_O4: np.ndarray
    """Left, top, width, height."""
    descriptors_OS: np.ndarray

    @cached_property
    def squared_norms_O(self) -> np.ndarray:
        return (self.descriptors_OS**2).sum(axis=1)

    @cached_property
    def log_aspect_ratios_O(self) -> np.ndarray:
        return np.log(self.boxes_O4[:, 2] / self.boxes_O4[:, 3])


class ExemplarIndex:
    """`distances_N` is every exemplar's illumination distance from the target; infinity excludes the exemplar."""

    def __init__(self, exemplars: Exemplars, labels: LabelSet) -> None:
        fixture_indices = np.flatnonzero(labels.make_membership_table(FIXTURES)).tolist()
        self._exemplars = exemplars
        self._labels = labels
        height, self._width = exemplars.read_mask(0).shape
        self.load_exemplar = lru_cache(max(1, _DECODE_CACHE_BYTES // (4 * height * self._width)))(self._decode_exemplar)
        # Each exemplar has an unflipped and a flipped grid.
        self._grids_N2GG = np.full((len(exemplars), 2, _GRID_PITCH, _GRID_PITCH), _PADDING_CLASS, np.uint8)
        rows_by_class: dict[int, list[tuple]] = defaultdict(list)
        for index, grids_2GG in enumerate(self._grids_N2GG):
            mask_HW = exemplars.read_mask(index)
            cells = resize_mask(mask_HW, Size.from_array(mask_HW).scale_to_width(_GRID_SIZE))
            cells = cells[max(0, len(cells) - _GRID_SIZE) // 2 :][:_GRID_SIZE]
            top = (_GRID_SIZE - len(cells)) // 2
            grids_2GG[:, top : top + len(cells), :_GRID_SIZE] = cells, cells[:, ::-1]
            for class_index in fixture_indices:
                rows_by_class[class_index] += [(index, *row) for row in _describe_fixtures(mask_HW, class_index)]
        self._fixtures = {
            class_index: _Fixtures(*map(np.array, zip(*rows, strict=True)))
            for class_index, rows in rows_by_class.items()
            if rows
        }

    def find_background(
        self,
        class_index: int,
        points_P2: np.ndarray,
        mask_HW: np.ndarray,
        distances_N: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[int, np.ndarray] | None:
        """Find an exemplar that has the class at many of the (y, x) `points_P2` of `mask_HW`.

        Return its index, and the (2, 3) affine transform from (x, y) in `mask_HW` to the exemplar.
        """
        cells_K = self._cells_by_class[class_index]
        if not len(cells_K):
            return None
        cell_size = mask_HW.shape[1] / _GRID_SIZE
        size_2 = np.array(mask_HW.shape)
        inside_P2 = points_P2[rng.integers(len(points_P2), size=_PROBE_COUNT)]
        nearby_P2 = np.clip(inside_P2 + rng.normal(0, 3 * cell_size, (_PROBE_COUNT, 2)), 0, size_2 - 1).astype(int)
        probe_pixels_P2 = np.vstack([inside_P2, nearby_P2])
        probes_P2 = ((probe_pixels_P2 - size_2 / 2) / cell_size + _GRID_SIZE / 2).clip(0, _GRID_SIZE - 1).astype(int)
        probe_offsets_P = probes_P2[:, 0] * _GRID_PITCH + probes_P2[:, 1]

        # A candidate aligns one cell of the class with one probe.
        cells_K = cells_K[rng.integers(len(cells_K), size=8 * _CANDIDATE_COUNT)]
        anchors_K = np.arange(len(cells_K)) % _PROBE_COUNT
        grid_indices_K = cells_K // _GRID_PITCH**2
        row_shifts_K = cells_K // _GRID_PITCH % _GRID_PITCH - probes_P2[:, 0].take(anchors_K)
        column_shifts_K = cells_K % _GRID_PITCH - probes_P2[:, 1].take(anchors_K)
        # Vertical shifts cost more, because perspective changes more between rows than between columns.
        costs_K = (2.0 * np.abs(row_shifts_K) + 0.4 * np.abs(column_shifts_K)) / _GRID_SIZE
        costs_K += distances_N.take(grid_indices_K // 2)
        shortlist = np.sort(costs_K.argpartition(_CANDIDATE_COUNT)[:_CANDIDATE_COUNT])
        origins_K = cells_K[shortlist] - probe_offsets_P[anchors_K[shortlist]]
        classes_KP = self._grids_N2GG.take(origins_K[:, None] + probe_offsets_P)
        matches_KP = classes_KP == mask_HW[probe_pixels_P2[:, 0], probe_pixels_P2[:, 1]]
        best_rank = (costs_K[shortlist] - matches_KP.sum(axis=1, dtype=np.uint8) / _PROBE_COUNT).argmin()
        best = shortlist[best_rank]
        if np.count_nonzero(matches_KP[best_rank, :_PROBE_COUNT]) < _MIN_COVERAGE * _PROBE_COUNT or np.isinf(
            costs_K[best]
        ):
            return None

        exemplar_index, is_flipped = divmod(int(grid_indices_K[best]), 2)
        scale = self._width / mask_HW.shape[1]
        exemplar_shape = self.load_exemplar(exemplar_index)[1].shape
        shift_2 = np.array([row_shifts_K[best], column_shifts_K[best]])
        offset_2 = shift_2 * self._width / _GRID_SIZE + (exemplar_shape - scale * size_2) / 2
        top, left = offset_2.round()
        x_row = [-scale, 0, self._width - 1 - left] if is_flipped else [scale, 0, left]
        return exemplar_index, np.array([x_row, [0, scale, top]])

    def find_fixture_patch(
        self,
        class_index: int,
        outline_HW: np.ndarray,
        frame_width: int,
        distances_N: np.ndarray,
        rng: np.random.Generator,
    ) -> ExemplarPatch | None:
        """Return a pole or sign shaped like `outline_HW`, a mask cropped to its bounding box, resized to its height."""
        objects = self._fixtures.get(class_index)
        if not objects:
            return None
        height, width = outline_HW.shape
        log_aspect_changes_O = np.abs(objects.log_aspect_ratios_O - math.log(width / height))
        source_heights_O = objects.boxes_O4[:, 3] * (frame_width / self._width)
        distances_O = distances_N.take(objects.exemplar_indices_O)
        is_candidate_O = (log_aspect_changes_O < math.log(_MAX_ASPECT_RATIO_CHANGE)) & np.isfinite(distances_O)
        indices_K = np.flatnonzero(is_candidate_O & (height < _MAX_UPSCALE * source_heights_O))
        queries_2S = np.stack([_compute_shape_descriptor(outline_HW), _compute_shape_descriptor(outline_HW[:, ::-1])])
        intersections_2K = queries_2S @ objects.descriptors_OS[indices_K].T
        ious_2K = intersections_2K / (
            queries_2S[0] @ queries_2S[0] + objects.squared_norms_O[indices_K] - intersections_2K
        )
        is_eligible_2K = ious_2K > _MIN_IOU
        if not is_eligible_2K.any():
            return None
        log_scales_K = np.log(height / source_heights_O[indices_K])
        costs_K = 0.5 * (log_aspect_changes_O[indices_K] + np.maximum(log_scales_K, -log_scales_K / 2))
        costs_2K = costs_K + distances_O[indices_K] - ious_2K - rng.gumbel(0, 0.1, ious_2K.shape)
        is_flipped, rank = divmod(int(np.where(is_eligible_2K, costs_2K, np.inf).argmin()), len(indices_K))
        object_index = indices_K[rank]

        exemplar_index = int(objects.exemplar_indices_O[object_index])
        left, top, source_width, source_height = objects.boxes_O4[object_index]
        size = Size(max(1, round(source_width * height / source_height)), height)
        image_HW3, mask_HW = (
            array[top : top + source_height, left : left + source_width][:, :: -1 if is_flipped else 1]
            for array in self.load_exemplar(exemplar_index)
        )
        visible_HW = resize_image((mask_HW == class_index) * np.uint8(255), size) > 127
        return ExemplarPatch(exemplar_index, resize_image(image_HW3, size), visible_HW)

    @cached_property
    def _cells_by_class(self) -> list[np.ndarray]:
        """The flat index of every grid cell, grouped by class index."""
        class_indices = range(len(self._labels))
        return [np.flatnonzero(self._grids_N2GG == class_index).astype(np.int32) for class_index in class_indices]

    def _decode_exemplar(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self._exemplars.read_image(index), self._exemplars.read_mask(index)


def _describe_fixtures(mask_HW: np.ndarray, class_index: int) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Yield the box and the shape descriptor of every connected component that no side of the image truncates."""
    for component in find_components(mask_HW, (class_index,), 1, _MIN_OBJECT_PIXELS):
        rows, columns = component.box
        if columns.start > 0 and columns.stop < mask_HW.shape[1]:
            box = columns.start, rows.start, *component.outline_hw.shape[::-1]
            yield box, _compute_shape_descriptor(component.outline_hw)


def _compute_shape_descriptor(outline_HW: np.ndarray) -> np.ndarray:
    return cv2.resize(outline_HW.astype(np.float32), _DESCRIPTOR_SIZE, interpolation=cv2.INTER_AREA).ravel()
