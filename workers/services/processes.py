"""The long-running processes (workers and the scheduler) and the broker that wakes workers."""

from contextlib import AbstractContextManager

from workers.jobs.tasks import QUEUES
from workers.queue import recovery, worker
from workers.queue.broker import Broker, create_broker
from workers.queue.runner import service_logger
from workers.queue.worker import run_worker
from workers.services.scheduler import run_scheduler
from workers.store.store import Store

__all__ = [
    "QUEUES",
    "Broker",
    "find_broker",
    "notify_workers",
    "run_lease_sweeper",
    "run_scheduler",
    "run_worker",
    "service_logger",
    "start_embedded_worker",
]


def find_broker(store: Store) -> Broker | None:
    """Return a client of the broker at SCENEMILL_BROKER_URL, or None if that is unset."""
    return create_broker(store)


def notify_workers(store: Store, broker: Broker | None) -> None:
    """Does not block. Without a broker it does nothing, because workers then poll the database."""
    if broker:
        broker.notify_workers_async(store)


def run_lease_sweeper(store: Store, broker: Broker | None) -> None:
    """Requeue tasks with expired leases and resend lost broker messages, until the process exits."""
    recovery.run_recovery_loop(store, broker)


def start_embedded_worker(command: list[str], device: str) -> AbstractContextManager[None]:
    """Validate `device`, and return a context manager that keeps `command` running in a child process."""
    worker.require_device(device, device)
    return worker.run_embedded_worker(command)
