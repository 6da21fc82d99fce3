"""The task handlers of the improve job. No handler reads the validation images before the batch is finished.

The exception is `validate_inputs`, which checks them for leakage and passes on nothing about them.
"""

from collections.abc import Iterator
from functools import cached_property

from downstream.arms import ArmTrainer
from downstream.gain import Gain
from downstream.report import ArmResult, select_baseline_arm
from generator.insertion.composites import MAX_PASTED_CLASS_FRACTION, CompositeImages, list_pasted_classes
from generator.style.daylight import DAYLIGHT_KEYWORD
from scenemill.batches.conversion import convert_batch
from scenemill.batches.exports import BatchFiles
from scenemill.batches.manifest import BatchPlan
from scenemill.batches.samples import Sample
from scenemill.batches.shards import ShardedBatch
from scenemill.config.recipe import ImproveConfig, Recipe
from scenemill.config.scoring import ScoreConfig
from scenemill.config.training import StyleTrainingConfig
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.datasets import DatasetStatistics, scan_dataset
from scenemill.errors import InputError
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.jobs.augment.pipeline import AugmentPipeline
from workers.jobs.batch.handlers import MAIN_BRANCH, BatchHandlers
from workers.jobs.batch.pipeline import BatchPipeline
from workers.jobs.improve import remedies
from workers.jobs.improve.kind import BASELINE, make_trial_task
from workers.jobs.improve.partition import PartitionContext
from workers.jobs.improve.pipeline import BatchPart, CombinedPipeline
from workers.jobs.improve.real_samples import create_composites, iter_composite_samples, iter_pseudo_labelled_samples
from workers.jobs.improve.result import Diagnosis, RemedyResult, describe_weak_classes
from workers.jobs.improve.trials import TrialRunner, compare_results, summarize_trials
from workers.jobs.improve.validation import validate_inputs
from workers.jobs.pseudo_labels import create_pseudo_labels
from workers.jobs.sample.lowest_iou_classes import make_style_validator, select_lowest_iou_classes
from workers.jobs.sample.targets import resolve_focus_classes
from workers.jobs.score.result import ScoreResult
from workers.jobs.score.scorer import Scorer, open_batches
from workers.jobs.style.training import train_style
from workers.jobs.tasks import TaskHandler, TaskResult, TaskSpec
from workers.model_registry import STYLES
from workers.store.models import StyleRow
from workers.store.stored_batches import scan_batch


