"""Running a job of any registered kind in this process."""

from os import PathLike

from scenemill.config.jobs import JobInput
from workers.jobs import local_executor
from workers.jobs.base import JobResult

__all__ = ["JobResult", "run_job"]


def run_job(job: JobInput, output_directory: str | PathLike[str] | None = None, device: str = "auto") -> JobResult:
    """`job` is a validated config, a mapping of config values, or the path of a recipe file."""
    return local_executor.run_job(job, output_directory, device)
