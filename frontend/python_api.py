"""The child-process side of `scenemill.run` and `scenemill.render`; see `scenemill.runtime.child_interpreter`."""

import _thread
import logging
import logging.handlers
import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import chdir, suppress
from typing import IO, Any

from scenemill.errors import JobError, ScenemillError


def run_recipe(recipe: Any, output_directory: str, device: str) -> dict[str, Any]:
    from workers.services.local_jobs import run_job

    return run_job(recipe, output_directory, device).model_dump(mode="json")


def render_graph(graph: Any, output_directory: str | None, device: str, settings: dict[str, Any]) -> object:
    from workers.services.render.arrays import render_to_arrays
    from workers.services.render.files import render_to_directory

    if output_directory is None:
        return render_to_arrays(graph, device, settings)
    return render_to_directory(graph, output_directory, device, settings).model_dump(mode="json")


_FUNCTIONS: dict[str, Callable[..., object]] = {"run": run_recipe, "render": render_graph}


class _ResponseWriter(logging.handlers.QueueHandler):
    """Sends log records and results to the parent through one pipe."""

    def __init__(self, pipe: IO[bytes]) -> None:
        logging.Handler.__init__(self)
        self._pipe = pipe

    def enqueue(self, record: object) -> None:
        with suppress(BrokenPipeError):
            self._pipe.write(pickle.dumps(record))
            self._pipe.flush()


def serve_calls() -> None:
    """Answer the parent's calls until it closes standard input, which also interrupts a running call."""
    writer = _ResponseWriter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Native code prints to standard output.
    logger = logging.getLogger("scenemill")
    logger.addHandler(writer)
    logger.setLevel(logging.INFO)

    # A process started in the background inherits an ignored SIGINT, which would disable `interrupt_main`.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    requests, is_busy = queue.SimpleQueue[bytes | None](), threading.Event()

    def read_requests() -> None:
        with suppress(EOFError), os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                request = pickle.load(pipe)
                is_busy.set()
                requests.put(request)
        if is_busy.is_set():
            _thread.interrupt_main()
        requests.put(None)

    threading.Thread(target=read_requests, daemon=True).start()
    with suppress(KeyboardInterrupt):
        while request := requests.get():
            response = _execute_request(request)
            is_busy.clear()
            writer.enqueue(response)


def _execute_request(request: bytes) -> object:
    """Returns the result, or an exception of a class that the parent can import."""
    try:
        function_name, arguments, working_directory = pickle.loads(request)
        with chdir(working_directory):
            return _FUNCTIONS[function_name](**arguments)
    except ScenemillError as error:
        public_class = next(base for base in type(error).__mro__ if base.__module__ == ScenemillError.__module__)
        return public_class(str(error))
    except Exception as error:
        portable = error if type(error).__module__ == "builtins" else JobError(f"{type(error).__name__}: {error}")
        portable.add_note(f"In scenemill's child interpreter:\n{traceback.format_exc()}")
        return portable
