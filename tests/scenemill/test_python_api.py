import logging
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import scenemill
from devtools.servers import Process, wait_until
from scenemill.errors import InputError, NotFound

GRAPH = Path("examples/two-cars.json").absolute()
CAPTURE_JOB = {"kind": "capture", "collection": "town", "capture": {"count": 2, "size": "64x32"}}


def list_child_interpreters():
    pids = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    return [int(pid) for pid in pids if b"serve_calls" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def test_every_name_in_all_is_importable_and_documented():
    reference = Path("docs/python.md").read_text()
    for name in scenemill.__all__:
        assert getattr(scenemill, name)
        assert f"`scenemill.{name}" in reference


def test_render_returns_as_arrays_what_it_writes_as_files(tmp_path, monkeypatch):
    rendered = scenemill.render(GRAPH, size="512x256", device="cpu")
    children = list_child_interpreters()
    monkeypatch.chdir(tmp_path)
    scenemill.render(GRAPH, "out", size="512x256", device="cpu")

    assert list_child_interpreters() == children and len(children) == 1
    assert np.array_equal(rendered.image, Image.open(tmp_path / "out/image.png"))
    is_car = rendered.class_mask == rendered.classes.index("car")
    assert np.array_equal(is_car, np.asarray(Image.open(tmp_path / "out/labelIds.png")) == 26)
    assert np.array_equal(is_car, rendered.instance_mask > 0)
    assert len(np.unique(rendered.instance_mask[is_car])) == 2


def test_logs_errors_and_a_changed_environment_cross_the_process_boundary(tmp_path, monkeypatch, caplog):
    with caplog.at_level(logging.INFO, "scenemill"):
        assert scenemill.run(CAPTURE_JOB, tmp_path / "capture")["added"] == 2
    assert any("2 frames" in message for message in caplog.messages)
    with pytest.raises(InputError, match="colection"):
        scenemill.run({"colection": "town"}, tmp_path / "typo")

    monkeypatch.setenv("SCENEMILL_TEAM", "another")
    with pytest.raises(NotFound, match="town"):
        scenemill.run({"kind": "sample", "collections": "town"}, tmp_path / "sample")


def test_a_killed_idle_child_is_replaced(tmp_path):
    with pytest.raises(InputError):
        scenemill.run({}, tmp_path)
    (child,) = list_child_interpreters()
    os.kill(child, signal.SIGKILL)
    wait_until(lambda: not list_child_interpreters())
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    with pytest.raises(InputError):
        scenemill.run({}, tmp_path)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_child_stops_with_its_parent(tmp_path, home, signal_number):
    job = CAPTURE_JOB | {"capture": {"count": 100_000, "size": "64x32"}}
    # With SIGKILL, the child inherits an ignored SIGINT, as it does from a script that runs in the background.
    handler = "default_int_handler" if signal_number == signal.SIGINT else "SIG_IGN"
    script = f"import scenemill, signal; signal.signal(signal.SIGINT, signal.{handler}); "
    script += f"scenemill.run({job}, {str(tmp_path)!r})"
    with Process(sys.executable, "-c", script) as parent:
        wait_until((home / "scenemill.db").exists)
        (child,) = parent.list_children()
        parent.send_signal(signal_number)
        command_line = Path(f"/proc/{child}/cmdline")
        wait_until(lambda: not (command_line.exists() and command_line.read_bytes()))
