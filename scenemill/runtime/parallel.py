"""Thread-based parallelism. OpenCV, zlib and torch release the GIL, and forking after running torch deadlocks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import cv2

CORE_COUNT = cv2.getNumberOfCPUs()
"""Unlike os.cpu_count, OpenCV's count respects a container's CPU limit."""
THREAD_COUNT = min(8, CORE_COUNT, cv2.getNumThreads())
THREAD_COUNT_VARIABLES = ("OPENCV_FOR_THREADS_NUM", "OMP_NUM_THREADS")
"""The environment variables that limit `THREAD_COUNT`, and the threads of torch and NumPy."""


def map_with_prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], prefetch_count: int, thread_count: int = THREAD_COUNT
) -> Generator[R, None, None]:
    """Like `map`, in order, but computed in threads at most `prefetch_count` items ahead, which bounds memory."""
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[R]] = deque()
        iterator = iter(items)
        while True:
            try:
                pending.append(executor.submit(function, next(iterator)))
            except Exception as error:
                # If `items` raises, the results of the earlier items are still yielded first.
                yield from (future.result() for future in pending)
                if isinstance(error, StopIteration):
                    return
                raise
            if len(pending) > prefetch_count:
                yield pending.popleft().result()
