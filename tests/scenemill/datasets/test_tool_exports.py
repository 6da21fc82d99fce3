import json
import shutil

import numpy as np
import pytest

from scenemill.core.label_sets import load_label_set
from scenemill.datasets import open_dataset, open_images, scan_dataset
from scenemill.datasets.image_conditions import read_image_conditions
from scenemill.errors import InputError
from tests.fakes import save_image
from tests.scenemill.datasets.builders import (
    EXPECTED_PIXELS,
    STEMS,
    TRAIN_IDS,
    WRITERS,
    make_image,
    write_coco,
    write_files,
    write_video,
)
from workers.context import JobContext


def count_pixels(dataset):
    return dataset.labels.name_counts(scan_dataset(dataset).pixels_NC.sum(axis=0))


@pytest.mark.parametrize("tool", WRITERS)
def test_export_opens_as_it_comes_and_after_registration(cli, tmp_path, tool):
    root = tmp_path / "export"
    WRITERS[tool](root)
    dataset = open_dataset(str(root), "train")
    assert (count_pixels(dataset), dataset.skipped) == (EXPECTED_PIXELS, {})
    assert ("BDD100K" in dataset.licence) == tool.startswith("bdd100k")
    assert "commercial" not in dataset.licence
    image_names = [pair.image.name for pair in dataset.pairs]
    assert [pair.image.name for pair in open_images(str(root), "train").pairs] == image_names

    cli.run_json("datasets", "add", "labelled", root)
    cli.run_json("datasets", "add", "photos", root, "--unlabelled")
    shutil.rmtree(root)
    registered = JobContext().open_dataset("labelled", "train")
    assert (count_pixels(registered), registered.labels) == (EXPECTED_PIXELS, dataset.labels)
    assert [pair.image.name for pair in JobContext().open_images("photos", "train").pairs] == image_names


@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [("rgb_anon/GROUP/train/{}_rgb.jpg", "gt/GROUP/train/{}_gt.png"), ("GROUP/images/{}.jpg", "GROUP/masks/{}.png")],
)
def test_split_may_be_spread_over_directories(cli, tmp_path, image_template, mask_template):
    root = tmp_path / "export"
    for group, split in (("fog", "train"), ("night", "train"), ("night", "val")):
        images, masks = (
            text.replace("GROUP", group).replace("train", split) for text in (image_template, mask_template)
        )
        write_files(root, images, {masks: [0, 1, 2]}, {"labels.yaml": "classes: [sky, road, car]"})
    cli.run_json("datasets", "add", "ours", root)
    for spec in (root, "ours"):
        assert cli.run_json("datasets", "check", spec)["drives"] == {"fog/run": 3, "night/run": 3}
        assert cli.run_json("datasets", "check", spec, "--unlabelled")["photos"] == 6


def test_pascal_voc_reads_only_the_listed_images_of_a_split(tmp_path):
    lists = {"ImageSets/Segmentation/train.txt": "run_000\nrun_001\n", "ImageSets/Segmentation/val.txt": "run_002"}
    root = tmp_path / "VOCdevkit/VOC2012"
    colors = [(0, 0, 0), (224, 224, 192), (128, 128, 128)]
    write_files(root, "JPEGImages/{}.jpg", {"SegmentationClass/{}.png": colors}, lists)
    save_image(root / "JPEGImages/detection_only.jpg", make_image())
    train, val = (open_dataset(str(tmp_path), split) for split in ("train", "val"))
    assert (len(train), train.skipped, count_pixels(val)) == (2, {}, {"background": 1280, "car": 160})
    with pytest.raises(InputError, match="has no split 'test'; append @train or @val"):
        open_dataset(str(tmp_path), "test")


def test_labels_option_declares_own_masks_but_converts_a_public_dataset(cli, camvid, tmp_path):
    (tmp_path / "ours.txt").write_text("sky\nroad\ncar\n")
    labels = load_label_set(tmp_path / "ours.txt")
    write_files(tmp_path / "own", "train/{}.png", {"trainannot/{}.png": [0, 1, 2]})
    assert count_pixels(open_dataset(str(tmp_path / "own"), "train", labels)) == EXPECTED_PIXELS
    write_files(tmp_path / "bdd", "10k/train/{}.jpg", {"labels/train/{}_train_id.png": TRAIN_IDS})
    assert open_dataset(str(tmp_path / "bdd"), "train", labels).labels.name == "cityscapes19"

    assert open_dataset(str(camvid), "train", load_label_set("cityscapes19")).labels.name == "camvid11"
    assert cli.run_json("datasets", "check", camvid, "--labels", "cityscapes19")["labels"] == "cityscapes19"
    cli.run_json("datasets", "add", "own", camvid, "--labels", "cityscapes19")
    assert JobContext().open_dataset("own", "val").labels.name == "cityscapes19"


