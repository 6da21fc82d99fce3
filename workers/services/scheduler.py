"""Starting due schedules, and periodic maintenance. Any number of processes may run it concurrently."""

import time
from contextlib import suppress

from scenemill.errors import Conflict
from workers.queue.broker import Broker
from workers.queue.recovery import recover_tasks, run_periodically, throttle_hourly
from workers.queue.runner import service_logger
from workers.services.reclamation import reclaim_storage
from workers.services.retention import apply_retention
from workers.services.schedules import start_due_run
from workers.store.batches import finish_deletions
from workers.store.schedules import list_all_schedules
from workers.store.store import Store


def start_due_schedules(store: Store, now: float) -> None:
    for schedule in list_all_schedules(store, due_by=now):
        with suppress(Conflict):  # While its previous run is active, a schedule stays due; it then runs once.
            job = start_due_run(store, schedule, now)
            service_logger.info("Schedule %s: started job %s", schedule.name, job.uid)


def free_disk_space(store: Store) -> None:
    finish_deletions(store)
    for schedule in list_all_schedules(store):
        apply_retention(store.for_team(schedule.team_id), schedule)


def run_scheduler(store: Store, broker: Broker | None) -> None:
    """Start due schedules, recover lost tasks and apply retention, until the process exits."""
    run_periodically(
        store,
        lambda: start_due_schedules(store, time.time()),
        lambda: recover_tasks(store, broker),
        lambda: free_disk_space(store),
        throttle_hourly(lambda: reclaim_storage(store)),
    )
