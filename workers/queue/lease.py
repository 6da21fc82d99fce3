"""The lease on a running task: the heartbeat that renews it, and the interruption of the task when it ends."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from scenemill.errors import TransientError
from scenemill.runtime.progress import PROGRESS_CALLBACK, ProgressCallback, logger
from workers.store.store import Store
from workers.store.tasks import Heartbeat, LeaseLost, TaskClaim, renew_lease, should_preempt

_MAX_HEARTBEAT_INTERVAL_S = 2


class TaskPreempted(BaseException):
    """Returns the task to the queue without counting a failed attempt."""


class TaskLease(ProgressCallback, logging.Handler):
    def __init__(self, store: Store, claim: TaskClaim, queues: Sequence[str], is_stopping: Callable[[], bool]) -> None:
        logging.Handler.__init__(self)
        self._store = store
        self._claim = claim
        self._queues = queues
        self._is_stopping = is_stopping
        self._start_time = time.monotonic()
        self._last_heartbeat_time = self._start_time
        self._progress: float | None = None
        self._log_lines: list[str] = []
        self._pending_interrupt: BaseException | None = None
        self._renewal_lock = threading.Lock()

    @contextmanager
    def hold_lease(self) -> Iterator[None]:
        """Within the block, renews the lease and collects the task's progress and log."""
        stop_event = threading.Event()
        interval_s = min(_MAX_HEARTBEAT_INTERVAL_S, self._store.settings.lease_seconds / 4)

        def send_heartbeats() -> None:
            while not stop_event.wait(interval_s):
                with suppress(TransientError):  # The database may recover before the lease expires.
                    self._renew_lease()

        heartbeat_thread = threading.Thread(target=send_heartbeats, daemon=True)
        token = PROGRESS_CALLBACK.set(self)
        logger.addHandler(self)
        heartbeat_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            heartbeat_thread.join()
            logger.removeHandler(self)
            PROGRESS_CALLBACK.reset(token)

    def build_heartbeat(self) -> Heartbeat:
        return Heartbeat(time.monotonic() - self._last_heartbeat_time, self._progress, tuple(self._log_lines))

    def emit(self, record: logging.LogRecord) -> None:
        self._log_lines.append(record.getMessage())

    def check_interrupt(self) -> None:
        if self._pending_interrupt:
            raise self._pending_interrupt
        if self._is_stopping():
            raise TaskPreempted

    def report_progress(self, fraction_complete: float) -> None:
        self._progress = fraction_complete
        self.check_interrupt()

    def verify_lease(self) -> None:
        self._renew_lease()
        if self._pending_interrupt:
            raise self._pending_interrupt

    def allow_preemption(self) -> None:
        is_time_slice_used = time.monotonic() - self._start_time >= self._store.settings.time_slice_seconds
        if is_time_slice_used and should_preempt(self._store, self._claim, self._queues):
            logger.info("Pausing for a job that has used less worker time")
            raise TaskPreempted

    def _renew_lease(self) -> None:
        with self._renewal_lock:
            heartbeat = self.build_heartbeat()
            try:
                if not renew_lease(self._store, self._claim, heartbeat):
                    self._pending_interrupt = TaskPreempted()
            except LeaseLost as error:
                self._pending_interrupt = error
            self._last_heartbeat_time += heartbeat.elapsed_s
            del self._log_lines[: len(heartbeat.log_lines)]