class ImproveHandlers(BatchHandlers):
    def get_handlers(self) -> dict[str, TaskHandler]:
        return super().get_handlers() | {
            "validate": self.validate_inputs,
            "style": self.train_style,
            "label": self.create_pseudo_labels,
            "try": self.run_held_out_trial,
            "check": self.plan_remedies,
            "list": self.list_remedies,
            "choose": self.choose_remedies,
            "score": self.run_validation_trial,
        }

    def validate_inputs(self, _task: TaskSpec) -> TaskResult:
        result = validate_inputs(self._context, self._partition, self._job.config)
        self._job.lock_output_directory()
        return result

    def train_style(self, _task: TaskSpec) -> TaskResult:
        """A style that an earlier job trained on the same data is reused."""
        name = self._inputs["style"]
        needs_style = self._inputs["has_trials"] and "style" not in self._job.config.generate.explicit_keys
        if needs_style and not self._store.find(StyleRow, name=name):
            config = self._config
            style_config = StyleTrainingConfig(
                name=name,
                labelled=config.dataset,
                unlabelled=config.unlabelled,
                start_from=config.start_from,
                steps=config.style_steps,
                conditions=DAYLIGHT_KEYWORD,
            )
            train_style(self._partition, style_config)
        return {}

    def create_pseudo_labels(self, _task: TaskSpec) -> TaskResult:
        """Caches the masks, which concurrent tasks would otherwise each compute."""
        partition = self._partition
        if not partition.unlabelled:
            return {"digest": None}
        trainer = self._held_out_trials.trainer
        labelled_sets = [partition.statistics, *([trainer.real] if self._inputs["has_trials"] else [])]
        batch_labels, *_ = create_pseudo_labels(
            self._context,
            partition.unlabelled,
            labelled_sets,
            trainer.labels,
            trainer.training_config.width,
            trainer.seed,
        )
        return {"digest": batch_labels.digest}

    def run_held_out_trial(self, task: TaskSpec) -> TaskResult:
        return self._run_trial(self._held_out_trials, task, self._held_out_trials.trainer)

    def plan_remedies(self, _task: TaskSpec) -> TaskResult:
        """The result extends that of a batch job's `check` task."""
        recipe = self._job.config
        partition = self._partition
        labels = partition.dataset_labels
        style_card = STYLES.find_model(self._context, self._inputs["style"]).card
        baseline = self._summarize_trials("try", BASELINE)
        # `weakest` does not refer to an earlier score here, because that would choose on its validation images.
        if focus := [] if recipe.focuses_on_lowest_iou else recipe.focus:
            source_classes = resolve_focus_classes(partition, focus, style_card).values()
            weak_names = [labels.names[min(map(labels.get_class_index, names))] for names in source_classes]
        else:
            # The diagnosis includes the classes that the style cannot generate, because only real images help them.
            weak_names = select_lowest_iou_classes(baseline.iou)
            focus = select_lowest_iou_classes(baseline.iou, make_style_validator(partition, style_card))
        diagnosis = Diagnosis(
            training_count=len(partition.training_images),
            held_out_count=self._inputs["held_out"],
            miou=baseline.miou,
            weak_classes=describe_weak_classes(baseline, weak_names),
        )
        logger.info("Weak classes: %s", ", ".join(weak_class.format_summary() for weak_class in diagnosis.weak_classes))
        generate = recipe.generate.model_copy(update={"style": self._inputs["style"]})
        score = recipe.score if recipe.score and recipe.score.val else None
        improve = self._config.model_copy(update={"start_from": None, "style_steps": None})
        recipe = recipe.model_copy(update={"focus": focus, "improve": improve, "generate": generate, "score": score})
        recipe = self._add_accepted_batches(recipe)
        if self._inputs["has_trials"]:
            recipe_values, skip_reasons = remedies.build_remedy_recipes(
                recipe,
                labels,
                style_card,
                lambda values: self._create_pipeline(Recipe.parse(values, "remedy")).validate_recipe(),
            )
        else:
            recipe_values, skip_reasons = remedies.skip_generated_remedies(self._inputs["held_out"])
        self._pipelines = {MAIN_BRANCH: self._create_pipeline(recipe)}
        for remedy, values in recipe_values.items():
            pipeline = self._create_pipeline(Recipe.parse(values, f"remedy {remedy}"))
            try:
                pipeline.validate_recipe()
            except InputError as error:
                if remedy == remedies.SCENES:
                    raise
                skip_reasons[remedy] = str(error)
            else:
                self._pipelines[_get_branch(remedy)] = pipeline
        return self._register_branches(recipe) | {
            "remedies": {remedy: values for remedy, values in recipe_values.items() if remedy not in skip_reasons},
            "skipped": skip_reasons,
            "defects": self._inputs.get("defects", {}),
            "diagnosis": diagnosis.model_dump(mode="json"),
        }

    def plan_batch(self, task: TaskSpec) -> TaskResult:
        if task.branch != MAIN_BRANCH:
            return super().plan_batch(task)
        weights = self._job.get_task_result("choose")["chosen"]
        parts = {remedy: self._describe_part(remedy) for remedy in sorted(weights)}
        plan = self._combined_pipeline.plan_combination(self._load_selection(MAIN_BRANCH), parts, weights)
        self._link_batch(plan, MAIN_BRANCH)
        # Copying is fast, so one task writes all the shards.
        return {"plan": plan.model_dump(mode="json"), "shards": 1}

    def generate_shard(self, task: TaskSpec) -> TaskResult:
        if task.branch == MAIN_BRANCH:
            plan = self._load_plan(MAIN_BRANCH)
            self._link_batch(plan, MAIN_BRANCH)
            self._combined_pipeline.store_combination(
                plan, {name: self._iter_samples(name, count) for name, count in (plan.parts or {}).items()}
            )
            return {}
        try:
            return super().generate_shard(task)
        except InputError as error:
            if task.branch != _get_branch(remedies.OBJECTS):
                raise
            return {"skip_reason": str(error)}  # The objects fit nowhere, but other remedies may still help.

    def finalize_batch(self, task: TaskSpec) -> TaskResult:
        for shard_index in range(self._job.get_task_result(f"{task.branch}plan")["shards"]):
            if "skip_reason" in (result := self._job.get_task_result(f"{task.branch}paint {shard_index}")):
                return result
        return super().finalize_batch(task)

    def list_remedies(self, _task: TaskSpec) -> TaskResult:
        skip_reasons = dict(self._check_result["skipped"])
        names = [remedies.PSEUDO_LABELS] if self._config.unlabelled and self._inputs["has_trials"] else []
        for remedy in sorted(self._check_result["remedies"]):
            if skip_reason := self._job.get_task_result(f"{_get_branch(remedy)}seal").get("skip_reason"):
                skip_reasons[remedy] = skip_reason
            else:
                names.append(remedy)
        pasted_classes = list_pasted_classes(self._partition.training_statistics)
        if not pasted_classes:
            reason = f"no foreground class has under {MAX_PASTED_CLASS_FRACTION:.0%} of the pixels"
            skip_reasons[remedies.COMPOSITES] = reason
        if remedies.COMPOSITES not in skip_reasons:
            names.append(remedies.COMPOSITES)
        return {"remedies": names, "skipped": skip_reasons, "pasted_classes": pasted_classes}

    def choose_remedies(self, _task: TaskSpec) -> TaskResult:
        gains = {}
        for remedy in self._job.get_task_result("list")["remedies"]:
            is_added_to_pseudo_labels = self._config.unlabelled and remedy != remedies.PSEUDO_LABELS
            baseline = self._summarize_trials("try", remedies.PSEUDO_LABELS if is_added_to_pseudo_labels else BASELINE)
            gains[remedy] = compare_results(self._summarize_trials("try", remedy), baseline)
        chosen = remedies.choose_remedies(gains) if gains else {remedies.PSEUDO_LABELS: 1.0}
        # The score itself measures the pseudo-labels, and a remedy that is the whole batch.
        needs_ablation = self._score_config.val and len(chosen) > 1
        return {
            "gains": {remedy: gain.model_dump(mode="json") for remedy, gain in gains.items()},
            "chosen": chosen,
            "ablated": [remedy for remedy in chosen if needs_ablation and remedy != remedies.PSEUDO_LABELS],
        }

    def run_validation_trial(self, task: TaskSpec) -> TaskResult:
        return self._run_trial(self._validation_trials, task, self._batch_trainer)

    def evaluate_gate(self, task: TaskSpec) -> TaskResult:
        result = super().evaluate_gate(task)
        diagnosis = Diagnosis.model_validate(self._check_result["diagnosis"])
        weak_classes, val_gains = diagnosis.weak_classes, {}
        if result["score"]:
            score = ScoreResult.model_validate(result["score"])
            val_gains = self._measure_validation_gains(score)
            final = score.arms["real+generated"]
            ious = {name: final.iou[name] for name in self._score_labels.names}
            weak_classes = describe_weak_classes(
                final.model_copy(update={"iou": ious}), select_lowest_iou_classes(ious)
            )
        counts, held_out_gains = result["batch"]["parts"], self._job.get_task_result("choose")["gains"]
        remedy_results = {
            remedy: RemedyResult(
                count=counts.get(remedy, 0), held_out_gain=held_out_gains.get(remedy), val_gain=val_gains.get(remedy)
            )
            for remedy in held_out_gains | counts
        }
        for remedy, skip_reason in self._job.get_task_result("list")["skipped"].items():
            remedy_results[remedy] = RemedyResult(skip_reason=skip_reason)
        summaries = "; ".join(weak_class.format_summary() for weak_class in weak_classes)
        return result | {
            "diagnosis": diagnosis.model_dump(mode="json"),
            "remedies": {remedy: values.model_dump(mode="json") for remedy, values in remedy_results.items()},
            "advice": f"Collect and label real photos of: {summaries}.",
        }

    @property
    def _config(self) -> ImproveConfig:
        assert self._job.config.improve
        return self._job.config.improve

    @property
    def _score_config(self) -> ScoreConfig:
        return self._job.config.score or ScoreConfig()

    @property
    def _score_labels(self) -> LabelSet:
        """Coarser than the dataset's if those of the validation set are."""
        scorer = self._get_pipeline(MAIN_BRANCH).scorer
        assert scorer
        return scorer.labels

    @cached_property
    def _inputs(self) -> TaskResult:
        return self._job.get_task_result("validate")

    @cached_property
    def _partition(self) -> PartitionContext:
        return PartitionContext(self._context, self._config)

    @cached_property
    def _held_out_trials(self) -> TrialRunner:
        return TrialRunner(self._create_trainer(self._partition), self._partition.held_out)

    @cached_property
    def _batch_trainer(self) -> ArmTrainer:
        """The data behind the batch's pseudo-labels and composites, which includes the held-out images."""
        return self._create_trainer(self._context)

    @cached_property
    def _validation_trials(self) -> TrialRunner:
        return TrialRunner(self._scoring_session.trainer, self._scoring_session.load_validation_set())

    @property
    def _combined_pipeline(self) -> CombinedPipeline:
        pipeline = self._get_pipeline(MAIN_BRANCH)
        assert isinstance(pipeline, CombinedPipeline)
        return pipeline

    def _create_pipeline(self, recipe: Recipe) -> BatchPipeline:
        if recipe.improve:
            return CombinedPipeline(self._context, recipe)
        return (AugmentPipeline if recipe.augment else BatchPipeline)(self._partition, recipe)

    def _get_pipeline(self, branch: str) -> BatchPipeline:
        if branch != MAIN_BRANCH and branch not in self._pipelines:
            values = self._check_result["remedies"][branch.strip()]
            self._pipelines[branch] = self._create_pipeline(Recipe.parse(values, f"remedy {branch.strip()}"))
        return super()._get_pipeline(branch)

    def _list_indirect_image_hashes(self, plan: BatchPlan) -> list[str]:
        """The teacher has learnt from the labelled images."""
        uses_teacher = self._config.unlabelled and remedies.REAL_IMAGE_REMEDIES.intersection(plan.parts or ())
        return self._partition.statistics.image_hashes if uses_teacher else []

    def _create_trainer(self, context: JobContext) -> ArmTrainer:
        """The trainer has no validation set."""
        datasets = {"train": self._config.dataset, "unlabelled": self._config.unlabelled}
        config = self._score_config.model_copy(update=datasets | {"val": None, "secondary_val": None})
        scorer = Scorer(context, config, [self._partition.dataset_labels], self._score_seed)
        scorer.labels = self._partition.dataset_labels  # A preset's coarser labels must not reach the batch.
        return scorer.create_trainer(self._inputs["compute"], scorer.get_statistics("train"))

    def _run_trial(self, runner: TrialRunner, task: TaskSpec, composite_source: ArmTrainer) -> TaskResult:
        remedy, run_index = task.arguments["remedy"], task.arguments["repeat"]
        if remedy in (BASELINE, remedies.PSEUDO_LABELS):
            return runner.run_baseline_trial("real" if remedy == BASELINE else "real+pseudo", run_index)

        def scan_samples() -> DatasetStatistics:
            if remedy == remedies.COMPOSITES:
                return scan_dataset(self._create_composites(composite_source, is_trial=True))
            return scan_batch(self._open_remedy_batch(remedy))

        return runner.run_remedy_trial(remedy, run_index, scan_samples)

    def _create_composites(self, source: ArmTrainer, is_trial: bool = False) -> CompositeImages:
        class_indices = self._job.get_task_result("list")["pasted_classes"]
        return create_composites(source, class_indices, self._config.count, is_trial)

    def _summarize_trials(self, action: str, remedy: str) -> ArmResult:
        tasks = (make_trial_task(action, remedy, run_index) for run_index in range(self._inputs["repeats"]))
        labels = self._score_labels if action == "score" else self._partition.dataset_labels
        return summarize_trials([self._job.get_task_result(task.name) for task in tasks], labels.names)

    def _measure_validation_gains(self, score: ScoreResult) -> dict[str, Gain | None]:
        choice = self._job.get_task_result("choose")
        gains: dict[str, Gain | None] = dict.fromkeys(choice["chosen"], score.gain)
        for remedy in choice["ablated"]:
            gains[remedy] = compare_results(
                self._summarize_trials("score", remedy), score.arms[select_baseline_arm(score.arms)]
            )
        if self._config.unlabelled:
            gains[remedies.PSEUDO_LABELS] = compare_results(score.arms["real+pseudo"], score.arms["real"])
        return gains

    def _open_remedy_batch(self, remedy: str) -> BatchFiles:
        batch_id = self._load_plan(_get_branch(remedy)).batch_id
        (batch,) = open_batches(self._context, [batch_id])
        return batch

    def _describe_part(self, remedy: str) -> BatchPart:
        if remedy not in remedies.REAL_IMAGE_REMEDIES:
            plan = self._load_plan(_get_branch(remedy))
            return BatchPart(plan.batch_id, plan.count, plan.size, plan.licence)
        partition = self._partition
        licence = partition.training_images.licence
        if self._config.unlabelled:
            licence += f"; and {partition.open_images(self._config.unlabelled, 'train').licence}"
        pseudo_digest = self._job.get_task_result("label")["digest"]
        if remedy == remedies.COMPOSITES:
            digest = compute_digest(remedy, partition.statistics.digest, pseudo_digest, self._score_seed)
            return BatchPart(digest, self._config.count, partition.statistics.sizes[0], licence)
        assert partition.unlabelled
        return BatchPart(pseudo_digest, len(partition.unlabelled.images), partition.unlabelled.sizes[0], licence)

    def _iter_samples(self, remedy: str, count: int) -> Iterator[Sample]:
        image_format = self._job.config.generate.image_format
        if remedy == remedies.COMPOSITES:
            return iter_composite_samples(self._create_composites(self._batch_trainer), count, image_format)
        if remedy == remedies.PSEUDO_LABELS:
            assert self._batch_trainer.pseudo
            return iter_pseudo_labelled_samples(self._batch_trainer.pseudo, count, image_format)
        batch = self._open_remedy_batch(remedy).images
        assert isinstance(batch, ShardedBatch)
        directory = self._job.exit_stack.enter_context(self._store.files.create_temp_directory())
        return convert_batch(batch, self._partition.dataset_labels, directory).iter_samples()


def _get_branch(remedy: str) -> str:
    return f"{remedy} "
