import json
import shutil

import numpy as np
import pytest

from scenemill.errors import InputError
from scenemill.runtime.outputs import OutputDirectory
from tests.fakes import save_image


def truncate_first_image(root):
    path = min((root / "val").iterdir())
    path.write_bytes(path.read_bytes()[:900])


def replace_first_mask(root, mask_HW):
    save_image(min((root / "valannot").iterdir()), mask_HW)


CORRUPTIONS_BY_MESSAGE = {
    "no such directory": shutil.rmtree,
    "not a readable image": truncate_first_image,
    "3 of 6 samples are unusable": lambda root: [path.unlink() for path in sorted((root / "valannot").iterdir())[:3]],
    "mask value 42": lambda root: replace_first_mask(root, np.full((64, 96), 42, np.uint8)),
}


@pytest.mark.parametrize("expected_message", CORRUPTIONS_BY_MESSAGE)
def test_a_corrupt_dataset_is_rejected_before_any_work(cli, camvid, tmp_path, expected_message):
    CORRUPTIONS_BY_MESSAGE[expected_message](camvid)
    recipe = {"collection": "town", "capture": {}, "score": {"val": f"camvid:{camvid}"}}
    (tmp_path / "job.yaml").write_text(json.dumps(recipe))
    message = cli.expect_input_error("run", tmp_path / "job.yaml", "--out", tmp_path / "out")
    assert expected_message in message and str(camvid) in message
    assert not (tmp_path / "out").exists()
    assert "no collection" in cli.expect_input_error("graphs", "stats", "town")
    assert expected_message in cli.expect_input_error("style", "train", "custom", "--labelled", f"camvid:{camvid}@val")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("run missing.yaml --out OUT", "missing.yaml: No such file"),
        ("run examples/labels.yaml --out OUT", "unknown key 'classes'"),
        ("run examples/demo.yaml --out README.md", "is not a directory"),
        ("run examples/demo.yaml --out OUT --device gpu", "unknown device 'gpu'"),
        ("run examples/demo.yaml", "--out"),
        ("submit examples/labels.yaml", "examples/labels.yaml: unknown key 'classes'"),
        ("capture street --collection a", "did you mean 'streets'"),
        ("capture streets --collection a --count 0", "count"),
        ("capture streets --collection a --size 512", "WIDTHxHEIGHT"),
        ("generate nowhere --out OUT", "no collection 'nowhere'"),
        ("generate a --style camvdi --out OUT", "did you mean 'camvid'"),
        ("generate --selection none --out OUT", "no selection 'none'"),
        ("sample a --count 1 --labels camvid", "did you mean 'camvid11'"),
        ("score nothing --val x --out OUT", "neither a directory nor a stored batch"),
        (f"score {'long/' * 30}path --val x --out OUT", "neither a directory nor a stored batch"),
        ("score examples --val x --out OUT", "not a finished batch"),
        ("score x --val x --set stepz=3 --out OUT", "did you mean 'steps'"),
        ("nonexistent", "nonexistent"),
    ],
)
def test_an_invalid_command_prints_one_error_line(cli, tmp_path, command, expected_message):
    arguments = [tmp_path / "out" if token == "OUT" else token for token in command.split()]
    assert expected_message in cli.expect_input_error(*arguments)
    assert not (tmp_path / "out").exists()


def test_a_sample_count_above_the_frame_count_is_rejected_before_capturing(cli, tmp_path):
    (tmp_path / "job.yaml").write_text("{capture: {count: 5}, sample: {count: 6}}")
    assert "capture more" in cli.expect_input_error("run", tmp_path / "job.yaml", "--out", tmp_path / "out")


def test_an_unknown_model_is_rejected_before_training(cli, batch, camvid, tmp_path):
    message = cli.expect_input_error("score", batch, "--val", camvid, "--model", "drn-c-25", "--out", tmp_path / "out")
    assert "drn-c-26" in message


def test_an_unreachable_database_is_reported_without_its_password(cli, postgres, monkeypatch):
    monkeypatch.setenv("SCENEMILL_DATABASE_URL", f"{postgres.url.replace('test@', 'test:hunter2@')}/missing")
    message = cli.expect_input_error("graphs", "stats", "town")
    assert "missing" in message and "hunter2" not in message


def test_a_non_empty_output_directory_is_not_modified(cli, batch, camvid, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("existing")
    for command in (("run", "examples/demo.yaml"), ("generate", "town"), ("score", batch, "--val", camvid)):
        assert "already contains report.html" in cli.expect_input_error(*command, "--out", tmp_path / "out")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["existing"]


def test_only_the_same_job_can_resume_in_an_unfinished_directory(tmp_path):
    output_directory = OutputDirectory(tmp_path, "job")
    with pytest.raises(KeyboardInterrupt), output_directory.acquire_lock():
        with output_directory.stage_files() as staging_directory:
            (staging_directory / "result").write_text("done")
        with pytest.raises(InputError, match="another run"), OutputDirectory(tmp_path, "job").acquire_lock():
            pass
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="already contains result"):
        OutputDirectory(tmp_path, "other")
    with OutputDirectory(tmp_path, "job").acquire_lock():
        pass
    with pytest.raises(InputError, match="already contains result"):
        OutputDirectory(tmp_path, "job")
