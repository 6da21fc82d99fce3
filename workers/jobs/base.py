"""The `JobKind` extension point. The local executor and the queue run a kind's stages through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, ClassVar

import pydantic

from scenemill.core.schema import StrictModel, compute_digest, make_optional_field
from scenemill.errors import InputError, NotFound
from scenemill.runtime.outputs import OutputDirectory
from workers.context import JobContext, ServiceContext
from workers.jobs.admission import suppress_job_log
from workers.jobs.tasks import Stages, TaskHandler, TaskResult, TaskSpec
from workers.store.batches import link_batch
from workers.store.models import JobRow
from workers.store.store import Store

RESULT_FILENAME = "result.json"

JobConfig = StrictModel
"""The config of any job. Its `kind` field holds the name under which its `JobKind` is registered."""


class DatasetDefects(StrictModel):
    skipped_count: int = pydantic.Field(alias="skipped")
    """The number of unusable files that were left out."""
    stray_mask_count: int = pydantic.Field(alias="stray_masks")
    """The number of masks in which pixels of unknown values became unlabelled."""


class JobResult(StrictModel):
    """Job listings show `batch.id` and `accepted` of a result that has those keys."""

    model_config = pydantic.ConfigDict(str_strip_whitespace=False, allow_inf_nan=True)

    output_directory: str | None = make_optional_field(alias="out")
    defects: dict[str, DatasetDefects] | None = make_optional_field()
    """By the title of each dataset that has any."""

    def to_json(self) -> dict[str, Any]:
        """The values that `--json` prints and that the API returns."""
        return self.model_dump(mode="json")


class JobExecution[ConfigT: JobConfig]:
    """What task handlers know of their job. It spans a whole local run, or one task on the queue."""

    def __init__(
        self,
        config: ConfigT,
        context: JobContext,
        get_task_result: Callable[[str], TaskResult],
        exit_stack: ExitStack,
        row: JobRow | None = None,
        output_directory: OutputDirectory | None = None,
    ) -> None:
        self.config = config
        self.context = context
        self.get_task_result = get_task_result
        """Takes the name of a task of an earlier stage."""
        self.exit_stack = exit_stack
        """Closed when the execution ends."""
        self.row = row
        """None in a local run."""
        self._output_directory = output_directory
        self._is_output_locked = False

    @property
    def is_local(self) -> bool:
        return self.row is None

    def lock_output_directory(self) -> OutputDirectory | None:
        """Returns None on the queue, and in a local run without an output directory.

        The first call creates the directory, so call this only after validating the input.
        """
        if self._output_directory and not self._is_output_locked:
            self.exit_stack.enter_context(self._output_directory.acquire_lock())
            self._is_output_locked = True
        return self._output_directory

    def link_batch(self, batch_id: str, role: str) -> None:
        """Prevents the deletion of the batch until a queued job ends. Raises NotFound if it is already deleted."""
        if self.row:
            link_batch(self.context.store, self.row.id, batch_id, role)


class JobKind[ConfigT: JobConfig, ResultT: JobResult](ABC):
    """All that is specific to one kind of job.

    Submitting a job imports its kind's module, so it must import torch and other slow modules lazily.
    """

    config_class: type[ConfigT]
    result_class: type[ResultT]

    @abstractmethod
    def plan_stages(self, config: ConfigT, results: Mapping[str, TaskResult], team_id: int) -> Stages:
        """When the generator resumes, `results` holds the results of all tasks yielded so far, by task name.

        The queue replays the generator from the start after every stage, so it must be deterministic and fast.
        """

    @abstractmethod
    def create_handlers(self, job: JobExecution[ConfigT]) -> Mapping[str, TaskHandler]:
        """Returns a handler for every action that `plan_stages` uses."""

    def get_job_name(self, config: ConfigT) -> str:
        return "unnamed"

    def get_labels(self, config: ConfigT) -> str | None:
        """The name of the label set for the job's context."""
        return None

    def list_resources(self, store: Store, config: ConfigT) -> Iterable[str]:
        """Returns the resources that a queued job uses, as `NOUN NAME`; they cannot be deleted until it ends.

        Raises InputError if `config` references a path, a host or a name that the team does not have.
        """
        return ()

    def validate_unscheduled(self, config: ConfigT) -> None:
        """Raises InputError if `config` is valid only in a schedule."""
        return

    def validate_request(self, context: JobContext, config: ConfigT, is_scheduled: bool) -> None:
        """Runs those of the tasks' own checks that need neither torch nor a dataset's files, at submission.

        With `is_scheduled`, it skips those that depend on what is stored by the time of a run.
        """
        return

    def admit_job(self, store: Store, config: ConfigT, is_scheduled: bool = False) -> list[str]:
        """Validates `config` before it is queued, and returns the sorted resources that it uses."""
        if not is_scheduled:
            self.validate_unscheduled(config)
        resources = self.require_resources(store, config)
        with suppress_job_log():
            self.validate_request(ServiceContext(store, labels=self.get_labels(config)), config, is_scheduled)
        return resources

    def require_resources(self, store: Store, config: ConfigT) -> list[str]:
        """A missing resource makes the request invalid; it is not the request's own URL that is missing."""
        try:
            return sorted(set(self.list_resources(store, config)))
        except NotFound as error:
            raise InputError(str(error)) from None

    def compute_output_key(self, config: ConfigT, context: JobContext) -> str:
        """A local run resumes in an output directory that an interrupted run with the same key left."""
        return compute_digest(config)

    def write_outputs(self, job: JobExecution[ConfigT], result: ResultT) -> ResultT:
        """Called after the last stage of a local run. Returns the final result."""
        output_directory = job.lock_output_directory()
        if not output_directory:
            return result
        with output_directory.stage_files() as staging_directory:
            (staging_directory / RESULT_FILENAME).write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
        return result.model_copy(update={"output_directory": str(output_directory.path)})


class SingleTaskJobKind[ConfigT: JobConfig, ResultT: JobResult](JobKind[ConfigT, ResultT]):
    action: ClassVar[str]
    queue: ClassVar[str]

    @abstractmethod
    def run_task(self, job: JobExecution[ConfigT]) -> ResultT: ...

    def plan_stages(self, config: ConfigT, results: Mapping[str, TaskResult], team_id: int) -> Stages:
        # A second job with the same name waits for the first, and is then rejected before its training, not after.
        resource = f"{self.action} {team_id} {self.get_job_name(config)}"
        yield [TaskSpec(self.action, self.queue, resource=resource)]
        return results[self.action]

    def create_handlers(self, job: JobExecution[ConfigT]) -> Mapping[str, TaskHandler]:
        return {self.action: lambda _task: self.run_task(job).to_json() | job.context.describe_defects()}
