import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from scenemill.core.images import decode_image, encode_png

PIXEL_FORMATS = st.sampled_from([((), np.uint8), ((), np.uint16), ((3,), np.uint8), ((4,), np.uint8)])


@given(st.integers(1, 70), st.integers(1, 70), PIXEL_FORMATS, st.booleans())
def test_png_is_lossless_in_other_decoders(height, width, pixel_format, is_transposed):
    channels, dtype = pixel_format
    pixels = np.random.default_rng(height).integers(
        np.iinfo(dtype).max + 1, size=(height, width, *channels), dtype=dtype
    )
    pixels = pixels.swapaxes(0, 1) if is_transposed else pixels
    encoded = encode_png(pixels)
    Image.open(io.BytesIO(encoded)).verify()
    assert np.array_equal(Image.open(io.BytesIO(encoded)), pixels)
    assert np.array_equal(decode_image(encoded), pixels[..., :3] if channels else pixels)
