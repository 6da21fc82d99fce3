"""Converting between the stages of a job kind and the task rows of the queue."""

from typing import Any

from workers.jobs.registry import get_job_kind, parse_job
from workers.jobs.tasks import TaskSpec
from workers.store.jobs import NewTask, TaskResults
from workers.store.models import JobRow, TaskRow

_BRANCH_KEY = "lane"
"""The key of `TaskSpec.branch` in a task's stored arguments."""


def plan_job(job: JobRow, results: TaskResults) -> list[NewTask] | dict[str, Any]:
    """Returns the tasks of the first stage that has no results, or the job's result after its last stage."""
    kind = get_job_kind(job.kind)
    stages = kind.plan_stages(parse_job(job.request, f"job {job.uid}"), results, job.team_id)
    while True:
        try:
            tasks = next(stages)
        except StopIteration as stop:
            return kind.result_class.model_validate(stop.value).to_json()
        if tasks and tasks[0].name not in results:
            return [_to_new_task(task) for task in tasks]


def load_task_spec(row: TaskRow) -> TaskSpec:
    arguments = dict(row.arguments)
    branch = arguments.pop(_BRANCH_KEY)
    return TaskSpec(row.action, row.queue, arguments, branch, row.resource)


def _to_new_task(task: TaskSpec) -> NewTask:
    arguments = {_BRANCH_KEY: task.branch, **task.arguments}
    return NewTask(task.name, task.action, task.queue, arguments, task.resource, task.prerequisite_count)
