"""The client's process: its wire format, and the choice of its interpreter."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import uv
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies

from devtools.carla_standin.control import start_stand_in
from scenemill.errors import InputError
from sim_bridge.carla_client.health_check import describe_client
from sim_bridge.carla_client.protocol import read_message, write_message
from sim_bridge.carla_process import PYTHON_VARIABLE, iter_in_carla_client
from tests.queue_helpers import run_queued_job
from tests.sim_bridge.carla_helpers import assert_graph_matches_truth, assert_server_restored


@pytest.fixture(scope="session")
def old_client_python(tmp_path_factory):
    """Python 3.10 with nothing but the 0.9.15 client and NumPy 1."""
    directory = tmp_path_factory.mktemp("carla 0.9.15")
    for arguments in (
        ["venv", "--python", "3.10", directory],
        ["pip", "install", "--python", directory, "carla==0.9.15", "numpy<2"],
    ):
        environment = os.environ | {"PYENV_VERSION": "3.10"}
        result = subprocess.run([uv.find_uv_bin(), *arguments], env=environment, capture_output=True, text=True)
        if result.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no 0.9.15 client on Python 3.10: {result.stderr}")
    return directory / "bin/python"


@given(numpy_strategies.arrays(numpy_strategies.floating_dtypes() | numpy_strategies.integer_dtypes(), (3, 2)))
def test_messages_round_trip(array):
    message = {"text": "line\né", "nested": [{"transposed": array.T}, array[:0]], "id": 2**63 + 1, "x": np.float32(0.5)}
    stream = io.BytesIO()
    write_message(stream, message)
    write_message(stream, "next")
    stream.seek(0)
    decoded = read_message(stream)
    np.testing.assert_equal(decoded, message)
    assert decoded["nested"][1].dtype == array.dtype
    assert read_message(stream) == "next"


def test_truncated_message_and_object_array_are_rejected():
    stream = io.BytesIO()
    write_message(stream, np.arange(4))
    for length in (0, 5, stream.tell() - 8, stream.tell() - 1):
        with pytest.raises(ValueError):
            read_message(io.BytesIO(stream.getvalue()[:length]))
    with pytest.raises(TypeError, match="numeric array"):
        write_message(stream, np.array([{}]))


def test_old_client_captures_from_a_server_of_its_release(cli, read_stored_graphs, old_client_python, monkeypatch):
    monkeypatch.setenv(PYTHON_VARIABLE, str(old_client_python))
    with start_stand_in(version="0.9.15", spawn_points=12, scramble_ids=True) as server:
        checks = cli.run_json("doctor", server.url)["checks"]
        cli.run_json("capture", server.url, "--collection", "old", "--count", 5, "--size", "256x128")
        state = server.get_state()
    assert "on Python 3.10." in checks["carla client"]["detail"]
    assert "CARLA 0.9.15, free" in checks["carla server"]["detail"]
    assert sum(len(assert_graph_matches_truth(graph, state)) for graph in read_stored_graphs("old")) > 5
    assert_server_restored(state)


def test_clients_load_without_home_and_beside_a_directory_named_carla(old_client_python, monkeypatch, tmp_path):
    (tmp_path / "carla").mkdir()
    (tmp_path / "carla/__init__.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOME", raising=False)
    for python in (None, str(old_client_python)):
        (description,) = iter_in_carla_client(describe_client, python)
        assert "site-packages" in description


@pytest.mark.parametrize("kind", ["missing", "directory", "no carla", "not python"])
def test_unusable_interpreter_is_named(tmp_path, kind):
    path = tmp_path / "python"
    if kind == "directory":
        path.mkdir()
    elif kind != "missing":
        path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"' if kind == "no carla" else "#!/bin/sh\necho 1.0")
        path.chmod(0o755)
    with pytest.raises(InputError, match="has `carla` and `numpy`") as error:
        list(iter_in_carla_client(describe_client, str(path)))
    assert str(error.value).startswith(f"{path}: cannot load the carla client")


def test_registered_interpreter_serves_queued_jobs_and_a_job_cannot_name_one(cli, client, old_client_python):
    with start_stand_in(version="0.9.15") as server:
        assert "cannot load" in cli.expect_input_error("simulators", "add", "lab", server.url, "--python", "missing")
        cli.run_json("simulators", "add", "lab", server.url, "--python", old_client_python)
        capture = {"source": "lab", "count": 2, "size": "64x32"}
        for key in ("python", "carla_python"):
            with pytest.raises(InputError, match=key):
                client.submit({"kind": "capture", "collection": "old", "capture": capture | {key: sys.executable}})
        job = run_queued_job(client, {"kind": "capture", "collection": "old", "capture": capture})
    assert job["result"]["added"] == 2
