"""The entries of an object bank, and the cutouts that are made from them.

Shapes: O entries, K locations, h and w pixels of a cutout.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from generator.objects.candidates import find_components
from generator.objects.classes import OBJECT_CLASSES, VEHICLE_CLASSES, get_class_indices
from generator.style.image_regions import fill_from_nearest
from scenemill.core.images import resize_image, resize_mask
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.schema import StrictModel
from scenemill.core.size import Size

ASSUMED_FOV_DEGREES = 60
MAX_HEAD_WIDTH = 0.195
_SINGLE_HEAD_WIDTH = 0.145
_MAX_RELATIVE_HEAD_WIDTH = 1.35
"""Relative to the dataset's median, because some annotators draw looser outlines than others."""
_MAX_UPSCALE = 1.8
_MAX_VEHICLE_DOWNSCALE = 2.5
"""Relative to the frame. A near vehicle has a stronger perspective than a distant one."""
_EDGE_BLUR = 0.6
_NEIGHBORHOOD = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class BankEntry(StrictModel):
    """One whole, unoccluded object. Its pixels stay in its image."""

    image_index: int = 0
    image_hash: str
    """The perceptual hash of that image."""
    class_name: str
    """A key of OBJECT_CLASSES, which may be finer than the class in the mask."""
    bike: str | None = None
    """The class of a rider's bike."""
    box: tuple[int, int, int, int]
    """Left, top, and exclusive right and bottom."""
    frame_width: int
    head_width: float | None = None
    """People only: the width of the top of the outline, as a fraction of its height."""
    height_m: float
    azimuth: float
    """The viewpoint: the angle from the optical axis to the object in degrees, positive to the right."""
    illumination: tuple[float, float, float]
    ground_color: tuple[float, float, float]

    @property
    def size(self) -> Size:
        left, top, right, bottom = self.box
        return Size(right - left, bottom - top)


@dataclass(frozen=True)
class Cutout:
    image_hw3: np.ndarray
    """Outside the object, the colour of its nearest pixel, so that resizing mixes in no background."""
    opacity_hw: np.ndarray
    """uint8."""
    classes_hw: np.ndarray
    """Class indices; IGNORE outside the object."""

    def crop_columns(self, columns: slice) -> "Cutout":
        return Cutout(self.image_hw3[:, columns], self.opacity_hw[:, columns], self.classes_hw[:, columns])


def drop_overlapping_people(entries: list[BankEntry]) -> list[BankEntry]:
    """The detector sees one person in two who overlap, but their two heads are wider than one."""
    widths = [entry.head_width for entry in entries if entry.head_width]
    max_width = max(_SINGLE_HEAD_WIDTH, _MAX_RELATIVE_HEAD_WIDTH * np.median(widths or [0]))
    return [entry for entry in entries if (entry.head_width or 0) <= max_width]


def compute_azimuths(columns_K: np.ndarray, frame_width: int) -> np.ndarray:
    return np.degrees(np.arctan((2 * columns_K / frame_width - 1) * math.tan(math.radians(ASSUMED_FOV_DEGREES / 2))))


