"""Running the stages of any job in this process, one task at a time, with the task results in memory."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from os import PathLike

from scenemill.config.jobs import JobInput
from scenemill.runtime.outputs import OutputDirectory
from scenemill.runtime.progress import track_progress
from workers.context import JobContext
from workers.jobs.base import JobConfig, JobExecution, JobResult
from workers.jobs.registry import get_job_kind, get_kind_name, read_job
from workers.jobs.tasks import TaskResult, TaskSpec


def run_job(source: JobInput, output_path: str | PathLike[str] | None = None, device: str = "auto") -> JobResult:
    config = read_job(source)
    labels = get_job_kind(get_kind_name(config)).get_labels(config)
    return execute_job(config, JobContext(device, labels), output_path)


def execute_job(config: JobConfig, context: JobContext, output_path: str | PathLike[str] | None = None) -> JobResult:
    kind = get_job_kind(get_kind_name(config))
    kind.validate_unscheduled(config)
    output_directory = None
    if output_path is not None:
        # Rejects a non-empty directory before any task runs.
        output_directory = OutputDirectory(output_path, kind.compute_output_key(config, context))
    results: dict[str, TaskResult] = {}
    with ExitStack() as exit_stack:
        job = JobExecution(config, context, results.__getitem__, exit_stack, output_directory=output_directory)
        handlers = kind.create_handlers(job)
        stages = kind.plan_stages(config, results, context.store.team_id)
        while True:
            try:
                tasks = next(stages)
            except StopIteration as stop:
                result_json = stop.value
                break
            for task in _track_stage(tasks):
                results[task.name] = handlers[task.action](task)
        return kind.write_outputs(job, kind.result_class.model_validate(result_json))


def _track_stage(tasks: list[TaskSpec]) -> Iterator[TaskSpec]:
    for label, group in groupby(tasks, lambda task: task.progress_label):
        group_tasks = list(group)
        yield from track_progress(group_tasks, label) if label else group_tasks
