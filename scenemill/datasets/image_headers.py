"""Reading an image's size without decoding it."""

from pathlib import Path

from PIL import ExifTags

from scenemill.core.images import open_image
from scenemill.core.size import Size

_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def read_image_size(path: Path) -> Size:
    """Return the size after the EXIF orientation is applied."""
    with open_image(path) as image:
        # Without this test, Pillow decodes a whole PNG in search of EXIF data. It orients a TIFF's size itself.
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
        return Size(*image.size[:: -1 if orientation in _TRANSPOSING_ORIENTATIONS else 1])
