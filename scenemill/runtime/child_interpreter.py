"""Runs the Python API's calls in a child interpreter, which is kept alive between calls.

The top-level packages that do the work (`workers`, `generator`...) have names that a user's project may use too, so
they are never imported in the user's process. `frontend.python_api` is the other end of the pipes.
"""

import atexit
import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from scenemill.errors import JobError

_BOOTSTRAP = "import sys; sys.path = sys.argv[1:]; from frontend.python_api import serve_calls; serve_calls()"


class ChildInterpreter:
    def __init__(self) -> None:
        self.environment = dict(os.environ)
        # Not multiprocessing, which would import the user's script again.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, *_build_import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches only the parent, which then stops the child once.
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._responses = self._process.stdin, self._process.stdout

    @property
    def is_reusable(self) -> bool:
        """Libraries read variables such as CUDA_VISIBLE_DEVICES once, so another environment needs a new process."""
        return self._process.poll() is None and self.environment == dict(os.environ)

    def call_function(self, request: bytes) -> Any:
        """Returns the function's result or its exception, and emits its log records in this process."""
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            while isinstance(response := pickle.load(self._responses), logging.LogRecord):
                logger = logging.getLogger(response.name)
                if logger.isEnabledFor(response.levelno):
                    logger.handle(response)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise JobError(
                f"scenemill's child interpreter exited with status {self._process.wait()}; "
                "check its output and the free memory, then repeat the call to resume"
            ) from None
        return response

    def close_pipes(self) -> None:
        """At the end of its input, the child interrupts the running call and exits."""
        self._responses.close()
        with suppress(BrokenPipeError):
            self._requests.close()

    def stop_process(self) -> None:
        self.close_pipes()
        self._process.wait()


_idle_children: list[ChildInterpreter] = []


def call_in_child(function_name: str, **arguments: Any) -> Any:
    """Call a function of `frontend.python_api`. Concurrent calls get one child each."""
    request = pickle.dumps((function_name, arguments, Path.cwd()))
    child = _acquire_child()
    try:
        response = child.call_function(request)
    except BaseException:
        child.stop_process()
        raise
    _idle_children.append(child)
    if isinstance(response, Exception):
        raise response
    return response


def _acquire_child() -> ChildInterpreter:
    with suppress(IndexError):
        while not (child := _idle_children.pop()).is_reusable:
            child.stop_process()
        return child
    return ChildInterpreter()


def _build_import_path() -> list[str]:
    """This installation first, then `sys.path` without the working directory and the script's directory."""
    script = Path(getattr(sys.modules["__main__"], "__file__", None) or "script")
    user_directories = {Path.cwd(), script.resolve().parent}
    entries = [Path(entry).resolve() for entry in sys.path]
    return [str(Path(__file__).parents[2]), *(str(entry) for entry in entries if entry not in user_directories)]


@atexit.register
def _stop_idle_children() -> None:
    while _idle_children:
        _idle_children.pop().stop_process()


def _release_inherited_children() -> None:
    """A forked process must neither use its parent's children nor hold their pipes open."""
    while _idle_children:
        _idle_children.pop().close_pipes()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_inherited_children)
