"""Image reading, resizing and encoding. In memory, an image is an (H, W, 3) uint8 RGB array."""

import base64
import io
import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from isal import isal_zlib
from PIL import Image, ImageOps

from scenemill.core.size import Size
from scenemill.errors import InputError

MAX_IMAGE_PIXELS = 8192 * 6144
"""Admits a 50-megapixel photo. A few kilobytes of PNG can declare far more pixels than fit in memory."""

ImageFormat = Literal["png", "jpeg"]

_GENERATED_KEY = "Software"
_GENERATED_VALUE = "scenemill"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOR_TYPES = {1: 0, 3: 2, 4: 6}
"""By channel count."""
_PNG_SUB_FILTER = 1
_TEXTURE_WINDOW_BITS = 9
"""Textures have no distant repetitions, so the smallest window is faster and compresses as well."""
_PNG_HEADER_BYTES = 33
_JPEG_HEADER_BYTES = 20

# Pillow warns only above MAX_IMAGE_PIXELS, where an InputError follows.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def validate_pixel_count(size: Size, origin: object) -> None:
    """Call with the size in a file's header, before its pixels are decoded."""
    if size.width * size.height > MAX_IMAGE_PIXELS:
        raise InputError(f"{origin}: is {size}, above the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels; resize it")


@contextmanager
def open_image(path: Path | zipfile.Path) -> Iterator[Image.Image]:
    try:
        with path.open("rb") as file, Image.open(file) as image:
            validate_pixel_count(Size(*image.size), path)
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError, zipfile.BadZipFile, zlib.error) as error:
        cause = "empty, or in an unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path}: not a readable image ({cause}); replace or remove it") from None


def read_image(path: Path) -> np.ndarray:
    """Read an RGB image and apply its EXIF orientation."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit greyscale at 255.
            return cv2.cvtColor((np.asarray(image) >> 8).astype(np.uint8), cv2.COLOR_GRAY2RGB)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if size.width < image.shape[1] else cv2.INTER_CUBIC)


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """Sample at pixel centres, as `resize_image` does; plain INTER_NEAREST would shift the mask."""
    return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)


def resize_binary_mask(mask_HW: np.ndarray, size: Size) -> np.ndarray:
    """Resize a bool mask by its coverage of each pixel, so that enlarged edges are smooth."""
    return resize_image(mask_HW * np.uint8(255), size) > 127


def encode_png(pixels: np.ndarray, window_bits: int = zlib.MAX_WBITS) -> bytes:
    """Encode RGB, RGBA, or 8-bit or 16-bit greyscale. ISA-L makes this four times as fast as OpenCV's encoder."""
    height, width, *channels = pixels.shape
    pixel_bytes = math.prod(channels) * pixels.itemsize
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    scanlines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    scanlines[:, 0] = _PNG_SUB_FILTER
    scanlines[:, 1 : 1 + pixel_bytes] = rows[:, :pixel_bytes]
    np.subtract(rows[:, pixel_bytes:], rows[:, :-pixel_bytes], out=scanlines[:, 1 + pixel_bytes :])
    color_type = _PNG_COLOR_TYPES[math.prod(channels)]
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, color_type)
    chunks = (b"IHDR", header), (b"IDAT", isal_zlib.compress(scanlines.data, 1, window_bits)), (b"IEND", b"")
    return _PNG_SIGNATURE + b"".join(_make_png_chunk(*chunk) for chunk in chunks)


def _make_png_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", isal_zlib.crc32(chunk_type + data))


def encode_generated_image(image_HW3: np.ndarray, image_format: ImageFormat) -> bytes:
    encoded = encode_png(image_HW3, _TEXTURE_WINDOW_BITS) if image_format == "png" else encode_jpeg(image_HW3)
    return mark_generated(encoded)


def get_image_format(encoded: bytes) -> ImageFormat:
    """Identify the output of this module's encoders."""
    return "png" if encoded.startswith(_PNG_SIGNATURE) else "jpeg"


def encode_jpeg(image_HW3: np.ndarray, quality: int = 95) -> bytes:
    bgr_HW3 = cv2.cvtColor(image_HW3, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr_HW3, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def encode_small_png(mask: np.ndarray) -> bytes:
    """Encode a mask for storage, optimising for size."""
    parameters = (cv2.IMWRITE_PNG_COMPRESSION, 7, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
    return cv2.imencode(".png", mask, parameters)[1].tobytes()


def encode_binary_png(mask_HW: np.ndarray) -> bytes:
    """Encode a bool mask with one bit per pixel. It decodes to 0 and 255."""
    parameters = (cv2.IMWRITE_PNG_BILEVEL, 1, cv2.IMWRITE_PNG_COMPRESSION, 7)
    return cv2.imencode(".png", mask_HW.astype(np.uint8), parameters)[1].tobytes()


def decode_image(data: bytes, origin: str = "a stored PNG") -> np.ndarray:
    """Decode the output of this module's encoders."""
    try:
        size = read_png_size(data) or Size(*Image.open(io.BytesIO(data), formats=["JPEG"]).size)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        pixels = None
    else:
        validate_pixel_count(size, origin)
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise InputError(f"{origin}: is damaged; copy it again from its source")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels


def read_png_size(data: bytes) -> Size | None:
    """Parse only the header, so that an oversized image can be rejected before it is decoded."""
    return Size(*struct.unpack(">II", data[16:24])) if data.startswith(b"\x89PNG") and len(data) >= 24 else None


def mark_generated(encoded: bytes) -> bytes:
    """Add a text tag to a PNG or JPEG, so that any copy of the file can be identified as generated."""
    if not read_png_size(encoded):
        comment = b"\xff\xfe" + struct.pack(">H", len(_GENERATED_VALUE) + 2) + _GENERATED_VALUE.encode()
        return encoded[:_JPEG_HEADER_BYTES] + comment + encoded[_JPEG_HEADER_BYTES:]
    chunk = _make_png_chunk(b"tEXt", f"{_GENERATED_KEY}\0{_GENERATED_VALUE}".encode())
    return encoded[:_PNG_HEADER_BYTES] + chunk + encoded[_PNG_HEADER_BYTES:]


def is_marked_generated(path: Path) -> bool:
    with open_image(path) as image:
        return (
            image.info.get(_GENERATED_KEY) == _GENERATED_VALUE or image.info.get("comment") == _GENERATED_VALUE.encode()
        )


def encode_data_url(pixels_HW3: np.ndarray, format: ImageFormat) -> str:
    encoded = encode_jpeg(pixels_HW3, 85) if format == "jpeg" else encode_small_png(pixels_HW3[..., ::-1])
    return f"data:image/{format};base64,{base64.b64encode(encoded).decode()}"
