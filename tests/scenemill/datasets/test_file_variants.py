"""Common on-disk variants of one dataset. Each must decode to the same pixels as the original."""

import unicodedata
from functools import partial

import numpy as np
import pytest
from PIL import Image

from scenemill.datasets import open_dataset, scan_dataset
from tests.fakes import write_pairs

EXIF_ORIENTATION = 0x0112


def uppercase_extension(path):
    path.rename(path.with_suffix(".PNG"))


def rotate_with_exif(path):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    Image.open(path).rotate(90, expand=True).save(path, exif=exif)


def add_alpha_channel(path):
    Image.open(path).convert("RGBA").save(path)


def add_os_metadata_files(path):
    for name in (f"._{path.name}", ".DS_Store", "Thumbs.db"):
        path.with_name(name).write_bytes(b"\0\5\26\7")


def add_accented_prefix(normal_form, path):
    path.rename(path.with_name(unicodedata.normalize(normal_form, f"café au lait {path.name}")))


VARIANTS = {
    "upper-case extensions": {"val": uppercase_extension},
    "rotated images": {"val": rotate_with_exif},
    "rotated images and masks": {"val": rotate_with_exif, "valannot": rotate_with_exif},
    "images with alpha": {"val": add_alpha_channel},
    "masks with alpha": {"valannot": add_alpha_channel},
    "OS metadata files": {"val": add_os_metadata_files, "valannot": add_os_metadata_files},
    "mixed Unicode normal forms": {
        "val": partial(add_accented_prefix, "NFC"),
        "valannot": partial(add_accented_prefix, "NFD"),
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_has_same_digest_as_original(camvid, variant):
    expected_digest = scan_dataset(open_dataset(str(camvid), "val")).digest
    for directory_name, modify_file in VARIANTS[variant].items():
        for path in sorted((camvid / directory_name).iterdir()):
            modify_file(path)
    renamed_root = camvid.rename(camvid.with_name("données @ 2"))
    assert scan_dataset(open_dataset(str(renamed_root), "val")).digest == expected_digest


def test_style_training_and_score_accept_greyscale_and_mixed_sizes(cli, camvid, batch, tmp_path):
    write_pairs(camvid / "train", camvid / "trainannot", 1, 9, [0, 3], prefix="resized")
    for directory_name in ("train", "trainannot"):
        path = camvid / directory_name / "resized_000009_000000.png"
        Image.open(path).convert("L").resize((50, 130), Image.NEAREST).save(path)
    image_HW3, _ = open_dataset(str(camvid), "train").read_sample(6)
    assert image_HW3.shape == (130, 50, 3)
    assert not np.ptp(image_HW3, axis=2).any()
    assert cli.run_json("style", "train", "mixed", "--labelled", camvid, "--steps", 1, "--width", 256)["photos"] == 7
    options = "--set=steps=4", "--set=model=fpn-14", "--set=realism=0", "--preset=quick", "--out", tmp_path / "out"
    assert cli.run_json("score", batch, "--val", camvid, "--train", camvid, *options)["train"]["count"] == 7
