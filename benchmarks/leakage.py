"""How many edited copies of real photos the leakage check finds, and how many different photos it takes for copies."""

import time
from collections import Counter

import cv2
import numpy as np

from benchmarks.runs import DATA_DIRECTORY
from scenemill.core.copy_detection import find_copies
from scenemill.core.images import decode_image, encode_jpeg
from scenemill.core.perceptual_hash import compute_spectrum, hash_spectrum
from scenemill.datasets import open_images, scan_dataset

_COPY_COUNT = 50
_MARGINS = {
    "mirrored": lambda aspect, rng: (0, 0, 0, 0),
    "bottom 7%": lambda aspect, rng: (0, 0.07, 0, 0),
    "2:1": lambda aspect, rng: (0.5 - aspect / 4, 0.5 - aspect / 4, 0, 0),
    "up to 10%": lambda aspect, rng: rng.uniform(0, 0.1, 4),
    "up to 20%": lambda aspect, rng: rng.uniform(0, 0.2, 4),
    "15%": lambda aspect, rng: (0.15,) * 4,
}


def make_copy(image_HW3, edit_name, is_mirrored, rng):
    height, width = image_HW3.shape[:2]
    margins_4 = np.multiply(_MARGINS[edit_name](width / height, rng), (height, height, width, width))
    top, bottom, left, right = margins_4.round().astype(int)
    crop_HW3 = image_HW3[top : height - bottom, left : width - right][:, :: -1 if is_mirrored else 1]
    return decode_image(encode_jpeg(cv2.resize(crop_HW3, None, fx=0.75, fy=0.75), 70))


def main():
    rng = np.random.default_rng(0)
    from_hashes, from_images = Counter(), Counter()
    for name, other_splits in (("camvid", ("val", "test")), ("bdd100k_seg", ("val",))):
        train, *others = (
            scan_dataset(open_images(str(DATA_DIRECTORY / name), split), require_labels=False)
            for split in ("train", *other_splits)
        )
        for other in others:
            checks = (
                ("against the hashes of train", other.match_hashes, train.image_hashes),
                ("against the images of train", other.match_images, train),
                ("as the hashes for train", train.match_hashes, other.image_hashes),
            )
            for description, match, references in checks:
                started = time.process_time()
                count = len(match(references))
                cpu_seconds = time.process_time() - started
                print(f"{other.images.title} {description}: {count} false matches in {cpu_seconds:.1f} CPU s")
        indices = np.linspace(0, len(train.images) - 1, _COPY_COUNT).astype(int)
        images = [train.images.read_sample(index)[0] for index in indices]
        for edit_name in _MARGINS:
            spectra = [
                compute_spectrum(make_copy(image, edit_name, edit_name == "mirrored" or index % 2, rng))
                for index, image in enumerate(images)
            ]
            found = {index for index, match in find_copies(spectra, train.image_hashes) if indices[index] == match}
            from_hashes[edit_name] += len(found)
            originals = [train.spectra[index] for index in indices]
            crops = find_copies(originals, list(map(hash_spectrum, spectra)), contained_only=True)
            from_images[edit_name] += sum(index == match for index, match in crops)
    for edit_name in _MARGINS:
        print(f"{edit_name}: of 100, {from_hashes[edit_name]} from hashes and {from_images[edit_name]} from images")


if __name__ == "__main__":
    main()
