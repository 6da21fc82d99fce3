"""The stage of a split capture, which the capture job and the batch job share."""

from workers.jobs.tasks import SIMULATOR_QUEUE, TaskResult, TaskSpec

PART_ACTION = "capture part"


def get_planned_parts(settings: TaskResult) -> list[list[int]]:
    """`settings` is from the `check` task, which had no `parts` in release 0.4.0."""
    return settings.get("parts", [])


def list_part_tasks(settings: TaskResult, branch: str = "") -> list[TaskSpec]:
    return [
        TaskSpec(PART_ACTION, SIMULATOR_QUEUE, {"start": start, "stop": stop}, branch)
        for start, stop in get_planned_parts(settings)
    ]
