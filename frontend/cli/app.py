"""The `scenemill` command. It exits with 0 on success, 1 if the job failed, or 2 for invalid input."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable, Mapping, Sequence

import typer

from frontend.cli.commands import (
    batches,
    catalog,
    datasets,
    doctor,
    graph_files,
    graphs,
    images,
    improve,
    jobs,
    layouts,
    processes,
    registry,
    schedules,
    scores,
    styles,
    uploads,
)
from scenemill.errors import ScenemillError

_GC_THRESHOLD = 100_000

app = typer.Typer(
    help="Generate labelled training images from simulated streets, and measure on real images whether they help.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _add_commands(parent: typer.Typer, commands: Mapping[str, Callable[..., None]]) -> None:
    for name, function in commands.items():
        parent.command(name)(function)


def _add_group(name: str, description: str, commands: Mapping[str, Callable[..., None]]) -> None:
    group = typer.Typer(help=description)
    _add_commands(group, commands)
    app.add_typer(group, name=name)


_add_commands(
    app,
    {
        "run": jobs.run_job,
        "capture": graphs.capture_graphs,
        "sample": graphs.sample_graphs,
        "generate": images.generate_batch,
        "augment": images.augment_dataset,
        "improve": improve.improve_dataset,
        "render": layouts.render_graph,
        "score": scores.score_batches,
        "evaluate": scores.evaluate_predictions,
        "submit": jobs.submit_job,
        "serve": processes.run_server,
        "worker": processes.run_worker,
        "beat": processes.run_scheduler,
        "doctor": doctor.run_diagnostics,
    },
)
_add_group(
    "graphs",
    "Inspect, edit, export and import scene graphs.",
    {
        "stats": graphs.show_collection_statistics,
        "list": graph_files.list_graphs,
        "show": graph_files.show_graph,
        "edit": graph_files.edit_graph,
        "export": graph_files.export_graphs,
        "import": graph_files.import_graphs,
        "schema": graph_files.show_graph_schema,
        "delete": graphs.delete_collection,
    },
)
_add_group(
    "style",
    "Train, export and import styles: image generators for one camera's appearance.",
    {
        "train": styles.train_style,
        "list": styles.list_styles,
        "export": styles.export_style,
        "import": styles.import_style,
        "delete": catalog.delete_style,
    },
)
_add_group(
    "layout",
    "Train the model that predicts layouts for graphs without masks.",
    {"train": layouts.train_layout_model, "list": catalog.list_layout_models, "delete": catalog.delete_layout_model},
)
_add_group(
    "selections", "Manage saved selections.", {"list": catalog.list_selections, "delete": catalog.delete_selection}
)
_add_group(
    "jobs",
    "Manage queued jobs.",
    {
        "list": jobs.list_jobs,
        "show": jobs.show_job,
        "logs": jobs.show_job_log,
        "wait": jobs.wait_for_job,
        "cancel": jobs.cancel_job,
        "retry": jobs.retry_job,
        "delete": jobs.delete_job,
    },
)
_add_group(
    "batches",
    "List, download and delete batches.",
    {
        "list": batches.list_batches,
        "export": batches.export_batch,
        "pull": batches.pull_batches,
        "pin": batches.pin_batch,
        "delete": batches.delete_batch,
    },
)
_add_group(
    "schedules",
    "Run recipes on a cron schedule.",
    {
        "add": schedules.add_schedule,
        "list": schedules.list_schedules,
        "show": schedules.show_schedule,
        "run": schedules.run_schedule,
        "pause": schedules.pause_schedule,
        "resume": schedules.resume_schedule,
        "delete": schedules.delete_schedule,
    },
)
_add_group(
    "datasets",
    "Check and split datasets, and register them for queued jobs.",
    {
        "add": registry.add_dataset,
        "check": datasets.check_dataset,
        "split": datasets.split_dataset,
        "list": registry.list_datasets,
        "remove": registry.remove_dataset,
        "upload": uploads.upload_dataset,
        "delete": uploads.delete_dataset,
    },
)
_add_group(
    "simulators",
    "Register simulators for queued jobs.",
    {"add": registry.add_simulator, "list": registry.list_simulators, "remove": registry.remove_simulator},
)
_add_group(
    "tokens",
    "Manage the teams' API tokens.",
    {"create": registry.create_token, "list": registry.list_tokens, "revoke": registry.revoke_token},
)
_add_group("db", "Manage the database.", {"upgrade": processes.upgrade_database, "reclaim": catalog.reclaim_storage})


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is read per record, because a progress bar replaces it to print lines above the bar.
        print(self.format(record), file=sys.stderr, flush=True)


_LOG_HANDLER = _StderrHandler()


def main(arguments: Sequence[str] | None = None) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if arguments is None:
        # Imports allocate a million long-lived objects; scanning them took a fifth of a short command's time.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(_skip_final_garbage_collection)
        arguments = sys.argv[1:]
    logger = logging.getLogger("scenemill")
    logger.addHandler(_LOG_HANDLER)
    logger.setLevel(logging.INFO)
    try:
        return app(list(arguments) or ["--help"], "scenemill", standalone_mode=False) or 0
    except ScenemillError as error:
        return _report_error(str(error), error.exit_code)
    except typer.TyperException as error:
        return _report_error(f"{error.format_message().rstrip('.')}; see --help", 2)
    except OSError as error:
        return _report_error(f"{error}; fix the cause and run the same command again", 1)


def _skip_final_garbage_collection() -> None:
    # Triton, which parts of torch import, prints a long leak report unless its objects are collected.
    if "triton" not in sys.modules:
        gc.freeze()


def _report_error(message: str, exit_code: int) -> int:
    print("error:", " ".join(line.strip() for line in message.splitlines()), file=sys.stderr)
    return exit_code
