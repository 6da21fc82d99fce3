"""Parsing job configs of any registered kind."""

import inspect

from workers.jobs.base import JobConfig
from workers.jobs.registry import JOB_KINDS, get_job_kind, list_config_classes, parse_job, read_job

__all__ = [
    "JobConfig",
    "describe_job_kind",
    "list_form_config_classes",
    "list_job_config_classes",
    "parse_job",
    "read_job",
]


def list_job_config_classes() -> list[type[JobConfig]]:
    """List each registered kind's config class once, in registry order."""
    return list_config_classes()


def list_form_config_classes() -> dict[str, type[JobConfig]]:
    """Return the config classes by kind name, except that of `dataset` jobs, which only an upload submits."""
    return {name: get_job_kind(name).config_class for name in JOB_KINDS if name != "dataset"}


def describe_job_kind(name: str) -> str:
    """Return the first line of the docstring of the kind's module."""
    module = inspect.getmodule(type(get_job_kind(name)))
    return (inspect.getdoc(module) or "").partition("\n")[0]
