"""Commands that manage schedules."""

from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.connection import open_client
from frontend.cli.options import COMMAND_ORIGIN, drop_unset_options
from frontend.cli.output import JsonResult, format_job, format_rows, print_result
from scenemill.errors import InputError


def add_schedule(
    name: options.Name,
    recipe_path: options.RecipePath,
    cron: Annotated[str, typer.Option(help="Such as '0 2 * * *', for daily at 02:00.")],
    timezone: Annotated[str | None, typer.Option(help="Such as Europe/Berlin.", show_default="UTC")] = None,
    retained_run_count: Annotated[
        str | None,
        typer.Option(
            "--keep",
            metavar="N|all",
            help="Retain the batches of this many latest runs; delete the rest.",
            show_default="all",
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Change an existing schedule; omitted options stay.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run a recipe on a cron schedule, with a new seed per run."""
    from scenemill.config.jobs import ScheduleConfig, dump_explicit_fields
    from scenemill.config.recipe import Recipe

    recipe = Recipe.from_yaml(recipe_path)
    values = drop_unset_options(cron=cron, timezone=timezone, keep=retained_run_count, recipe=recipe)
    if retained_run_count and retained_run_count.strip().lower() == "all":
        values["keep"] = None
    config = ScheduleConfig.parse(values, COMMAND_ORIGIN)
    client = open_client()
    if not replace and any(schedule["name"] == name for schedule in client.list_schedules()):
        raise InputError(f"schedule {name!r} already exists; add --replace to change it")
    _print_schedule(client.put_schedule(name, dump_explicit_fields(config)), as_json)


def list_schedules(as_json: options.Json = False) -> None:
    """List schedules."""
    rows = list(open_client().list_schedules())
    lines = format_rows(rows, "name", "cron", "timezone", "keep", "paused", "due_at")
    print_result({"schedules": rows}, as_json, lines)


def show_schedule(name: options.Name, as_json: options.Json = False) -> None:
    """Show a schedule; with --json, its recipe too."""
    _print_schedule(open_client().get_schedule(name), as_json)


def run_schedule(name: options.Name, as_json: options.Json = False) -> None:
    """Start an extra run now."""
    job = open_client().run_schedule(name)
    print_result(job, as_json, format_job(job))


def pause_schedule(name: options.Name, as_json: options.Json = False) -> None:
    """Stop starting new runs."""
    _print_schedule(open_client().set_schedule_paused(name, True), as_json)


def resume_schedule(name: options.Name, as_json: options.Json = False) -> None:
    """Resume at the next scheduled time."""
    _print_schedule(open_client().set_schedule_paused(name, False), as_json)


def delete_schedule(name: options.Name, as_json: options.Json = False) -> None:
    """Delete a schedule. Its jobs and batches are retained."""
    open_client().delete_schedule(name)
    print_result({"deleted": name}, as_json, [f"Deleted schedule {name}."])


def _print_schedule(schedule: JsonResult, as_json: bool) -> None:
    status = "paused" if schedule["paused"] else f"next due at {schedule['due_at']}"
    summary = f"Schedule {schedule['name']}: {schedule['cron']} in {schedule['timezone']}; {status}."
    print_result(schedule, as_json, [summary])
