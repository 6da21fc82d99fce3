"""Random scaling, cropping and flipping, which apply equally to image and mask."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from scenemill.core.images import resize_image, resize_mask
from scenemill.core.labels import IGNORE
from scenemill.core.size import Size


@dataclass(frozen=True)
class CropParameters:
    """A crop of an image that is first resized to `scaled_size` and optionally flipped horizontally."""

    scaled_size: Size
    is_flipped: bool
    left: int
    top: int
    crop_size: Size

    @classmethod
    def sample_random(
        cls,
        source_size: Size,
        crop_size: Size,
        scale_range: tuple[float, float],
        rng: np.random.Generator,
        focus: tuple[float, float] | None = None,
    ) -> Self:
        """`focus` is a point (x, y) of the source, normalised to [0, 1], that the crop must contain."""
        scale = np.exp(rng.uniform(*np.log(scale_range)))
        scaled_size = source_size.scale_to_width(round(source_size.width * scale))
        is_flipped = bool(rng.random() < 0.5)
        max_offset = np.maximum(0, np.subtract(scaled_size, crop_size))
        offset = rng.integers(max_offset + 1)
        if focus:
            point = np.multiply((1 - focus[0] if is_flipped else focus[0], focus[1]), scaled_size)
            offset = np.clip(point - rng.uniform(0.15, 0.85, 2) * crop_size, 0, max_offset)
        return cls(scaled_size, is_flipped, int(offset[0]), int(offset[1]), crop_size)

    def crop_image(self, image_HW3: np.ndarray) -> np.ndarray:
        return self._crop_and_pad(resize_image(image_HW3, self.scaled_size), fill=(128, 128, 128))

    def crop_mask(self, mask_HW: np.ndarray, fill: int = IGNORE) -> np.ndarray:
        return self._crop_and_pad(resize_mask(mask_HW, self.scaled_size), fill)

    def _crop_and_pad(self, pixels: np.ndarray, fill: int | tuple[int, ...]) -> np.ndarray:
        width, height = self.crop_size
        pixels = cv2.flip(pixels, 1) if self.is_flipped else pixels
        pixels = pixels[self.top : self.top + height, self.left : self.left + width]
        bottom_padding = height - pixels.shape[0]
        right_padding = width - pixels.shape[1]
        return cv2.copyMakeBorder(pixels, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT, value=fill)
