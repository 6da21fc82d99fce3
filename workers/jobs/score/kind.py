"""The score job: trains segmenters with and without finished batches, and evaluates them on real images."""

from collections.abc import Iterator, Mapping

from scenemill.config.jobs import ScoreJobConfig
from scenemill.config.recipe import parse_lowest_iou_focus
from scenemill.core.schema import compute_digest
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.base import JobExecution, JobKind
from workers.jobs.score.result import ScoreResult
from workers.jobs.score.stages import plan_scoring_stages
from workers.jobs.tasks import GPU_QUEUE, Stages, TaskHandler, TaskResult, TaskSpec
from workers.store.store import Store


class ScoreJobKind(JobKind[ScoreJobConfig, ScoreResult]):
    config_class = ScoreJobConfig
    result_class = ScoreResult

    def get_labels(self, config: ScoreJobConfig) -> str | None:
        return config.labels

    def validate_unscheduled(self, config: ScoreJobConfig) -> None:
        config.score.validate_unscheduled()

    def list_resources(self, store: Store, config: ScoreJobConfig) -> Iterator[str]:
        yield from admission.require_labels(store, config.labels)
        yield from admission.require_batches(store, config.batches)
        yield from admission.require_score_inputs(store, config.score)

    def validate_request(self, context: JobContext, config: ScoreJobConfig, is_scheduled: bool) -> None:
        from workers.jobs.sample.targets import resolve_scored_classes
        from workers.jobs.score.request_validation import get_batch_labels, read_batch_hashes, validate_score_request

        label_sets = [get_batch_labels(context.store, batch_id) for batch_id in config.batches]
        labels = validate_score_request(
            context, config.score, label_sets, read_batch_hashes(context.store, config.batches)
        )
        if parse_lowest_iou_focus(config.focus) is None:
            resolve_scored_classes(context, labels, config.focus)

    def plan_stages(self, config: ScoreJobConfig, results: Mapping[str, TaskResult], team_id: int) -> Stages:
        yield [TaskSpec("check", GPU_QUEUE)]
        yield from plan_scoring_stages(results["check"]["arms"])
        return results["report"]

    def create_handlers(self, job: JobExecution[ScoreJobConfig]) -> Mapping[str, TaskHandler]:
        from workers.jobs.score.handlers import ScoreHandlers

        handlers = ScoreHandlers(job)
        return {"check": handlers.validate_inputs, "train": handlers.train_arm, "report": handlers.write_report}

    def compute_output_key(self, config: ScoreJobConfig, context: JobContext) -> str:
        return compute_digest("score", config.batches, config.score, context.labels, config.seed)

    def write_outputs(self, job: JobExecution[ScoreJobConfig], result: ScoreResult) -> ScoreResult:
        """The report task has already written the output files."""
        return result
