"""The improve job: finds a baseline's weak classes, tries remedies for them, and makes a batch of those that help."""

from collections.abc import Iterator, Mapping

from scenemill.config.recipe import Recipe
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.base import RESULT_FILENAME, JobExecution
from workers.jobs.batch.kind import BatchJobKind, BatchResult, plan_final_stages, plan_generation_stages
from workers.jobs.improve.result import ImproveResult
from workers.jobs.score.stages import plan_scoring_stages
from workers.jobs.tasks import CPU_QUEUE, GPU_QUEUE, SIMULATOR_QUEUE, Stages, TaskHandler, TaskResult, TaskSpec
from workers.store.store import Store

BASELINE = "real"
"""The name of the trial without any remedy."""


def make_trial_task(action: str, remedy: str, run_index: int) -> TaskSpec:
    return TaskSpec(action, GPU_QUEUE, {"remedy": remedy, "repeat": run_index})


class ImproveJobKind(BatchJobKind):
    """Each remedy is a branch with the stages of a batch job, and the main branch combines them."""

    result_class = ImproveResult

    def list_resources(self, store: Store, config: Recipe) -> Iterator[str]:
        from workers.model_registry import STYLES

        assert config.improve
        yield from super().list_resources(store, config)
        yield from admission.require_datasets(store, config.improve.dataset, config.improve.unlabelled)
        if config.improve.start_from:
            yield from STYLES.require_model(store, config.improve.start_from)

    def validate_request(self, context: JobContext, config: Recipe, is_scheduled: bool) -> None:
        from workers.jobs.improve.partition import validate_image_count
        from workers.jobs.sample.targets import resolve_scored_classes
        from workers.jobs.score.request_validation import validate_score_request
        from workers.model_registry import STYLES

        assert config.improve
        labels = admission.require_labelled_split(context.store, config.improve.dataset, "train")
        if image_count := admission.count_images(context.store, config.improve.dataset, "train"):
            validate_image_count(config.improve.dataset, image_count)
        if not config.focuses_on_lowest_iou:
            resolve_scored_classes(context, labels, config.focus)
        if "style" in config.generate.explicit_keys:
            STYLES.find_model(context, config.generate.style).card.labels.make_conversion_table(labels)
        if config.score:
            validate_score_request(context, config.score, [labels], {})

    def plan_stages(self, config: Recipe, results: Mapping[str, TaskResult], team_id: int) -> Stages:
        yield [TaskSpec("validate", GPU_QUEUE)]
        inputs = results["validate"]
        run_indices = range(inputs["repeats"])
        yield [
            *(make_trial_task("try", BASELINE, run_index) for run_index in run_indices),
            TaskSpec("label", GPU_QUEUE),
        ]
        # The style reuses the trials' pseudo-labels.
        yield [TaskSpec("style", GPU_QUEUE, resource=f"style {team_id} {inputs['style']}")]
        yield [TaskSpec("check", SIMULATOR_QUEUE)]
        branches = results["check"]["lanes"]
        yield from plan_generation_stages({branch: branches[branch] for branch in branches if branch}, results)
        yield [TaskSpec("list", CPU_QUEUE)]
        yield [make_trial_task("try", remedy, index) for remedy in results["list"]["remedies"] for index in run_indices]
        yield [TaskSpec("choose", CPU_QUEUE)]
        yield from plan_generation_stages({"": branches[""]}, results)
        yield from plan_scoring_stages(results["check"]["arms"])
        yield [
            make_trial_task("score", remedy, index) for remedy in results["choose"]["ablated"] for index in run_indices
        ]
        yield from plan_final_stages(config)
        return results["judge"]

    def create_handlers(self, job: JobExecution[Recipe]) -> Mapping[str, TaskHandler]:
        from workers.jobs.improve.handlers import ImproveHandlers

        return ImproveHandlers(job).get_handlers()

    def write_outputs(self, job: JobExecution[Recipe], result: BatchResult) -> BatchResult:
        if output_directory := job.lock_output_directory():
            with output_directory.stage_files() as staging_directory:
                # The score is omitted, because report.json has it.
                text = result.model_dump_json(indent=2, include={"diagnosis", "remedies", "advice"})
                (staging_directory / RESULT_FILENAME).write_text(text + "\n", encoding="utf-8")
        return super().write_outputs(job, result)
