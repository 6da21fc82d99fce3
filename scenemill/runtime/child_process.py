"""Process-based parallelism, for work that holds the GIL."""

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO

from scenemill.errors import JobError, ScenemillError
from scenemill.runtime.parallel import THREAD_COUNT_VARIABLES, map_with_prefetch

_BOOTSTRAP_SCRIPT = (
    "import gc, pickle, sys; gc.set_threshold(100_000); sys.path = pickle.load(sys.stdin.buffer); "
    "from scenemill.runtime.child_process import serve_generator; serve_generator()"
)


class SubprocessCrashError(JobError):
    pass


def map_in_subprocesses[T, R](
    function: Callable[[Sequence[T]], Generator[R, None, None]],
    items: Sequence[T],
    process_count: int,
    thread_count: int = 1,
) -> Generator[R, None, None]:
    """Yield from `function(items)`, which must yield one value per item, with the items dealt out to child processes.

    Each child uses `thread_count` threads. It closes its generator, and so cleans up, even if the parent dies.
    """
    environment = os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count))
    with ExitStack() as stack:
        children = []
        for _ in range(process_count):
            stderr_file = stack.enter_context(tempfile.TemporaryFile())
            # multiprocessing would import the user's script again.
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP_SCRIPT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr_file,
                env=environment,
                start_new_session=True,  # Ctrl-C must not interrupt the child's cleanup.
            )
            children.append((stack.enter_context(child), stderr_file))
        for child, _ in children:
            assert child.stdout
            stack.callback(child.stdout.close)  # All children begin to stop before the first one is waited for.
        for rank, (child, _) in enumerate(children):
            assert child.stdin
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(pickle.dumps(sys.path) + pickle.dumps((function, items[rank::process_count])))
        for child, stderr_file in itertools.islice(itertools.cycle(children), len(items)):
            assert child.stdout
            try:
                value, error = pickle.load(child.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise SubprocessCrashError(f"a child process crashed ({describe_exit(child, stderr_file)})") from None
            if error:
                raise error
            yield value


def describe_exit(child: subprocess.Popen[bytes], stderr_file: IO[bytes]) -> str:
    """Waits for `child`."""
    exit_status = child.wait()
    stderr_file.seek(0)
    stderr_tail = " ".join(stderr_file.read().decode(errors="replace").split())[-200:]
    return f"exit status {exit_status}: {stderr_tail or 'no message'}"


def serve_generator() -> None:
    """The child's entry point."""
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code prints to standard output.
    function, items = pickle.load(sys.stdin.buffer)

    def send_message(value: object, error: Exception | None = None) -> None:
        pickle.dump((value, error), pipe, protocol=5)
        pipe.flush()

    with suppress(BrokenPipeError):
        try:
            with closing(function(items)) as values:
                # A thread sends each value while the next one is computed.
                for _ in map_with_prefetch(send_message, values, prefetch_count=1, thread_count=1):
                    pass
        except (ScenemillError, OSError) as error:
            send_message(None, error)
    os._exit(0)  # Unloading torch or Open3D takes most of a second.
