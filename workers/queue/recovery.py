"""The periodic work of every worker and server. Any number of processes may run it concurrently."""

import time
from collections.abc import Callable

import cachetools.func

from scenemill.errors import TransientError
from workers.queue.broker import Broker
from workers.queue.runner import service_logger
from workers.registered_sources import reclaim_cached_sources
from workers.store.store import Store
from workers.store.tasks import expire_leases

_MAX_INTERVAL_S = 5
_SECONDS_PER_HOUR = 3600


def recover_tasks(store: Store, broker: Broker | None) -> None:
    """Requeues the tasks whose leases have expired, and replaces lost messages."""
    expire_leases(store)
    if broker:
        broker.notify_workers(store)


def run_recovery_loop(store: Store, broker: Broker | None) -> None:
    run_periodically(
        store, lambda: recover_tasks(store, broker), throttle_hourly(lambda: reclaim_cached_sources(store))
    )


def throttle_hourly(operation: Callable[[], object]) -> Callable[[], object]:
    return cachetools.func.ttl_cache(ttl=_SECONDS_PER_HOUR)(operation)


def run_periodically(store: Store, *operations: Callable[[], object]) -> None:
    while True:
        for operation in operations:
            try:
                operation()
            except TransientError as error:
                service_logger.warning("%s", error)
            except Exception:
                service_logger.exception("A periodic operation failed and will be retried")
        time.sleep(min(_MAX_INTERVAL_S, store.settings.lease_seconds / 4))
