import cv2
import numpy as np
import pytest
from PIL import Image

from downstream.leakage import check_no_leakage
from scenemill.config.training import StyleTrainingConfig
from scenemill.datasets import open_images, scan_dataset
from scenemill.errors import InputError
from workers.context import JobContext
from workers.jobs.style.training_images import collect_training_images
from workers.model_registry import STYLES

EDITS = {
    "mirrored": lambda image: image[:, ::-1],
    "bottom 7% cut": lambda image: image[: len(image) * 93 // 100],
    "cropped to 2:1": lambda image: image[len(image) // 6 : -len(image) // 6],
    "mirrored and cropped on every side": lambda image: image[5:-11, 17:-7][:, ::-1],
}


def make_textured_images(seed, count):
    """Noise with the 1/f spectrum of photos."""
    frequencies_HW = np.hypot(*np.mgrid[:120, :160]) + 1
    noise_NHW = np.random.default_rng(seed).normal(size=(count, 120, 160))
    return [cv2.normalize(cv2.idct(noise / frequencies_HW), None, 0, 255, cv2.NORM_MINMAX, 0) for noise in noise_NHW]


def scan_as_jpegs(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).resize((200, 130)).save(directory / f"{index}.jpg", quality=75)
    return scan_dataset(open_images(str(directory), "val"), require_labels=False)


@pytest.mark.parametrize("edit_name", EDITS)
def test_copies_are_refused_from_hashes_whichever_side_was_edited(tmp_path, edit_name):
    images = make_textured_images(0, 8)
    originals = scan_as_jpegs(tmp_path / "originals", images[:6])
    copies = scan_as_jpegs(tmp_path / "copies", [EDITS[edit_name](image) for image in images[2:]])
    for val, training in ((copies, originals), (originals, copies)):
        with pytest.raises(InputError, match=r"4 of 6 images in total\) was already used by style s"):
            check_no_leakage(val, {"style s": training.image_hashes})


def test_tight_crops_are_refused_from_training_images_and_held_out(tmp_path):
    images = make_textured_images(1, 6)
    train = scan_as_jpegs(tmp_path / "originals", images)
    val = scan_as_jpegs(tmp_path / "copies", [image[12:-18, 24:-16][:, ::-1] for image in images[:4]])
    with pytest.raises(InputError, match="4 of 4 images"):
        check_no_leakage(val, {}, train)
    config = StyleTrainingConfig(name="s", unlabelled=str(tmp_path / "originals"), holdout=[str(tmp_path / "copies")])
    remaining = collect_training_images(JobContext(), config).unlabelled.images
    assert [pair.name for pair in remaining.pairs] == ["4", "5"]


def test_bundled_style_refuses_edited_camvid_training_images_and_accepts_neighbouring_frames(real_data, tmp_path):
    hashes = {"style camvid": STYLES.load_bundled("camvid").image_hashes}
    train, test = (open_images(str(real_data / "camvid"), split) for split in ("train", "test"))
    images = [train.read_sample(index)[0] for index in range(0, 367, 92)]
    for edit_name, edit in EDITS.items():
        with pytest.raises(InputError, match=r"\([34] of 4 images"):
            check_no_leakage(scan_as_jpegs(tmp_path / edit_name, map(edit, images)), hashes)
    # `test` continues a drive of `train`, one second later.
    check_no_leakage(scan_dataset(test.select_subset(range(10)), require_labels=False), hashes)


def test_frame_after_driving_forward_is_not_a_crop_but_a_set_of_crops_is(real_data, tmp_path):
    train, val = (open_images(str(real_data / "camvid"), split) for split in ("train", "val"))
    hashes = {"style s": scan_dataset(val.select_subset(range(90, 101)), require_labels=False).image_hashes}
    later_indices = [index for index, pair in enumerate(train.pairs) if pair.name == "0016E5_08190"]
    check_no_leakage(scan_dataset(train.select_subset(later_indices), require_labels=False), hashes)
    crops = [train.read_image(index)[45:-45, 60:-60] for index in range(0, 367, 30)]
    with pytest.raises(InputError, match="already used by style camvid"):
        check_no_leakage(
            scan_as_jpegs(tmp_path / "crops", crops), {"style camvid": STYLES.load_bundled("camvid").image_hashes}
        )
