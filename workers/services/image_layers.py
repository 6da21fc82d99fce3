"""The image files from which the pages compose a labelled image, and the colours in which they show its classes."""

from typing import Literal, Protocol

import numpy as np

from scenemill.core.display_colors import apply_display_colors
from scenemill.core.images import encode_jpeg, encode_png, resize_image
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size

LayerName = Literal["image.png", "mask.png", "thumbnail.jpg"]
"""`image.png` is the image as it is stored, which may be a JPEG."""

_MAX_THUMBNAIL_WIDTH = 640
_THUMBNAIL_QUALITY = 88


class LayerSource(Protocol):
    labels: LabelSet

    def read_encoded_image(self, index: int) -> bytes: ...

    def read_image(self, index: int) -> np.ndarray: ...

    def read_mask(self, index: int) -> np.ndarray: ...


def get_display_colors(labels: LabelSet) -> dict[str, str]:
    """Return CSS colours by class name."""
    colors = zip(labels.names, apply_display_colors(labels).palette, strict=False)
    return {name: f"#{color_3.tobytes().hex()}" for name, color_3 in colors}


def encode_layer(source: LayerSource, index: int, layer: LayerName) -> bytes:
    if layer == "mask.png":
        return encode_png(apply_display_colors(source.labels).palette[source.read_mask(index)])
    if layer == "image.png":
        return source.read_encoded_image(index)
    image_HW3 = source.read_image(index)
    size = Size.from_array(image_HW3)
    thumbnail_HW3 = resize_image(image_HW3, size.scale_to_width(min(size.width, _MAX_THUMBNAIL_WIDTH)))
    return encode_jpeg(thumbnail_HW3, _THUMBNAIL_QUALITY)
