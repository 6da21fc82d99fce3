"""Claiming tasks, running them and recording their outcome. Celery workers and the embedded worker both use this."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from scenemill.errors import ScenemillError, TransientError
from workers.queue.lease import TaskLease, TaskPreempted
from workers.queue.planner import plan_job
from workers.queue.task_executor import execute_task
from workers.store.jobs import get_job_work_directory
from workers.store.store import Store
from workers.store.tasks import LeaseLost, TaskClaim, claim_task, finish_task, release_task

service_logger = logging.getLogger("scenemill_service")
"""The operator's log. Records of the `scenemill` logger during a task go to the job's log instead."""
_POLL_INTERVAL_S = 0.3


@dataclass(frozen=True)
class TaskRunner:
    store: Store
    queues: Sequence[str]
    device: str = "auto"
    is_stopping: Callable[[], bool] = lambda: False
    on_change: Callable[[], None] = lambda: None
    """Called when new tasks may be ready for other workers."""

    def drain_queues(self) -> int:
        """Runs tasks until none is ready. Returns the number of tasks claimed."""
        claimed_count = 0
        while not self.is_stopping() and (claim := claim_task(self.store, self.queues)):
            self.run_task(claim)
            claimed_count += 1
        return claimed_count

    def poll_queues(self) -> None:
        while not self.is_stopping():
            try:
                self.drain_queues()
            except TransientError as error:
                service_logger.warning("%s", error)
            time.sleep(_POLL_INTERVAL_S)

    def run_task(self, claim: TaskClaim) -> None:
        title = f"Job {claim.job.uid}, {claim.task.name}"
        service_logger.info("%s: started", title)
        try:
            service_logger.info("%s: %s", title, self._run_attempt(claim))
        except LeaseLost:
            service_logger.warning("%s: another worker now holds its lease, so this attempt is discarded", title)
        self.on_change()

    def _run_attempt(self, claim: TaskClaim) -> str:
        """Returns the outcome, for the operator's log."""
        store = self.store
        lease = TaskLease(store, claim, self.queues, self.is_stopping)
        try:
            with lease.hold_lease():
                store.files.remove_stale_temp_directories()
                result = execute_task(store, claim, self.device)
            job = finish_task(store, claim, lease.build_heartbeat(), result, plan_job)
        except TaskPreempted:
            release_task(store, claim, lease.build_heartbeat())
            return "returned to the queue"
        except Exception as error:
            is_final = isinstance(error, ScenemillError) and not isinstance(error, TransientError)
            is_expected = isinstance(error, ScenemillError | OSError)
            if not is_expected:
                service_logger.exception("Job %s raised an unexpected error", claim.job.uid)
            cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
            release_task(store, claim, lease.build_heartbeat(), cause, is_final)
            return f"failed: {cause}"
        if job.state == "succeeded":
            with suppress(OSError):
                store.for_team(job.team_id).files.remove(get_job_work_directory(job))
        return "done"