class ObjectBank:
    def __init__(
        self,
        entries: Sequence[BankEntry],
        read_sample: Callable[[int], tuple[np.ndarray, np.ndarray]],
        labels: LabelSet,
    ) -> None:
        """`read_sample` returns the image and the mask of an entry's `image_index`."""
        self.entries = entries
        self._read_sample = read_sample
        self._labels = labels
        self._load_cutout = cache(self._read_cutout)
        self._class_names_O = np.array([entry.class_name for entry in entries], str)
        self.image_indices_O = np.array([entry.image_index for entry in entries], int)
        self.illuminations_O3 = np.reshape([entry.illumination for entry in entries], (-1, 3))
        widths_O, self._heights_O = np.reshape([entry.size for entry in entries], (-1, 2)).T
        self.aspect_ratios_O = widths_O / self._heights_O
        self._relative_heights_O = self._heights_O / [entry.frame_width for entry in entries]
        self._azimuths_O = np.array([entry.azimuth for entry in entries])
        self._azimuth_tolerances_O = np.array([OBJECT_CLASSES[name].azimuth_tolerance for name in self._class_names_O])
        self._max_downscales_O = np.where(np.isin(self._class_names_O, VEHICLE_CLASSES), _MAX_VEHICLE_DOWNSCALE, np.inf)

    def list_entry_indices(self, class_name: str) -> np.ndarray:
        return np.flatnonzero(self._class_names_O == class_name)

    def count_entries(self, class_name: str) -> int:
        return len(self.list_entry_indices(class_name))

    def compute_azimuth_errors(
        self, entry_indices: np.ndarray | int, columns: np.ndarray | float, frame_width: int
    ) -> np.ndarray:
        """Return fractions of the class's tolerance, with a new first axis: unflipped, then flipped."""
        targets, sources = compute_azimuths(np.asarray(columns), frame_width), self._azimuths_O[entry_indices]
        return np.abs([targets - sources, targets + sources]) / self._azimuth_tolerances_O[entry_indices]

    def match_views(
        self, entry_indices: np.ndarray | int, heights: np.ndarray | int, columns: np.ndarray | float, frame_width: int
    ) -> np.ndarray:
        """Return whether entries suit objects of `heights` pixels, centred on `columns`. The arguments broadcast.

        The result has the first axis of `compute_azimuth_errors`.
        """
        downscales = self._relative_heights_O[entry_indices] * frame_width / heights
        return (
            (self.compute_azimuth_errors(entry_indices, columns, frame_width) <= 1)
            & (heights <= _MAX_UPSCALE * self._heights_O[entry_indices])
            & (downscales <= self._max_downscales_O[entry_indices])
        )

    def make_cutout(self, entry_index: int, size: Size, is_flipped: bool) -> Cutout:
        source = self._load_cutout(entry_index)
        columns = np.s_[:, :: -1 if is_flipped else 1]
        opacity_hw = resize_image(source.opacity_hw, size)[columns]
        classes_hw = np.where(opacity_hw > 127, resize_mask(source.classes_hw, size)[columns], np.uint8(IGNORE))
        return Cutout(resize_image(source.image_hw3, size)[columns], opacity_hw, classes_hw)

    def _read_cutout(self, entry_index: int) -> Cutout:
        """Here `classes_hw` also extends beyond the object, for resizing."""
        entry = self.entries[entry_index]
        left, top, right, bottom = entry.box
        image_hw3, mask_hw = (array[top:bottom, left:right] for array in self._read_sample(entry.image_index))
        components = find_components(mask_hw, get_class_indices(entry.class_name, self._labels), len(mask_hw))
        outline_hw = next(item.outline_hw for item in components if item.outline_hw.shape == mask_hw.shape)
        outline_hw = outline_hw.view(np.uint8)
        # A mask's boundary pixels are mixed with the background, which would show as a halo. Thin parts have no others.
        interior_hw = cv2.erode(outline_hw, _NEIGHBORHOOD, borderValue=0)
        is_pure_hw = (interior_hw | (outline_hw > cv2.dilate(interior_hw, np.ones((3, 3), np.uint8)))).view(bool)
        pixels_hw = cv2.cvtColor(image_hw3, cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0]
        colors_hw4 = fill_from_nearest(pixels_hw, is_pure_hw)[..., None].view(np.uint8)
        blurred_hw = cv2.GaussianBlur(outline_hw * np.uint8(255), (3, 3), _EDGE_BLUR, borderType=cv2.BORDER_CONSTANT)
        opacity_hw = np.maximum(blurred_hw, outline_hw * np.uint8(140))
        return Cutout(colors_hw4[..., :3].copy(), opacity_hw, fill_from_nearest(mask_hw, outline_hw.view(bool)))
