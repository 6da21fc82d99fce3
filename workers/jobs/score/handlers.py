"""The task handlers of the score job."""

from functools import cached_property, partial

from scenemill.batches.exports import BatchFiles
from scenemill.config.jobs import ScoreJobConfig
from workers.jobs.base import JobExecution
from workers.jobs.sample.lowest_iou_classes import resolve_focus
from workers.jobs.sample.targets import resolve_scored_classes
from workers.jobs.score.scorer import Scorer, ScoringSession, get_training_hashes, open_batches
from workers.jobs.score.stages import list_arm_runs
from workers.jobs.tasks import TaskResult, TaskSpec
from workers.store.stored_batches import store_statistics


class ScoreHandlers:
    def __init__(self, job: JobExecution[ScoreJobConfig]) -> None:
        self._job = job

    def validate_inputs(self, _task: TaskSpec) -> TaskResult:
        job = self._job
        for batch_id in [*job.config.batches, *job.config.score.baseline_batches]:
            job.link_batch(batch_id, "read")
        self._scorer.validate_inputs(get_training_hashes(self._batches))
        focus = self._resolve_focus()
        job.lock_output_directory()
        store_statistics(self._batches)
        return {"arms": list_arm_runs(job.config.score), "compute": str(job.context.device_config), "focus": focus}

    def train_arm(self, task: TaskSpec) -> TaskResult:
        self._session.train_arm(task.arguments["arm"], task.arguments["repeat"])
        return {}

    def write_report(self, _task: TaskSpec) -> TaskResult:
        # The `check` task of a job that release 0.4.0 began has no focus.
        return self._session.write_report(self._job.get_task_result("check").get("focus", ())).to_json()

    def _resolve_focus(self) -> list[str]:
        """Returns source classes."""
        context = self._job.context
        if not self._job.config.focus:
            plans = filter(None, (batch.manifest.augmentation for batch in self._batches))
            return sorted({name for plan in plans for name in plan.add})
        resolve_classes = partial(resolve_scored_classes, context, self._scorer.labels)
        return resolve_classes(resolve_focus(context.store, self._job.config.focus, resolve_classes))

    @cached_property
    def _batches(self) -> list[BatchFiles]:
        return open_batches(self._job.context, self._job.config.batches)

    @cached_property
    def _scorer(self) -> Scorer:
        config = self._job.config
        return Scorer(self._job.context, config.score, [batch.manifest.labels for batch in self._batches], config.seed)

    @cached_property
    def _session(self) -> ScoringSession:
        return ScoringSession(self._job, self._scorer, self._batches, self._job.get_task_result("check")["compute"])
