"""Validation before a job is queued: everything it names must belong to the team, and none may be a path or host."""

from workers.jobs.base import JobConfig
from workers.jobs.registry import get_job_kind, get_kind_name
from workers.store.store import Store


def admit_job(store: Store, config: JobConfig, is_scheduled: bool = False) -> list[str]:
    """Return the resources that the job uses, each as `NOUN NAME`. Raises InputError if it cannot be queued."""
    return get_job_kind(get_kind_name(config)).admit_job(store, config, is_scheduled)