@pytest.mark.parametrize("export_format", ["cityscapes", "bdd100k", "coco", "yolo", "kitti", "shards"])
def test_exported_batch_is_checked_in_its_own_classes(cli, batch, batch_home, tmp_path, monkeypatch, export_format):
    monkeypatch.setenv("SCENEMILL_HOME", str(batch_home))
    manifest = json.loads((batch / "manifest.json").read_text())
    cli.run_json("batches", "export", manifest["id"], "--format", export_format, "--out", tmp_path / "out")
    result = cli.run_json("datasets", "check", tmp_path / "out")
    assert (result["labels"], result["photos"], result["generated"]) == ("camvid11", 8, 8)
    expected_counts = {name: totals["samples"] for name, totals in manifest["classes"].items()}
    assert {name: totals["photos"] for name, totals in result["classes"].items()} == expected_counts


def test_bdd100k_attributes_are_read_from_one_file_per_image_in_any_split(tmp_path):
    documents = {
        f"100k/{split}/{stem}.json": json.dumps({"name": stem, "frames": [], "attributes": {"timeofday": time}})
        for stem, split, time in zip(STEMS, ("train", "test"), ("night", "daytime"), strict=False)
    }
    write_files(tmp_path, "10k/train/{}.jpg", {"labels/train/{}_train_id.png": TRAIN_IDS}, documents)
    assert read_image_conditions(open_images(str(tmp_path), "train"), "timeofday") == ["night", "daytime", None]


@pytest.mark.parametrize("extension", [".mp4", ".MKV", ".avi", ".ts"])
def test_videos_give_two_frames_a_second_and_one_drive_each(cli, tmp_path, extension):
    for name in ("front", "rear"):
        write_video(tmp_path / f"videos/{name}{extension}", range(0, 200, 10))
    dataset = open_images(str(tmp_path / f"videos/front{extension}"), "train")
    levels = [dataset.read_sample(index)[0].mean() for index in range(len(dataset))]
    assert levels == pytest.approx([0, 50, 100, 150], abs=4)
    assert cli.run_json("datasets", "check", tmp_path / "videos", "--unlabelled")["drives"] == {"front": 4, "rear": 4}


def test_rotated_video_is_upright_and_can_be_registered(cli, tmp_path):
    write_video(tmp_path / "phone.mov", [90] * 8, rotation=90)
    cli.run_json("datasets", "add", "clip", tmp_path / "phone.mov", "--unlabelled")
    (tmp_path / "phone.mov").unlink()
    assert scan_dataset(JobContext().open_images("clip", "train"), require_labels=False).sizes == [(48, 64)] * 2


def test_playlist_with_a_video_extension_is_refused(tmp_path):
    write_video(tmp_path / "other.mp4", [0] * 5)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match=r"list\.mp4: not a readable video"):
        open_images(str(tmp_path / "list.mp4"), "train")


def test_coco_paths_cannot_leave_the_dataset_and_shapes_are_bounded(tmp_path):
    root = tmp_path / "coco"
    write_coco(root)
    save_image(tmp_path / "outside.jpg", make_image())
    path = root / "annotations/instances_train2017.json"
    document = json.loads(path.read_text())
    document["images"][0]["file_name"] = "../../outside.jpg"
    document["annotations"][-2]["segmentation"][0][0] = 1e9
    path.write_text(json.dumps(document))
    dataset = open_dataset(str(root), "train")
    assert [pair.name for pair in dataset.pairs] == STEMS[1:]
    with pytest.raises(InputError, match="a polygon lies far outside"):
        scan_dataset(dataset)


@pytest.mark.parametrize(
    ("image_template", "mask_templates", "expected_message"),
    [
        ("{}.jpg", {}, "has 3 .jpg files, such as run_001.jpg, but no masks. Looked for"),
        (
            "images/{}.jpg",
            {"masks/x{}.png": np.arange(3)},
            "images such as run_000.jpg, but none pairs with the 3 masks",
        ),
        ("leftImg8bit/train/{}_image.jpg", {"gtFine/train/{}_label.png": np.arange(3)}, "needs a label set"),
        ("leftImg8bit/train/{}_leftImg8bit.png", {}, "Looked for leftImg8bit/SPLIT/ with gtFine/SPLIT/"),
    ],
)
def test_error_says_what_was_found_and_looked_for(cli, tmp_path, image_template, mask_templates, expected_message):
    write_files(tmp_path, image_template, mask_templates)
    assert expected_message in cli.expect_input_error("datasets", "check", tmp_path)
