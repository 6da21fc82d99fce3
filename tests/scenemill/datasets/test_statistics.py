import io

import numpy as np
from PIL import Image

from scenemill.core.perceptual_hash import compute_perceptual_hash, find_duplicates
from scenemill.datasets import open_dataset, scan_dataset


def test_image_hashes_match_reencoded_copies_and_no_other_images(real_data):
    train, val, test = (open_dataset(str(real_data / "camvid"), split) for split in ("train", "val", "test"))
    train_hashes = scan_dataset(train).image_hashes
    assert find_duplicates(scan_dataset(val).image_hashes + scan_dataset(test).image_hashes, train_hashes) == []

    copy_hashes = []
    for index in range(0, len(train), 6):
        for size, quality in (((240, 180), 60), ((960, 720), 85), ((512, 256), 75)):
            buffer = io.BytesIO()
            Image.fromarray(train.read_sample(index)[0]).resize(size).save(buffer, "JPEG", quality=quality)
            copy_hashes.append(compute_perceptual_hash(np.asarray(Image.open(buffer))))
    assert len(find_duplicates(copy_hashes, train_hashes)) == len(copy_hashes)
