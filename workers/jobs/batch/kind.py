"""The batch job: captures, samples, generates and scores the batch of a recipe."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import pydantic

from scenemill.batches.manifest import BatchPlan, Manifest
from scenemill.config.recipe import Recipe
from scenemill.core.schema import make_optional_field
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.base import JobExecution, JobKind, JobResult
from workers.jobs.capture.stages import list_part_tasks
from workers.jobs.score.result import ScoreResult
from workers.jobs.score.stages import plan_scoring_stages
from workers.jobs.tasks import CPU_QUEUE, GPU_QUEUE, SIMULATOR_QUEUE, Stages, TaskHandler, TaskResult, TaskSpec
from workers.store.selections import find_selection
from workers.store.store import Store


class BatchResult(JobResult):
    selection: dict[str, Any]
    """The stored summary of the selection. Its keys differ between sampled graphs and augmented images."""
    batch: Manifest
    score: ScoreResult | None
    focus: list[str] | None = make_optional_field()
    """Only in the result of a queued job."""
    accepted: bool | None
    """None if the batch is not evaluated."""
    reason: str

    @pydantic.field_serializer("batch")
    def _serialize_manifest(self, manifest: Manifest) -> dict[str, Any]:
        return manifest.model_dump(mode="json", exclude_none=True)


def plan_generation_stages(branches: Mapping[str, Any], results: Mapping[str, TaskResult]) -> Iterator[list[TaskSpec]]:
    sequential = {branch: settings for branch, settings in branches.items() if not settings.get("steps")}
    for branch, settings in branches.items():
        if branch not in sequential:
            yield from _plan_selection_stages([branch])
            yield _list_overlapped_tasks(branch, settings, results[f"{branch}plan"])
    yield [task for branch, settings in sequential.items() for task in list_part_tasks(settings, branch)]
    yield [
        TaskSpec("capture", SIMULATOR_QUEUE, branch=branch, resource=settings["resource"])
        for branch, settings in sequential.items()
        if settings["resource"]
    ]
    yield from _plan_selection_stages(sequential)
    yield [
        _make_shard_task(branch, shard_index)
        for branch in sequential
        for shard_index in range(results[f"{branch}plan"]["shards"])
    ]
    yield [TaskSpec("seal", CPU_QUEUE, branch=branch) for branch in branches]


def _plan_selection_stages(branches: Collection[str]) -> Iterator[list[TaskSpec]]:
    yield [TaskSpec("sample", CPU_QUEUE, branch=branch) for branch in branches]
    yield [TaskSpec("plan", GPU_QUEUE, branch=branch) for branch in branches]


def _make_shard_task(branch: str, shard_index: int, prerequisite_count: int = 0) -> TaskSpec:
    return TaskSpec(
        "paint",
        GPU_QUEUE,
        {"shard": shard_index},
        branch,
        progress_label="Generating",
        prerequisite_count=prerequisite_count,
    )


def _list_overlapped_tasks(branch: str, settings: TaskResult, plan_result: TaskResult) -> list[TaskSpec]:
    """Parts start at once. A capture step waits for all that precedes it, and a shard for the step with its graphs."""
    tasks: list[TaskSpec] = []
    task_counts = []
    stops = settings["steps"]
    for stop, part_task in zip_longest(stops, list_part_tasks(settings, branch)):
        tasks += [part_task] if part_task else []
        tasks.append(
            TaskSpec(
                "capture", SIMULATOR_QUEUE, {"stop": stop}, branch, settings["resource"], prerequisite_count=len(tasks)
            )
        )
        task_counts.append(len(tasks))
    shards = BatchPlan.model_validate(plan_result["plan"]).shards[: plan_result["shards"]]
    return tasks + [
        _make_shard_task(branch, index, task_counts[bisect_left(stops, shard.stop)])
        for index, shard in enumerate(shards)
    ]


def plan_final_stages(config: Recipe) -> Iterator[list[TaskSpec]]:
    if "format" in config.generate.explicit_keys:
        yield [TaskSpec("export", CPU_QUEUE)]
    yield [TaskSpec("judge", CPU_QUEUE)]


class BatchJobKind(JobKind[Recipe, BatchResult]):
    config_class = Recipe
    result_class: type[BatchResult] = BatchResult

    def get_job_name(self, config: Recipe) -> str:
        return config.name

    def get_labels(self, config: Recipe) -> str | None:
        return config.labels

    def validate_unscheduled(self, config: Recipe) -> None:
        if config.score:
            config.score.validate_unscheduled()

    def list_resources(self, store: Store, config: Recipe) -> Iterator[str]:
        from workers.model_registry import LAYOUT_MODELS, STYLES

        yield from admission.require_labels(store, config.labels)
        yield from STYLES.require_model(store, config.generate.style)
        yield from LAYOUT_MODELS.require_model(store, config.generate.layout_model)
        if config.capture:
            yield from admission.require_capture_source(store, config.capture)
        yield from admission.require_collections(store, config.collections, created_count=1 if config.capture else 0)
        yield from admission.require_sampling_target(store, config.sample)
        if config.augment:
            yield from admission.require_datasets(store, config.augment.dataset)
        if config.score:
            yield from admission.require_score_inputs(store, config.score)
        if config.selection:
            yield f"selection {find_selection(store, config.selection).name}"

    def validate_request(self, context: JobContext, config: Recipe, is_scheduled: bool) -> None:
        from workers.jobs.batch.request_validation import validate_recipe_request

        validate_recipe_request(context, config, is_scheduled)

    def plan_stages(self, config: Recipe, results: Mapping[str, TaskResult], team_id: int) -> Stages:
        yield [TaskSpec("check", SIMULATOR_QUEUE if config.capture else CPU_QUEUE)]
        yield from plan_generation_stages(results["check"]["lanes"], results)
        yield from plan_scoring_stages(results["check"]["arms"])
        yield from plan_final_stages(config)
        return results["judge"]

    def create_handlers(self, job: JobExecution[Recipe]) -> Mapping[str, TaskHandler]:
        from workers.jobs.batch.handlers import BatchHandlers

        return BatchHandlers(job).get_handlers()

    def write_outputs(self, job: JobExecution[Recipe], result: BatchResult) -> BatchResult:
        """The batch was exported before scoring, so only its metadata files remain to be updated."""
        from scenemill.batches.exports import write_export_metadata

        output_directory = job.lock_output_directory()
        if not output_directory:
            return result
        if result.score:
            with output_directory.stage_files() as staging_directory:
                write_export_metadata(staging_directory, result.batch, result.score.to_json())
        return result.model_copy(update={"output_directory": str(output_directory.path)})
