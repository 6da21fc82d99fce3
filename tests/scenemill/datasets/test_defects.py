"""Misread masks stop a job, and a few unusable files do not."""

import cv2
import numpy as np
import pytest

from scenemill.core.label_sets import CITYSCAPES19
from tests.fakes import save_image
from tests.scenemill.datasets.builders import STEMS, TRAIN_IDS, make_image, make_mask, write_files

LABEL_IDS = [23, 7, 26]


def write_cityscapes(root, label_ids=LABEL_IDS):
    write_files(root, "leftImg8bit/val/{}_leftImg8bit.png", {"gtFine/val/{}_gtFine_labelIds.png": label_ids})
    return f"{root}@val"


def write_masks(directory, make_pixels):
    for index, stem in enumerate(STEMS):
        save_image(directory / f"{stem}.png", make_pixels(make_mask(index)))
    return directory


def interpolate(pixels):
    return cv2.resize(cv2.resize(pixels, (90, 70), interpolation=cv2.INTER_NEAREST), (64, 48))


@pytest.mark.parametrize(
    ("make_pixels", "expected_message"),
    [
        (lambda mask: CITYSCAPES19.palette[TRAIN_IDS[mask]][..., ::-1], "red and blue are swapped"),
        (lambda mask: np.uint8(mask == 2) * 255, "hold only 0 and 255"),
        (lambda mask: interpolate(TRAIN_IDS[mask]), "seem interpolated"),
        (lambda mask: cv2.GaussianBlur(CITYSCAPES19.palette[TRAIN_IDS[mask]], (3, 3), 0), "masks are interpolated"),
        (lambda mask: np.where(np.arange(48 * 64).reshape(48, 64) == 0, 40, TRAIN_IDS[mask]), "value 40 is not in"),
    ],
)
def test_misread_masks_are_refused_with_the_cause(cli, tmp_path, make_pixels, expected_message):
    write_files(tmp_path, "images/{}.jpg")
    write_masks(tmp_path / "masks", make_pixels)
    assert expected_message in cli.expect_input_error("datasets", "check", tmp_path, "--labels", "cityscapes19")


def test_interpolated_masks_of_three_classes_are_refused(cli, tmp_path):
    write_files(tmp_path, "images/{}.jpg", texts={"labels.yaml": "classes: [road, sky, car]"})
    write_masks(tmp_path / "masks", lambda mask: cv2.blur(np.uint8([1, 0, 2])[mask], (2, 2)))
    assert "seem interpolated" in cli.expect_input_error("datasets", "check", tmp_path)


def test_object_of_value_255_is_read_once_declared(cli, tmp_path):
    labels = {"labels.yaml": "{classes: [background, {name: car, id: 255}], ignore: []}"}
    write_files(tmp_path, "images/{}.jpg", {"masks/{}.png": [0, 0, 255]}, labels)
    assert cli.run_json("datasets", "check", tmp_path)["classes"]["car"]["share"] == pytest.approx(160 / (64 * 48))


def test_train_ids_given_as_label_ids_are_refused(cli, tmp_path):
    assert "hold train ids" in cli.expect_input_error("datasets", "check", write_cityscapes(tmp_path / "a", TRAIN_IDS))
    arguments = "evaluate", write_masks(tmp_path / "predictions", TRAIN_IDS.take), write_cityscapes(tmp_path / "b")
    assert "--ids train is probably meant" in cli.expect_input_error(*arguments, "--ids", "label")
    assert cli.run_json(*arguments, "--ids", "train")["miou"] == 100


def test_black_rgb_mask_among_grey_ones_is_class_0(cli, tmp_path):
    labels = {"labels.yaml": "classes: [background, car]"}
    write_files(tmp_path / "data", "images/{}.jpg", {"masks/{}.png": [(0, 0, 0), (0, 0, 0), (1, 1, 1)]}, labels)
    save_image(tmp_path / "data/masks/run_002.png", np.zeros((48, 64, 3), np.uint8))
    predictions = write_masks(tmp_path / "predictions", lambda mask: np.uint8(mask == 2))
    result = cli.run_json("evaluate", predictions, tmp_path / "data", "--ids", "train")
    assert result["iou"]["car"] == pytest.approx(200 / 3)


def test_predictions_of_another_size_are_resized_on_request(cli, tmp_path):
    predictions = write_masks(tmp_path / "predictions", lambda mask: TRAIN_IDS[mask[::2, ::2]])
    arguments = "evaluate", predictions, write_cityscapes(tmp_path / "data"), "--ids", "train"
    assert "--resize" in cli.expect_input_error(*arguments)
    iou = cli.run_json(*arguments, "--resize")["iou"]
    # The second car starts at an odd column, so it moves by one pixel.
    assert (iou["sky"], iou["car"]) == (100, pytest.approx(100 * 470 / 490))


def test_unusable_files_are_skipped_listed_and_counted_up_to_a_limit(cli, tmp_path):
    images, masks = tmp_path / "images/10k/train", tmp_path / "labels/sem_seg/masks/train"
    for index in range(20):
        save_image(images / f"{index:02d}.jpg", make_image(index))
        save_image(masks / f"{index:02d}.png", CITYSCAPES19.palette[TRAIN_IDS[make_mask()]])
    (images / "00.jpg").unlink()
    (masks / "01.png").unlink()
    save_image(images / "02.jpg", make_image().transpose(1, 0, 2))
    (images / "03.jpg").write_bytes(b"")
    stray_HW3 = CITYSCAPES19.palette[TRAIN_IDS[make_mask()]]
    stray_HW3[0, :5, 0] = range(5)
    save_image(masks / "04.png", stray_HW3)

    result = cli.run_json("datasets", "check", tmp_path)
    assert (result["photos"], result["stray_pixels"]) == (16, {"labels/sem_seg/masks/train/04.png": 5})
    assert result["skipped"] == {
        "images/10k/train/01.jpg": "has no mask",
        "images/10k/train/02.jpg": "is 48x64 but its mask is 64x48",
        "images/10k/train/03.jpg": "is empty",
        "labels/sem_seg/masks/train/00.png": "has no image",
    }
    assert result["classes"]["car"]["share"] == pytest.approx(16 * 160 / (16 * 64 * 48 - 5))
    (masks / "05.png").unlink()
    message = cli.expect_input_error("datasets", "check", tmp_path)
    assert "5 of 20 samples are unusable" in message
    assert all(f"0{index}." in message for index in (0, 1, 2, 3, 5))


def test_capture_of_graphs_without_nodes_is_refused(cli, tmp_path):
    source = write_cityscapes(tmp_path, [0, 0, 0])
    assert "no node" in cli.expect_input_error("capture", source, "--collection", "empty")
