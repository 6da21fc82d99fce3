import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.masks import MaskEncoding, read_mask
from scenemill.datasets.mask_encodings import CAMVID
from scenemill.errors import InputError
from tests.fakes import make_blocky_mask

ENCODING = MaskEncoding.from_label_set(CITYSCAPES19)
RANDOM_PALETTE = np.random.default_rng(0).integers(256, size=(256, 3), dtype=np.uint8)


def make_palette_image(mask, palette):
    image = Image.fromarray(mask)
    image.putpalette(palette.tobytes())
    return image


MASK_ENCODERS = {
    "grey": Image.fromarray,
    "16-bit": lambda mask: Image.fromarray(mask.astype(np.uint16)),
    "grey as RGB": lambda mask: Image.fromarray(mask).convert("RGB"),
    "colours": lambda mask: Image.fromarray(CITYSCAPES19.palette[mask]),
    "colours with alpha": lambda mask: Image.fromarray(CITYSCAPES19.palette[mask]).convert("RGBA"),
    "class palette": lambda mask: make_palette_image(mask, CITYSCAPES19.palette),
    "renumbered palette": lambda mask: make_palette_image(255 - mask, CITYSCAPES19.palette[::-1]),
    "random palette": lambda mask: make_palette_image(mask, RANDOM_PALETTE),
}


@pytest.mark.parametrize("mask_format", MASK_ENCODERS)
@given(seed=st.integers(0, 1000))
def test_every_mask_format_round_trips(tmp_path_factory, mask_format, seed):
    mask = make_blocky_mask(np.random.default_rng(seed), [*range(19), IGNORE])
    path = tmp_path_factory.getbasetemp() / "mask.png"
    MASK_ENCODERS[mask_format](mask).save(path)
    assert (read_mask(path, ENCODING) == mask).all()


def test_16_bit_mask_supports_ids_above_255(tmp_path):
    labels = LabelSet(classes=[{"name": "road", "id": 7000}, {"name": "car", "id": 26000}])
    Image.fromarray(np.array([[26000, 7000]], np.uint16)).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png", MaskEncoding.from_label_set(labels)).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("file_name", "pixels", "expected_message"),
    [("a.png", [[0, 77]], "value 77"), ("a.png", [[(1, 2, 3)]], r"colour \(1, 2, 3\)"), ("a.jpg", [[0]], "JPEG")],
)
def test_decoding_error_names_file_and_value(tmp_path, file_name, pixels, expected_message):
    Image.fromarray(np.array(pixels, np.uint8)).save(tmp_path / file_name)
    with pytest.raises(InputError, match=f"{file_name}.*{expected_message}"):
        read_mask(tmp_path / file_name, ENCODING)


def test_camvid_colour_masks_match_index_masks(real_data):
    for color_path in sorted((real_data / "camvid32_val_labels/Original_Labels").glob("*.png"))[::25]:
        expected_HW = read_mask(real_data / "camvid/valannot" / color_path.name.replace("_L", ""), CAMVID)
        assert (read_mask(color_path, CAMVID)[::2, ::2] == expected_HW).mean() > 0.97
