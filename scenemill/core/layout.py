"""The input of an image generator: the class and region of every pixel."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scenemill.core.images import resize_binary_mask
from scenemill.core.region_maps import RegionRuns, resize_regions
from scenemill.core.size import Size


@dataclass(frozen=True)
class Layout:
    regions_HW: np.ndarray
    """uint16. A region is one object or one background segment."""
    classes_R: np.ndarray
    """uint8. The class index of every region, or IGNORE."""
    cutout_regions: frozenset[int] = frozenset()
    """The regions whose outline a back end replaced with that of a cutout from a real image."""
    markings_HW: np.ndarray | None = None
    """bool. True on lane markings and crossings; None if the source does not provide them."""
    yaws_R: np.ndarray | None = None
    """float32. `Box3D.observation_angle` of every region's object, or NaN; None if no region has a 3D box."""

    @property
    def size(self) -> Size:
        return Size.from_array(self.regions_HW)

    @property
    def mask_HW(self) -> np.ndarray:
        return self.classes_R.take(self.regions_HW)

    @cached_property
    def runs(self) -> RegionRuns:
        """`regions_HW` must not be modified once this is read."""
        return RegionRuns(self.regions_HW, len(self.classes_R))

    def fit_to_size(self, size: Size) -> "Layout":
        """Resize the layout to `size`. A different aspect ratio is centre-cropped, never stretched."""
        if size == self.size:
            return self
        crop = self.size.get_center_crop(size)
        markings_HW = None if self.markings_HW is None else resize_binary_mask(self.markings_HW[crop], size)
        return replace(self, regions_HW=resize_regions(self.regions_HW[crop], size), markings_HW=markings_HW)

    def pad_to_multiple(self, multiple: int, margin: int = 0, offset: tuple[int, int] = (0, 0)) -> "Layout":
        """Replicate the edges until both sides have grown by `margin` and are divisible by `multiple`.

        `offset` is the position (x, y) of the original in the result, and is at most `margin`.
        """
        padding = [
            (start, margin + -(side + margin) % multiple - start)
            for side, start in zip(self.regions_HW.shape, offset[::-1], strict=True)
        ]
        if padding == [(0, 0), (0, 0)]:
            return self
        markings_HW = None if self.markings_HW is None else np.pad(self.markings_HW, padding, "edge")
        return replace(self, regions_HW=np.pad(self.regions_HW, padding, "edge"), markings_HW=markings_HW)
