"""Runs a generator of `sim_bridge.carla_client` in an interpreter that has CARLA's client.

The client must match its server, has no build for recent versions of Python, and can abort the interpreter.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import uv

from scenemill.errors import InputError, JobError, TransientError
from scenemill.runtime.child_process import SubprocessCrashError, describe_exit
from sim_bridge.carla_client.errors import ClientError, ClientInputError, ClientTransientError
from sim_bridge.carla_client.protocol import read_message, write_message

PYTHON_VARIABLE = "SCENEMILL_CARLA_PYTHON"
DEFAULT_PYTHON_VERSION = "3.12"
DEFAULT_REQUIREMENT = "carla==0.9.16"
_ERROR_CLASSES = {
    ClientError.__name__: JobError,
    ClientInputError.__name__: InputError,
    ClientTransientError.__name__: TransientError,
}
# The parent of sim_bridge stays off sys.path: it can be a site-packages with a NumPy built for another interpreter.
_BOOTSTRAP_SCRIPT = (
    "import sys; sys.path = list(filter(None, sys.path)); "
    "sys.modules['sim_bridge'] = package = type(sys)('sim_bridge'); package.__path__ = [sys.argv[1]]; "
    "from sim_bridge.carla_client.main import serve_request; serve_request(sys.argv[2])"
)


def iter_in_carla_client[T](
    function: Callable[..., Generator[T, None, None]], python: str | None, **arguments: object
) -> Generator[T, None, None]:
    """Yield from `function(**arguments)`. The child closes its generator, and so cleans up, even if the parent dies.

    `python` is the interpreter that an operator chose; it must never come from a job's config.
    """
    python = python or os.environ.get(PYTHON_VARIABLE)
    with (
        tempfile.TemporaryDirectory(prefix="scenemill-carla-") as cache_directory,
        tempfile.TemporaryFile() as stderr_file,
        _start_child(python, cache_directory, stderr_file) as child,
    ):
        assert child.stdin and child.stdout
        try:
            if _receive_message(child.stdout) != ["ready", None]:
                child.stdin.close()
                child.stdout.close()
                raise _make_startup_error(python, describe_exit(child, stderr_file))
            with suppress(BrokenPipeError), child.stdin:
                write_message(child.stdin, [function.__module__, function.__name__, arguments])
            while message := _receive_message(child.stdout):
                message_type, value = message
                if message_type == "end":
                    return
                if message_type != "value":
                    raise _ERROR_CLASSES[message_type](value)
                yield value
            raise SubprocessCrashError(f"a child process crashed ({describe_exit(child, stderr_file)})")
        finally:
            child.stdin.close()
            child.stdout.close()
            child.wait()


def _start_child(python: str | None, cache_directory: str, stderr_file: IO[bytes]) -> subprocess.Popen[bytes]:
    environment = dict(os.environ)
    if python:
        command = [os.path.expanduser(python)]  # noqa: PTH111
    elif (spec := importlib.util.find_spec("carla")) and spec.origin:
        command = [sys.executable]
    else:
        command = [uv.find_uv_bin(), "run", "--quiet", "--no-project", "--isolated", "--python", DEFAULT_PYTHON_VERSION]
        command += ["--with", DEFAULT_REQUIREMENT, "--with", "numpy", "python"]
        environment["PYENV_VERSION"] = DEFAULT_PYTHON_VERSION  # pyenv hides the versions that are not selected.
    try:
        return subprocess.Popen(
            [*command, "-c", _BOOTSTRAP_SCRIPT, str(Path(__file__).parent), cache_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            env=environment,
            start_new_session=True,  # Ctrl-C must not interrupt the child's cleanup.
        )
    except OSError as error:
        raise _make_startup_error(python, str(error.strerror)) from None


def _receive_message(stream: IO[bytes]) -> Any:
    """Returns None if the child has exited."""
    with suppress(ValueError):
        return read_message(stream)


def _make_startup_error(python: str | None, cause: str) -> InputError | JobError:
    requirement = "an interpreter of Python 3.10 or later that has `carla` and `numpy`"
    if python:
        return InputError(f"{python}: cannot load the carla client ({cause}); give {requirement}")
    return JobError(
        f"the carla client cannot be loaded ({cause}); it exists for x86-64 Linux and Windows, "
        f"where you can set {PYTHON_VARIABLE} to {requirement}"
    )
