"""Decoding of greyscale, palette, 16-bit and colour-coded mask files into class indices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageOps

from scenemill.core.images import open_image
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.source_classes import Color
from scenemill.errors import InputError

BLACK = (0, 0, 0)
INTERPOLATION_REMEDY = "resize the original masks with nearest-neighbour interpolation"
_MAX_COLOR_COUNT = 1 << 16
_MIN_INTERPOLATED_KEY_COUNT = 4
_MIN_KNOWN_FRACTION = 0.9

type MaskReading = Literal["colors", "levels", "indices"]
"""What identifies the class in an RGB or palette file: the colour, the grey level, or the palette index."""

type MaskKey = int | Color


@dataclass(frozen=True)
class MaskEncoding:
    """A mapping from the values and colours in a mask file to class indices, or to IGNORE."""

    name: str
    values: Mapping[int, int]
    colors: Mapping[Color, int]
    remedy: str = "correct the mask, or give a label set that lists it (as a class or under `ignore`) with --labels"
    reading: MaskReading | None = None
    """Chosen once for a dataset, because a single file can be ambiguous. If None, it is chosen for each file."""

    @classmethod
    def from_label_set(cls, labels: LabelSet) -> "MaskEncoding":
        """Use every class's `id` and `color`. Black means unlabelled unless it is a class's colour."""
        values = dict.fromkeys(labels.ignore, IGNORE)
        colors = {BLACK: IGNORE}
        for class_index, label_class in enumerate(labels.classes):
            if label_class.id is not None:
                values[label_class.id] = class_index
            if label_class.color:
                colors[label_class.color] = class_index
        return cls(labels.name, values, colors)

    def get_class_index(self, key: MaskKey) -> int | None:
        return self.values.get(key) if isinstance(key, int) else self.colors.get(key)


@dataclass(frozen=True)
class RawMask:
    """The pixels of a mask file, and their histogram."""

    path: Path
    codes_HW: np.ndarray
    """Values, palette indices, or colours packed into 24 bits."""
    codes: list[int]
    """The distinct codes, ascending."""
    counts: list[int]
    colors: list[Color] | None = None
    """The colour of each distinct code; None for a file of one channel."""
    has_palette: bool = False

    @classmethod
    def from_values(cls, values_HW: np.ndarray, path: Path) -> "RawMask":
        if values_HW.dtype == bool:
            values_HW = (values_HW != 0).astype(np.uint8)
        if values_HW.dtype == np.uint8:
            counts = count_byte_values(values_HW)
        else:
            codes_HW = values_HW.astype(np.uint16)
            if (is_invalid_HW := codes_HW != values_HW).any():
                invalid_value = values_HW[is_invalid_HW][0]
                raise InputError(f"{path}: contains {invalid_value}; mask values must be integers from 0 to 65535")
            values_HW, counts = codes_HW, np.bincount(codes_HW.ravel())
        return cls(path, values_HW, np.flatnonzero(counts).tolist(), counts[counts > 0].tolist())

    @classmethod
    def from_file(cls, path: Path) -> "RawMask":
        with open_image(path) as image:
            if image.format == "JPEG":
                raise InputError(f"{path}: JPEG blurs a mask's values; save the original mask as PNG")
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in ("RGB", "RGBA"):
                return cls._from_color_image(image.convert("RGB"), path)
            mask = cls.from_values(np.asarray(image.getchannel(0) if image.mode == "LA" else image), path)
            if image.mode != "P":
                return mask
            palette = np.resize(np.array(image.getpalette() or [0], np.uint8), (256, 3))
            colors = [(r, g, b) for r, g, b in palette[mask.codes].tolist()]
            return cls(path, mask.codes_HW, mask.codes, mask.counts, colors, has_palette=True)

    @classmethod
    def _from_color_image(cls, image: Image.Image, path: Path) -> "RawMask":
        histogram = image.getcolors(_MAX_COLOR_COUNT)
        if histogram is None:
            raise InputError(f"{path}: has over {_MAX_COLOR_COUNT} colours, so it is a photo; replace it with its mask")
        colors, counts = zip(*sorted((color, count) for count, color in histogram), strict=True)
        codes_HW = np.frombuffer(image.tobytes("raw", "BGRX"), "<u4").reshape(image.height, image.width) & 0xFFFFFF
        return cls(path, codes_HW, [r << 16 | g << 8 | b for r, g, b in colors], list(counts), list(colors))

    @property
    def is_black(self) -> bool:
        return self.colors is not None and set(self.colors) == {BLACK}

    @property
    def is_grey(self) -> bool:
        return all(r == g == b for r, g, b in self.colors or ())

    def get_keys(self, encoding: MaskEncoding) -> Sequence[MaskKey]:
        """Return the value or colour that each distinct code stands for."""
        if self.colors is None:
            return self.codes
        reading = encoding.reading
        if reading == "indices" and not self.has_palette:
            reading = "levels"
        if not reading or (reading == "levels" and not self.is_grey):
            reading = choose_reading([self], encoding)
        if reading == "indices":
            return self.codes
        return self.colors if reading == "colors" else [r for r, _, _ in self.colors]

    def count_unknown_keys(self, encoding: MaskEncoding) -> Counter[MaskKey]:
        unknown_counts = Counter[MaskKey]()
        for key, count in zip(self.get_keys(encoding), self.counts, strict=True):
            if encoding.get_class_index(key) is None:
                unknown_counts[key] += count
        return unknown_counts

    def decode(self, encoding: MaskEncoding, max_stray_fraction: float = 0) -> np.ndarray:
        """Return (H, W) uint8 class indices. Up to `max_stray_fraction` of the pixels may be unknown to `encoding`."""
        unknown_counts = self.count_unknown_keys(encoding)
        if unknown_counts.total() > max_stray_fraction * self.codes_HW.size:
            raise InputError(f"{self.path}: {describe_unknown_keys(unknown_counts, encoding)}")
        class_indices = map(encoding.get_class_index, self.get_keys(encoding))
        table = np.array([IGNORE if class_index is None else class_index for class_index in class_indices], np.uint8)
        if self.codes_HW.dtype != np.uint8:
            return table[np.searchsorted(np.array(self.codes, self.codes_HW.dtype), self.codes_HW)]
        byte_table = np.zeros(256, np.uint8)
        byte_table[self.codes] = table
        return cv2.LUT(self.codes_HW, byte_table)


def read_mask(path: Path, encoding: MaskEncoding) -> np.ndarray:
    """Return (H, W) uint8 class indices."""
    return RawMask.from_file(path).decode(encoding)


def decode_mask_values(values_HW: np.ndarray, encoding: MaskEncoding, path: Path) -> np.ndarray:
    return RawMask.from_values(values_HW, path).decode(encoding)


def count_byte_values(values_HW: np.ndarray) -> np.ndarray:
    """Return the (256,) histogram of a uint8 array. np.bincount would copy the array to int64 first."""
    return np.array(Image.fromarray(values_HW).histogram())


def choose_reading(masks: Sequence[RawMask], encoding: MaskEncoding) -> MaskReading:
    """Black is no evidence: it is unlabelled in a colour mask, 0 in a grey one, and index 0 of most palettes."""
    entries = [
        (color, code, count)
        for mask in masks
        for color, code, count in zip(mask.colors or (), mask.codes, mask.counts, strict=False)
        if color != BLACK
    ]
    has_palette = any(mask.has_palette for mask in masks)
    if not entries:
        if all(mask.has_palette and set(mask.codes) <= encoding.values.keys() for mask in masks):
            return "indices"
        is_black_a_class = encoding.colors.get(BLACK, IGNORE) != IGNORE and all(mask.colors for mask in masks)
        return "colors" if is_black_a_class or 0 not in encoding.values else "levels"
    min_count = _MIN_KNOWN_FRACTION * sum(count for _, _, count in entries)
    # PNG optimisers renumber palette indices, so colours and grey levels take precedence over indices.
    if sum(count for color, _, count in entries if color in encoding.colors) >= min_count:
        return "colors"
    if all(mask.is_grey for mask in masks):
        labelled_count = sum(count for color, _, count in entries if encoding.values.get(color[0], IGNORE) != IGNORE)
        is_known = all(color[0] in encoding.values for color, _, _ in entries)
        if not has_palette or (is_known and labelled_count):
            return "levels"
    # A palette of swapped colours that contradicts its indices must fail as colours, not pass as indices.
    swapped = [(encoding.colors.get(color[::-1]), encoding.values.get(code), count) for color, code, count in entries]
    is_swapped = sum(count for by_color, _, count in swapped if by_color is not None) >= min_count
    is_contradictory = is_swapped and any(by_color not in (None, by_index) for by_color, by_index, _ in swapped)
    return "indices" if has_palette and not is_contradictory else "colors"


def describe_unknown_keys(unknown_counts: Counter[MaskKey], encoding: MaskEncoding) -> str:
    """Return an error message that names the most frequent unknown value or colour, and its probable cause."""
    key = unknown_counts.most_common(1)[0][0]
    problem = f"mask {'value' if isinstance(key, int) else 'colour'} {key} is not in {encoding.name}"
    if not isinstance(key, int) and key[::-1] in encoding.colors:
        return f"{problem}, but {key[::-1]} is, so red and blue are swapped; save the masks as RGB, not BGR"
    if len(unknown_counts) >= _MIN_INTERPOLATED_KEY_COUNT:
        return (
            f"{problem}, nor are {len(unknown_counts) - 1} others; if the masks are interpolated, "
            f"{INTERPOLATION_REMEDY}; otherwise {encoding.remedy}"
        )
    return f"{problem}; {encoding.remedy}"
