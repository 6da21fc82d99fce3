import shutil
import uuid

import pytest

from scenemill.datasets import open_dataset, scan_dataset
from scenemill.datasets.drives import infer_drives
from tests.fakes import write_pairs


@pytest.mark.parametrize(
    ("template", "expected_drive"),
    [
        ("0016E5_0795{}", "0016E5"),
        ("Seq05VD_f0003{}", "Seq05VD"),
        ("aachen/aachen_00001{}_000019", "aachen/aachen"),
        ("frankfurt/frankfurt_000001_00029{}", "frankfurt/frankfurt_000001"),
        ("0004a4c0-d4dff0a{}", "0004a4c0"),
        ("00091078-875c1f73-000016{}", "00091078"),
        ("monday/00012{}", "monday/"),
        ("drive1/00001{}_left", "drive1/"),
        ("drive1/left/00001{}", "drive1/"),
        ("drive1_00001{}_rgb", "drive1"),
        ("drive1/00001{}_cam0", "drive1/"),
        ("drive1/00001{}L", "drive1/"),
        ("run_7_00001{}_2", "run_7"),
        ("ring road ({})", "ring road"),
        ("drive_00{0}_jpg.rf.99212081e99e0668fa8a0bdc453675a{0}", "drive"),
        ("IMG_20240105_123{}01", "2024-01-05 12:30"),
        ("2024-01-05_12-3{}-01.250", "2024-01-05 12:30"),
        ("20240105_9900{}", "20240105"),
        ("{}", "(top folder)"),
    ],
)
def test_frames_of_one_drive_share_its_name(template, expected_drive):
    assert infer_drives([template.format(index) for index in range(4)]) == [expected_drive] * 4


@pytest.mark.parametrize(
    "template", ["{}/00001{}_{}", "{0}/{2}/00001{1}", "{}_00001{}_{}", "{2}_{0}_00001{1}", "{0}/{2}-frame{1}"]
)
@pytest.mark.parametrize("cameras", [("left", "right"), ("cam0", "cam1")])
def test_cameras_of_one_drive_are_grouped_and_drives_are_not(template, cameras):
    names = [template.format(drive, index, camera) for drive in "ab" for index in range(3) for camera in cameras]
    drives = infer_drives(names)
    assert drives == [drives[0]] * 6 + [drives[-1]] * 6
    assert drives[0] != drives[-1]


def test_names_without_frame_numbers_are_grouped_by_directory():
    ids = [uuid.uuid5(uuid.NAMESPACE_URL, str(index)) for index in range(200)]
    for stems in (list(map(str, ids)), [id.hex for id in ids], [id.hex[:6] for id in ids], ["bridge", "tunnel"]):
        assert set(infer_drives(stems)) == {"(top folder)"}
        assert set(infer_drives([f"{drive}/{stem}" for drive in "ab" for stem in stems])) == {"a/", "b/"}


def test_split_keeps_drives_apart_when_names_end_in_a_word(cli, tmp_path):
    root = tmp_path / "all"
    for seed in range(3):
        directories = root / f"train/drive{seed}", root / f"trainannot/drive{seed}"
        write_pairs(*directories, 4, seed, [0, 1, 3], suffixes=("_left", "_left"), prefix="image")
    cli.run_json("datasets", "split", root, "--val-share", 0.3, "--out", tmp_path / "out")
    train, val = ({path.name for path in (tmp_path / "out" / split / "images").iterdir()} for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (2, 1, set())


def test_drives_with_duplicate_images_go_to_the_same_split(cli, tmp_path):
    root = tmp_path / "all"
    for seed in range(5):
        write_pairs(root / "train", root / "trainannot", 2, seed, [0, 1, 3, 11], prefix="image")
    for directory in (root / "train", root / "trainannot"):
        shutil.copy(directory / "image_000000_000000.png", directory / "copy_1.png")
    for seed in range(4):
        output_directory = tmp_path / str(seed)
        result = cli.run_json("datasets", "split", root, "--val-share", 0.3, "--seed", seed, "--out", output_directory)
        assert result["val"]["drives"] == ["copy", "image_000000"]
        assert result["train"]["photos"] == 8
    train, val = (scan_dataset(open_dataset(f"{output_directory}@{split}", "train")) for split in ("train", "val"))
    original = scan_dataset(open_dataset(str(root), "train"))
    assert (train.pixels_NC.sum(0) + val.pixels_NC.sum(0) == original.pixels_NC.sum(0)).all()
    assert "CamVid" in train.images.licence
    assert cli.run_json("datasets", "check", f"{output_directory}@val")["drives"] == {"copy": 1, "image_000000": 2}


def test_dataset_with_one_drive_is_rejected(cli, camvid, tmp_path):
    assert "one drive" in cli.expect_input_error("datasets", "split", camvid, "--out", tmp_path / "out")
