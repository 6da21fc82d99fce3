import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scenemill.core.labels import IGNORE
from scenemill.core.size import Size
from scenemill.training.augmentation import CropParameters
from tests.fakes import make_blocky_mask


@given(st.integers(0, 10_000))
def test_random_crop_transforms_image_and_mask_equally(seed):
    rng = np.random.default_rng(seed)
    source_mask = make_blocky_mask(rng, [0, 100, 200])
    crop = CropParameters.sample_random(Size.from_array(source_mask), Size(64, 64), (0.5, 2), rng)
    image = crop.crop_image(np.dstack([source_mask] * 3))[..., 0].astype(int)
    mask = crop.crop_mask(source_mask)
    assert (image[mask == IGNORE] == 128).all()
    assert (np.abs(image - mask) <= 50)[mask != IGNORE].mean() > 0.95
