"""The task handlers of the batch and augment jobs."""

import uuid
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from downstream.gate import evaluate_gate
from scenemill.batches.exports import CONTACT_SHEET_FILE, export_batch
from scenemill.batches.manifest import MANIFEST_FILE, BatchPlan, Manifest
from scenemill.config.jobs import dump_explicit_fields
from scenemill.config.recipe import Recipe
from scenemill.core.graph import PackedGraph
from scenemill.runtime.outputs import OutputDirectory
from scenemill.runtime.progress import get_progress_callback, logger, track_progress
from workers.jobs.augment.pipeline import AugmentPipeline
from workers.jobs.base import JobExecution
from workers.jobs.batch.generation import finalize_batch, write_preview
from workers.jobs.batch.overlap import create_empty_selection, extend_selection, plan_capture_steps
from workers.jobs.batch.pipeline import BatchPipeline
from workers.jobs.batch.processes import choose_process_count, store_shards_in_processes
from workers.jobs.capture.frames import get_capture_resource
from workers.jobs.capture.parts import complete_capture, plan_parts, render_part
from workers.jobs.capture.stages import PART_ACTION, get_planned_parts
from workers.jobs.export.archive import store_archive
from workers.jobs.sample.lowest_iou_classes import resolve_lowest_iou_focus
from workers.jobs.sample.summaries import apply_delivered_fractions
from workers.jobs.score.scorer import Scorer, ScoringSession, open_batches
from workers.jobs.score.stages import list_arm_runs
from workers.jobs.tasks import TaskHandler, TaskResult, TaskSpec
from workers.store.batches import find_batch, get_batch_directory, record_batch_origin
from workers.store.jobs import add_job_uses
from workers.store.models import BatchRow, ScheduleRow, SelectionRow
from workers.store.reservations import ReservationHolder, release_reservations, reserve_graphs
from workers.store.schedules import select_scheduled_batch_ids
from workers.store.selections import discard_selection
from workers.store.stored_batches import store_statistics
from workers.store.verdicts import record_verdict, select_judged_batch_ids

PREVIEW_FILENAME = "preview.jpg"
MAIN_BRANCH = ""
HELD_OUT_BRANCH = "held-out "
"""Generates the validation images of a self-check."""
_MAX_BASELINE_BATCHES = 1000


