"""The health check and Prometheus metrics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from scenemill.errors import ScenemillError
from workers.jobs.tasks import QUEUES
from workers.queue.broker import Broker
from workers.services.views import JobState
from workers.store import health
from workers.store.models import OPEN_TASK_STATES
from workers.store.store import Store


def check_health(store: Store, broker: Broker | None) -> dict[str, bool]:
    """Returns only booleans, because the health endpoint is unauthenticated."""
    results = {"database": _is_passing(lambda: health.ping_database(store))}
    if broker:
        results["broker"] = _is_passing(broker.check_connection)
    return results


def _is_passing(check: Callable[[], object]) -> bool:
    try:
        check()
    except (OSError, ScenemillError):
        return False
    return True


@dataclass(frozen=True)
class TeamMetrics:
    """A Prometheus collector."""

    store: Store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        job_gauge = GaugeMetricFamily("scenemill_jobs", "Jobs.", labels=["state"])
        job_counts = health.count_jobs_by_state(self.store)
        for state in get_args(JobState):
            job_gauge.add_metric([state], job_counts.get(state, 0))
        yield job_gauge

        task_gauge = GaugeMetricFamily("scenemill_tasks", "Ready and running tasks.", labels=["queue", "state"])
        task_counts = health.count_open_tasks(self.store)
        for label_values in product(QUEUES, OPEN_TASK_STATES):
            task_gauge.add_metric(label_values, task_counts.get(label_values, 0))
        yield task_gauge

        sample_count = health.count_stored_samples(self.store)
        yield GaugeMetricFamily("scenemill_stored_samples", "Images in batches.", sample_count)
