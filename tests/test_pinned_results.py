"""Seeds, ids, digests and pixels of a small run. A refactoring must leave this test and its expected values unchanged.

It uses only the command line. After a deliberate change of results, set SCENEMILL_TEST_UPDATE_PINS=1 to rewrite the
expected values, and give the reason in the commit.
"""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from frontend.cli import main

TESTS = Path(__file__).parent
PINS = TESTS / "pins"
# Convolution kernels round differently from one CPU to the next.
MAX_PIXEL_DIFFERENCE = 2
SIZE = "--size", "128x64"
QUICK_SCORE = "preset=quick steps=2 minibatch=2 width=64 crop=32x32 model=fpn-14 realism=0"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    shutil.unpack_archive(TESTS / "released/0.4.0/home.tar.xz", tmp_path / "home", filter="data")
    monkeypatch.setenv("SCENEMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SCENEMILL_PRECISION", "fp32")
    # The version is hashed into batch ids.
    monkeypatch.setattr("scenemill.__version__", "0.4.0")

    def run_command(*arguments):
        capsys.readouterr()
        exit_code = main([*map(str, arguments), "--json"])
        output, errors = capsys.readouterr()
        assert exit_code == 0, errors
        return json.loads(output)

    return run_command


def read_images(directory, pattern):
    return np.vstack([np.asarray(Image.open(path)) for path in sorted(directory.rglob(pattern))])


def hash_images(directory, pattern):
    return hashlib.sha256(read_images(directory, pattern).astype(np.int32).tobytes()).hexdigest()[:16]


def assert_pinned(name, values, image_HW3=None):
    if os.environ.get("SCENEMILL_TEST_UPDATE_PINS"):
        (PINS / f"{name}.json").write_text(json.dumps(values, indent=1) + "\n")
        if image_HW3 is not None:
            Image.fromarray(image_HW3).save(PINS / f"{name}.png")
    assert values == json.loads((PINS / f"{name}.json").read_text())
    if image_HW3 is not None:
        expected_HW3 = np.asarray(Image.open(PINS / f"{name}.png"), int)
        assert np.abs(image_HW3 - expected_HW3).max() <= MAX_PIXEL_DIFFERENCE


def assert_batch_pinned(name, result, directory):
    values = {
        "id": result["batch"]["id"],
        "style": result["batch"]["style"]["digest"],
        "selection": result["batch"]["selection"],
        "masks": hash_images(directory, "*_labelIds.png"),
        "instances": hash_images(directory, "*_instanceIds.png"),
    }
    assert_pinned(name, values, read_images(directory, "*_leftImg8bit.png"))


def test_captured_graph_ids_are_pinned(run_command):
    run_command("capture", "streets", "--collection", "new", "--count", 4, "--seed", 3, *SIZE)
    assert_pinned("capture", [graph["id"] for graph in run_command("graphs", "list", "new")["graphs"]])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bundled-style", ()),
        ("predicted-layout", ("--layout", "predicted", "--strategy", "uniform")),
        ("trained-style", ("--style", "ours", "--check", "--strategy", "rare")),
    ],
)
def test_generated_batch_is_pinned(run_command, tmp_path, name, options):
    arguments = "--count", 4, "--seed", 5, "--device", "cpu", "--out", tmp_path / "out", *SIZE, *options
    assert_batch_pinned(name, run_command("generate", "town", *arguments), tmp_path / "out")


def test_augmented_batch_is_pinned(run_command, tmp_path):
    arguments = "--add", "person=1", "--count", 3, "--device", "cpu", "--out", tmp_path / "out"
    assert_batch_pinned("augment", run_command("augment", "photos", *arguments), tmp_path / "out")


def test_rendered_graph_is_pinned(run_command, tmp_path):
    run_command("render", TESTS.parent / "examples/crossing.json", "--device", "cpu", "--out", tmp_path / "out", *SIZE)
    mask_digest = hash_images(tmp_path / "out", "labelIds.png")
    assert_pinned("render", {"mask": mask_digest}, read_images(tmp_path / "out", "image.png"))


def test_protocol_id_is_pinned(run_command, tmp_path):
    settings = [word for setting in QUICK_SCORE.split() for word in ("--set", setting)]
    arguments = "--val", "photos", "--device", "cpu", "--out", tmp_path / "out", *settings
    report = run_command("score", TESTS / "released/0.4.0/batch", *arguments)
    assert_pinned("score", {"protocol_id": report["protocol_id"]})
