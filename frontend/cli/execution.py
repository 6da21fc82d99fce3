"""Runs the job of a command in this process."""

from pathlib import Path
from typing import Any

from frontend.cli.options import COMMAND_ORIGIN
from frontend.cli.output import JsonResult


def execute_job(
    values: dict[str, Any], output_directory: Path | None = None, device: str = "auto", origin: object = COMMAND_ORIGIN
) -> JsonResult:
    """`values` has the keys of a job file. Validation errors are prefixed with `origin`."""
    from workers.services import job_configs, local_jobs

    return local_jobs.run_job(job_configs.parse_job(values, origin), output_directory, device).to_json()
