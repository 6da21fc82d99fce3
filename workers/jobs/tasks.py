"""The tasks that a job consists of, and the queues that they run on."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

SIMULATOR_QUEUE = "simulator"
GPU_QUEUE = "gpu"
CPU_QUEUE = "cpu"
QUEUES = (SIMULATOR_QUEUE, GPU_QUEUE, CPU_QUEUE)


@dataclass(frozen=True)
class TaskSpec:
    """The queue stores every field but `progress_label`, so their values must stay valid across releases."""

    action: str
    """The key of the task's handler."""
    queue: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """JSON values."""
    branch: str = ""
    """A name prefix that distinguishes parallel instances of the same stages within a job."""
    resource: str | None = None
    """The queue runs at most one task with this resource at a time."""
    progress_label: str | None = None
    """If set, a local run shows a progress bar over the consecutive tasks that have this label."""
    prerequisite_count: int = 0
    """The task starts only when this many leading tasks of its stage are done. They must all precede it."""

    @property
    def name(self) -> str:
        """Unique within a job, and the key of the task's result."""
        return " ".join([self.branch + self.action, *map(str, self.arguments.values())])


type TaskResult = dict[str, Any]
"""JSON values."""

type TaskHandler = Callable[[TaskSpec], TaskResult]
"""A handler may run twice, even concurrently, and must then leave the same state as a single run."""

type Stages = Generator[list[TaskSpec], None, TaskResult]
"""Yields the tasks of each stage, which may run in parallel, and returns the job's result as JSON values."""