class BatchHandlers:
    def __init__(self, job: JobExecution[Recipe]) -> None:
        self._job = job
        self._context = job.context
        self._store = job.context.store
        self._pipelines: dict[str, BatchPipeline] = {}
        self._schedule_id = job.row.schedule_id if job.row else None
        self._holder = ReservationHolder(job.row.uid if job.row else uuid.uuid4().hex, job.is_local)
        if job.is_local:
            job.exit_stack.callback(self._release_reservations)

    def get_handlers(self) -> dict[str, TaskHandler]:
        return {
            "check": self.validate_recipe,
            PART_ACTION: self.render_capture_part,
            "capture": self.capture_graphs,
            "sample": self.select_graphs,
            "plan": self.plan_batch,
            "paint": self.generate_shard,
            "seal": self.finalize_batch,
            "train": self.train_arm,
            "report": self.write_report,
            "export": self.store_export,
            "judge": self.evaluate_gate,
        }

    def validate_recipe(self, _task: TaskSpec) -> TaskResult:
        """Also resolves the values that depend on earlier jobs, so that all later tasks use the same recipe."""
        job = self._job
        recipe = self._add_accepted_batches(resolve_lowest_iou_focus(self._context, job.config, self._schedule_id))
        pipeline = self._create_pipeline(recipe)
        pipeline.validate_recipe()
        self._pipelines = {MAIN_BRANCH: pipeline}
        if job.is_local and (not isinstance(pipeline, AugmentPipeline) or pipeline.uses_style):
            card = pipeline.style.card
            message = "Style %s and its generated images are licensed under %s. Computing on %s"
            logger.info(message, card.name, card.licence, self._context.device_config)
        if pipeline.is_self_check:
            logger.info("No real images were given, so the score is a self-check on held-out generated frames")
            self._pipelines[HELD_OUT_BRANCH] = pipeline.create_held_out_pipeline()
        return self._register_branches(recipe)

    def capture_graphs(self, task: TaskSpec) -> TaskResult:
        if self._find_resumed_selection(task.branch):
            return {}
        settings = self._check_result["lanes"][task.branch]
        pipeline = self._get_pipeline(task.branch)
        assert pipeline.source
        on_first_commit = self._write_preview if task.branch == MAIN_BRANCH else None
        collection = settings["collections"][0]
        parts, stop = get_planned_parts(settings), task.arguments.get("stop")
        result = complete_capture(
            self._job, pipeline.source, collection, parts, on_first_commit, settings["is_temporary"], stop
        )
        if stop:
            selection = self._load_selection(task.branch)
            extend_selection(pipeline, selection, stop)
            if stop == selection.count:
                reserve_graphs(self._store, self._holder, selection, stop, is_exclusive=False)
        return result.to_json()

    def select_graphs(self, task: TaskSpec) -> TaskResult:
        pipeline = self._get_pipeline(task.branch)
        settings = self._check_result["lanes"][task.branch]
        collections = settings["collections"]
        if settings.get("steps"):
            selection = create_empty_selection(pipeline)
        else:
            selection = self._find_resumed_selection(task.branch) or pipeline.create_selection(collections)
        sampling = pipeline.recipe.sample
        while not reserve_graphs(
            self._store, self._holder, selection, sampling.count or selection.count, sampling.unused
        ):
            logger.info("Another job has just selected some of the same graphs; sampling again")
            discard_selection(self._store, selection)
            selection = pipeline.create_selection(collections)
        output_directory = self._get_output_directory(task.branch)
        if output_directory and sampling.unused:
            # Sampling again after an interruption would exclude the graphs of this run's batch as already used.
            output_directory.save_resume_state(str(selection.id))
        return {"selection": selection.id}

    def plan_batch(self, task: TaskSpec) -> TaskResult:
        plan = self._get_pipeline(task.branch).plan_batch(self._load_selection(task.branch))
        self._link_batch(plan, task.branch)
        result = {"plan": plan.model_dump(mode="json"), "shards": len(plan.shards)}
        process_count = choose_process_count(self._context, plan) if self._job.is_local else 1
        # The `seal` task then runs the processes, and summarises each shard while they generate the next ones.
        return result | {"shards": 0, "processes": process_count} if process_count > 1 else result

    def generate_shard(self, task: TaskSpec) -> TaskResult:
        plan = self._load_plan(task.branch)
        self._link_batch(plan, task.branch)
        self._get_pipeline(task.branch).generate_shard(plan, self._load_selection(task.branch), task.arguments["shard"])
        return {}

    def finalize_batch(self, task: TaskSpec) -> TaskResult:
        plan = self._load_plan(task.branch)
        self._link_batch(plan, task.branch)
        shard_indices: Iterable[int] | None = None
        selection = self._load_selection(task.branch)
        if process_count := self._job.get_task_result(f"{task.branch}plan").get("processes"):
            stored_shards = store_shards_in_processes(self._context, plan, selection.id, process_count)
            self._job.exit_stack.callback(stored_shards.close)
            shard_indices = track_progress(stored_shards, "Generating", len(plan.shards))
        manifest = finalize_batch(self._store, plan, selection, shard_indices, self._list_indirect_image_hashes(plan))
        if self._job.config.score and not self._job.is_local:
            store_statistics(open_batches(self._context, [plan.batch_id]))
        if output_directory := self._get_output_directory(task.branch):
            manifest = self._export_batch(manifest, output_directory)
        return manifest.model_dump(mode="json", exclude_none=True)

    def train_arm(self, task: TaskSpec) -> TaskResult:
        self._scoring_session.train_arm(task.arguments["arm"], task.arguments["repeat"])
        return {}

    def write_report(self, _task: TaskSpec) -> TaskResult:
        return self._scoring_session.write_report(self._get_pipeline(MAIN_BRANCH).focus_classes).to_json()

    def store_export(self, _task: TaskSpec) -> TaskResult:
        """A local run has already exported to its output directory."""
        if not self._job.is_local:
            batch = find_batch(self._store, self._load_plan(MAIN_BRANCH).batch_id)
            store_archive(self._store, batch, self._job.config.generate.format)
        return {}

    def evaluate_gate(self, _task: TaskSpec) -> TaskResult:
        recipe = self._get_pipeline(MAIN_BRANCH).recipe
        report = self._job.get_task_result("report") if recipe.score else None
        manifest = self._job.get_task_result("seal")
        summary = self._load_selection(MAIN_BRANCH).summary
        result: TaskResult = {
            "selection": apply_delivered_fractions(summary, Manifest.model_validate(manifest)),
            "batch": manifest,
            "score": report,
        }
        result["defects"] = self._check_result.get("defects", {}) | (report or {}).get("defects", {}) or None
        if not self._job.is_local:
            result["focus"] = recipe.focus
        decision = evaluate_gate(recipe.gate, report)
        get_progress_callback().verify_lease()
        batch_id = self._load_plan(MAIN_BRANCH).batch_id
        return (
            result | record_verdict(self._store, batch_id, decision, bool(recipe.gate), self._schedule_id).model_dump()
        )

    @cached_property
    def _check_result(self) -> TaskResult:
        return self._job.get_task_result("check")

    @cached_property
    def _schedule(self) -> ScheduleRow | None:
        return self._store.find(ScheduleRow, id=self._schedule_id) if self._schedule_id else None

    @property
    def _score_seed(self) -> int:
        """The runs of a schedule share one seed for their arms, so that its real arm is trained only once."""
        return self._schedule.request["recipe"].get("seed", 0) if self._schedule else self._job.config.seed

    @cached_property
    def _scoring_session(self) -> ScoringSession:
        pipeline = self._get_pipeline(MAIN_BRANCH)
        seed = self._check_result["score_seed"]
        scorer = pipeline.scorer  # In a local run, it has already scanned the real datasets.
        assert scorer
        if scorer.seed != seed:
            scorer = Scorer(self._context, scorer.config, [pipeline.labels], seed)
        plan = self._load_plan(MAIN_BRANCH)
        batches = open_batches(self._context, [plan.batch_id])
        held_out_batch_id = self._load_plan(HELD_OUT_BRANCH).batch_id if pipeline.is_self_check else None
        return ScoringSession(self._job, scorer, batches, plan.compute, held_out_batch_id)

    def _register_branches(self, recipe: Recipe) -> TaskResult:
        """Protects what the pipelines use from deletion, and returns the result of the `check` task."""
        job = self._job
        branches = {branch: self._describe_branch(branch, bool(self._schedule)) for branch in self._pipelines}
        if job.row:
            collections = [name for settings in branches.values() for name in settings["collections"]]
            add_job_uses(self._store, job.row.id, [f"collection {name}" for name in collections])
        for batch_id in recipe.score.baseline_batches if recipe.score else ():
            job.link_batch(batch_id, "read")
        job.lock_output_directory()
        return {
            "recipe": dump_explicit_fields(recipe),
            "lanes": branches,
            "arms": list_arm_runs(recipe.score) if recipe.score else [],
            "score_seed": self._score_seed,
            **self._context.describe_defects(),
        }

    def render_capture_part(self, task: TaskSpec) -> TaskResult:
        source = self._get_pipeline(task.branch).source
        assert source
        render_part(self._job, source, self._check_result["lanes"][task.branch]["collections"][0], **task.arguments)
        return {}

    def _create_pipeline(self, recipe: Recipe) -> BatchPipeline:
        pipeline_class = AugmentPipeline if recipe.augment else BatchPipeline
        return pipeline_class(self._context, recipe)

    def _list_indirect_image_hashes(self, plan: BatchPlan) -> list[str]:
        """The real images behind the batch that neither its models nor its samples record."""
        return []

    def _get_pipeline(self, branch: str) -> BatchPipeline:
        """A local run reuses the pipelines of its `check` task; a queued task rebuilds them from that task's result."""
        if branch not in self._pipelines:
            origin = f"job {self._job.row.uid}" if self._job.row else "the recipe"
            pipeline = self._create_pipeline(Recipe.parse(self._check_result["recipe"], origin))
            self._pipelines[branch] = pipeline if branch == MAIN_BRANCH else pipeline.create_held_out_pipeline()
        return self._pipelines[branch]

    def _describe_branch(self, branch: str, is_scheduled: bool) -> dict[str, Any]:
        pipeline = self._pipelines[branch]
        collections = pipeline.collections
        is_single_use = is_scheduled or branch == HELD_OUT_BRANCH
        parts = plan_parts(self._job, pipeline.source, collections[0]) if pipeline.source else []
        return {
            "collections": collections,
            "resource": pipeline.source and get_capture_resource(self._context, pipeline.source, collections[0]),
            "parts": parts,
            "steps": plan_capture_steps(pipeline, parts, self._job.is_local),
            "is_temporary": is_single_use and not pipeline.recipe.collection and not self._job.is_local,
        }

    def _add_accepted_batches(self, recipe: Recipe) -> Recipe:
        schedule = self._schedule
        if not (schedule and recipe.score and recipe.score.include_accepted):
            return recipe
        accepted_ids = select_judged_batch_ids(accepted=True)
        is_member = BatchRow.id.in_(select_scheduled_batch_ids(schedule.id))
        accepted_batches = self._store.list_page(
            BatchRow, _MAX_BASELINE_BATCHES, None, is_member, BatchRow.id.in_(accepted_ids), BatchRow.state == "ready"
        )
        batch_ids = [*recipe.score.baseline_batches, *(batch.digest for batch in reversed(accepted_batches))]
        score_config = recipe.score.model_copy(update={"baseline_batches": batch_ids[-_MAX_BASELINE_BATCHES:]})
        return recipe.model_copy(update={"score": score_config})

    def _load_selection(self, branch: str) -> SelectionRow:
        return self._store.get(SelectionRow, self._job.get_task_result(f"{branch}sample")["selection"])

    def _load_plan(self, branch: str) -> BatchPlan:
        return BatchPlan.model_validate(self._job.get_task_result(f"{branch}plan")["plan"])

    def _link_batch(self, plan: BatchPlan, branch: str) -> None:
        """Raises if the batch was deleted while the job was cancelled."""
        self._job.link_batch(plan.batch_id, "made" if branch == MAIN_BRANCH else "held out")
        selection_id = self._job.get_task_result(f"{branch}sample")["selection"]
        schedule_id = self._schedule_id if branch == MAIN_BRANCH else None
        record_batch_origin(self._store, plan.batch_id, self._holder, selection_id, schedule_id)

    def _release_reservations(self) -> None:
        with self._store.begin_write() as session:
            release_reservations(self._store, session, self._holder.uid)

    def _get_output_directory(self, branch: str) -> OutputDirectory | None:
        return self._job.lock_output_directory() if branch == MAIN_BRANCH else None

    def _find_resumed_selection(self, branch: str) -> SelectionRow | None:
        output_directory = self._get_output_directory(branch)
        selection_id = output_directory.load_resume_state() if output_directory else None
        return self._store.find(SelectionRow, id=int(selection_id)) if selection_id else None

    def _write_preview(self, graphs: list[PackedGraph]) -> None:
        if output_directory := self._get_output_directory(MAIN_BRANCH):
            pipeline = self._get_pipeline(MAIN_BRANCH)
            with output_directory.stage_files() as staging_directory:
                preview_path = staging_directory / PREVIEW_FILENAME
                write_preview(
                    self._context, pipeline.recipe, pipeline.style, pipeline.layout_model, graphs, preview_path
                )
            logger.info("A first contact sheet is in %s", output_directory.path / PREVIEW_FILENAME)

    def _export_batch(self, manifest: Manifest, output_directory: OutputDirectory) -> Manifest:
        with (
            self._store.files.open_local_directory(get_batch_directory(manifest.id)) as batch_directory,
            output_directory.stage_files(last=MANIFEST_FILE) as staging_directory,
        ):
            exported_manifest = export_batch(batch_directory, self._job.config.generate.format, staging_directory)
        logger.info("Batch %s is written; see %s", manifest.id, output_directory.path / CONTACT_SHEET_FILE)
        return exported_manifest
