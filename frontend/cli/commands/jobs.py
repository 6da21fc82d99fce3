"""Commands that run a job file, locally or on the queue, and manage queued jobs."""

from itertools import islice
from typing import Annotated, Literal

import typer

from frontend.cli import options
from frontend.cli.connection import open_client
from frontend.cli.execution import execute_job
from frontend.cli.options import drop_unset_options
from frontend.cli.output import format_job, format_job_result, format_rows, print_result

_WAIT_RETRY_TIMEOUT_S = 600
"""The longest server outage that waiting for a job tolerates."""


def run_job(
    recipe_path: options.RecipePath,
    output_directory: options.OutputPath,
    val: options.Val = None,
    train: options.Train = None,
    labels: options.Labels = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Run a recipe, or a job of any other kind, in this process. Options override the file."""
    from scenemill.config.jobs import DEFAULT_JOB_KIND
    from workers.services.job_configs import read_job

    values = read_job(recipe_path).model_dump(exclude_unset=True) | drop_unset_options(labels=labels)
    if score_overrides := drop_unset_options(val=val, train=train):
        values["score"] = (values.get("score") or {}) | score_overrides
    result = execute_job(values, output_directory, device, origin="the recipe")
    print_result(result, as_json, format_job_result(values.get("kind", DEFAULT_JOB_KIND), result))


def submit_job(
    recipe_path: options.RecipePath,
    idempotency_key: Annotated[
        str | None, typer.Option("--key", help="An idempotency key: resubmitting with it returns the same job.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the job to finish.")] = False,
    as_json: options.Json = False,
) -> None:
    """Queue a recipe, or a job of any other kind, on the server at SCENEMILL_URL or in the local database."""
    job = open_client().submit(recipe_path, idempotency_key)
    if wait:
        job = open_client(_WAIT_RETRY_TIMEOUT_S).wait(job["id"])
    print_result(job, as_json, format_job(job))


def list_jobs(
    state: Annotated[Literal["queued", "running", "succeeded", "failed", "cancelled"] | None, typer.Option()] = None,
    schedule: options.Schedule = None,
    limit: options.Limit = 20,
    as_json: options.Json = False,
) -> None:
    """List jobs, newest first."""
    jobs = list(islice(open_client().list_jobs(state, schedule, page_size=limit), limit))
    print_result({"jobs": jobs}, as_json, format_rows(jobs, "id", "kind", "name", "state", "batch", "created_at"))


def show_job(job_id: options.ResourceId, as_json: options.Json = False) -> None:
    """Show a job's state, progress, error or result."""
    job = open_client().get_job(job_id)
    print_result(job, as_json, format_job(job))


def show_job_log(job_id: options.ResourceId, as_json: options.Json = False) -> None:
    """Print a job's log."""
    from scenemill.queue_client import iter_page_items

    client = open_client()
    entries = list(iter_page_items(lambda cursor: client.get_job_log(job_id, cursor)))
    lines = (f"{entry['time']:.19}  {entry['task']}: {entry['text']}" for entry in entries)
    print_result({"lines": entries}, as_json, lines)


def wait_for_job(
    job_id: options.ResourceId,
    timeout_s: Annotated[float | None, typer.Option("--timeout", metavar="SECONDS", min=0)] = None,
    as_json: options.Json = False,
) -> None:
    """Wait for a job to finish. Exits 1 unless it succeeds."""
    open_client().get_job(job_id)  # With the short retry timeout, so that a wrong SCENEMILL_URL fails fast.
    job = open_client(_WAIT_RETRY_TIMEOUT_S).wait(job_id, timeout_s)
    print_result(job, as_json, format_job(job))


def cancel_job(job_id: options.ResourceId, as_json: options.Json = False) -> None:
    """Cancel a job. Its completed tasks are retained for `retry`."""
    job = open_client().cancel_job(job_id)
    print_result(job, as_json, format_job(job))


def retry_job(job_id: options.ResourceId, as_json: options.Json = False) -> None:
    """Resume a failed or cancelled job from its finished shards and checkpoints."""
    job = open_client().retry_job(job_id)
    print_result(job, as_json, format_job(job))


def delete_job(job_id: options.ResourceId, as_json: options.Json = False) -> None:
    """Delete an ended job, with its checkpoints and unfinished shards. A finished batch is retained."""
    open_client().delete_job(job_id)
    print_result({"deleted": job_id}, as_json, [f"Deleted job {job_id}."])
