"""Scoring batches. Every input that can be validated is validated before any training."""

import shutil
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any, Literal

from downstream.leakage import check_no_leakage
from downstream.report import Arm, ImageMetrics
from scenemill.batches.exports import BatchFiles, open_batch
from scenemill.batches.manifest import MANIFEST_FILE
from scenemill.batches.report_redaction import remove_validation_images
from scenemill.config.scoring import ScoreConfig
from scenemill.config.segmenter_training import PRESET_LABELS
from scenemill.core.label_sets import load_label_set
from scenemill.core.labels import IGNORE, LabelSet, find_common_label_set
from scenemill.datasets import Dataset, DatasetStatistics, scan_dataset
from scenemill.errors import JobError, NotFound
from scenemill.runtime.progress import get_progress_callback, logger
from workers.context import JobContext
from workers.jobs.base import JobExecution
from workers.jobs.pseudo_labels import create_pseudo_labels
from workers.jobs.score.result import ScoreResult
from workers.jobs.score.unlabelled_images import scan_unlabelled_images
from workers.store.artifacts import add_score
from workers.store.models import BatchRow
from workers.store.stored_batches import open_stored_batch, scan_batch, store_statistics

if TYPE_CHECKING:
    from downstream.arms import ArmTrainer
    from downstream.weights import InitialWeights

SEGMENTER_FILENAME = "segmenter.safetensors"

type TrainingHashes = dict[str, list[str]]
"""The perceptual hashes of training images, by a description of the model or dataset that they belong to."""

type _DatasetRole = Literal["val", "train", "secondary_val"]


class Scorer:
    """The real datasets and the label set of a score. Can be constructed before the batches exist."""

    def __init__(self, context: JobContext, config: ScoreConfig, label_sets: list[LabelSet], seed: int) -> None:
        self.config = config
        self.seed = seed
        self._context = context
        self._batch_label_sets = label_sets
        self._statistics: dict[_DatasetRole, DatasetStatistics] = {}

    @cached_property
    def labels(self) -> LabelSet:
        label_sets = [*self._batch_label_sets, *(dataset.labels for dataset in self._datasets.values())]
        preset_labels = PRESET_LABELS.get(self.config.preset)
        requested = self._context.labels or (load_label_set(preset_labels) if preset_labels else None)
        labels = find_common_label_set(requested or label_sets[0], *label_sets)
        if requested and labels != requested:
            logger.warning(
                "Scoring in %s: the data's classes cannot be divided into those of %s", labels.name, requested.name
            )
        return labels

    @cached_property
    def initial_weights(self) -> "InitialWeights | None":
        from downstream.weights import InitialWeights

        return InitialWeights.from_file(Path(self.config.weights).expanduser()) if self.config.weights else None

    def validate_inputs(self, training_hashes: TrainingHashes) -> None:
        baseline_batches = open_batches(self._context, self.config.baseline_batches)
        for batch in baseline_batches:
            batch.manifest.labels.make_conversion_table(self.labels)  # Raises if the labels are incompatible.
        self.check_leakage(training_hashes | get_training_hashes(baseline_batches))
        store_statistics(baseline_batches)

        from downstream.segmenters import check_model

        check_model(self.config.model, self.config.crop)
        if self.initial_weights:
            self.initial_weights.build_segmenter(self.config.model, len(self.labels), warn_unmatched=True)

    def get_statistics(self, role: _DatasetRole) -> DatasetStatistics | None:
        """Scans and validates the dataset on the first call. Returns None if the config has none for `role`."""
        if role in self._datasets and role not in self._statistics:
            labels = self.labels
            statistics = scan_dataset(self._datasets[role])
            statistics.require_real_images("the real arm's training data" if role == "train" else "validation data")
            statistics.compute_class_frequencies(labels)  # Raises if no pixel has one of the labels.
            self._statistics[role] = statistics
        return self._statistics.get(role)

    @cached_property
    def unlabelled(self) -> DatasetStatistics | None:
        train = self.get_statistics("train")
        if not (self.config.unlabelled and train):
            return None
        return scan_unlabelled_images(self._context.open_images(self.config.unlabelled, "train"), train)

    def check_leakage(self, training_hashes: TrainingHashes) -> None:
        """Checks the validation sets against the real training images and against `training_hashes`."""
        for val in filter(None, (self.get_statistics("val"), self.get_statistics("secondary_val"))):
            pool = self.unlabelled
            unlabelled_hashes = {f"the unlabelled images {pool.images.title}": pool.image_hashes} if pool else {}
            check_no_leakage(val, unlabelled_hashes | training_hashes, self.get_statistics("train"))

    def create_trainer(
        self,
        compute_name: str,
        real: DatasetStatistics | None,
        generated: Sequence[BatchFiles] = (),
        baseline_batches: Sequence[BatchFiles] = (),
    ) -> "ArmTrainer":
        from downstream.arms import ArmTrainer, PseudoLabelledSet

        context = self._context
        generated_statistics = [scan_batch(batch) for batch in generated]
        weights = self.initial_weights
        training_config = self.config.resolve_training_config(
            compute_name,
            native_width=median_low(size.width for size in (real or generated_statistics[0]).sizes),
            is_finetuning=weights is not None and weights.covers_segmenter(self.config.model, len(self.labels)),
            real_image_count=sum(len(dataset.images) for dataset in (real, real and self.unlabelled) if dataset),
        )
        pseudo = None
        if real and self.unlabelled:
            arguments = context, self.unlabelled, [real], self.labels, training_config.width, self.seed
            pseudo = PseudoLabelledSet(self.unlabelled, lambda: create_pseudo_labels(*arguments)[0])
        return ArmTrainer(
            generated=generated_statistics,
            baseline_batches=[scan_batch(batch) for batch in baseline_batches],
            real=real,
            pseudo=pseudo,
            labels=self.labels,
            training_config=training_config,
            seed=self.seed,
            device_config=context.device_config,
            compute_name=compute_name,
            checkpoint_path=context.checkpoint_path,
            persistent_checkpoint_path=context.shared_checkpoint_path,
            initial_weights=weights,
        )

    @cached_property
    def _datasets(self) -> dict[_DatasetRole, Dataset]:
        specs: dict[_DatasetRole, str | None] = {
            "val": self.config.val,
            "train": self.config.train,
            "secondary_val": self.config.secondary_val,
        }
        return {
            role: self._context.open_dataset(spec, "train" if role == "train" else "val")
            for role, spec in specs.items()
            if spec
        }


class ScoringSession:
    """Trains the arms for finished batches and reports on them. A local run's scoring tasks share one session."""

    def __init__(
        self,
        job: JobExecution[Any],
        scorer: Scorer,
        batches: list[BatchFiles],
        compute_name: str,
        held_out_batch_id: str | None = None,
    ) -> None:
        """In a self-check, the batch `held_out_batch_id` replaces the validation images."""
        self._job = job
        self._scorer = scorer
        self._batches = batches
        self._compute_name = compute_name
        self._held_out_batch_id = held_out_batch_id
        self._val: DatasetStatistics | None = None

    def train_arm(self, arm: Arm, run_index: int) -> None:
        if self._job.is_local:
            # Detects leakage before training. On the queue, every task would scan the validation images again.
            self.load_validation_set()
        self.trainer.train_arm(arm, run_index)

    def write_report(self, focus: Collection[str] = ()) -> ScoreResult:
        """Stores the report, and copies it to the output directory. Trains any arm that is not cached."""
        from downstream import report_page
        from downstream.scoring import score_batches

        store = self._job.context.store
        labels = self._scorer.labels
        val = self.load_validation_set()
        report, examples = score_batches(
            self.trainer,
            val,
            [batch.manifest for batch in self._batches],
            "self-check" if self._held_out_batch_id else "real",
            [batch.manifest for batch in self._baseline_batches],
            self._scorer.get_statistics("secondary_val"),
            sorted(set(map(labels.get_class_index, focus)) - {IGNORE}),
            None if self._held_out_batch_id else self._compute_image_metrics(val),
        )
        report_json = report.model_dump(mode="json")
        with store.files.create_temp_directory() as report_directory:
            report_page.write_report(report_directory, report, examples, labels)
            get_progress_callback().verify_lease()
            report_paths = [report_directory / report_page.REPORT_HTML, report_directory / report_page.REPORT_JSON]
            result_json = {"id": add_score(store, report_json, report_paths).digest, **report_json}
            if output_directory := self._job.lock_output_directory():
                with output_directory.stage_files(last=report_page.REPORT_JSON) as staging_directory:
                    shutil.copytree(report_directory, staging_directory, dirs_exist_ok=True)
                    # A batch's directory gets distributed.
                    if report.kind == "real" and (output_directory.path / MANIFEST_FILE).exists():
                        page_path = staging_directory / report_page.REPORT_HTML
                        page_path.write_bytes(remove_validation_images(page_path.read_bytes()))
                    if self._scorer.config.save:
                        self.trainer.save_weights(staging_directory / SEGMENTER_FILENAME)
                result_json["page"] = str(output_directory.path / report_page.REPORT_HTML)
        return ScoreResult.model_validate(result_json | self._job.context.describe_defects())

    @cached_property
    def _baseline_batches(self) -> list[BatchFiles]:
        scored_ids = {batch.manifest.id for batch in self._batches}
        baseline_batches = open_batches(self._job.context, self._scorer.config.baseline_batches)
        return [batch for batch in baseline_batches if batch.manifest.id not in scored_ids]

    @cached_property
    def trainer(self) -> "ArmTrainer":
        real = self._scorer.get_statistics("train")
        return self._scorer.create_trainer(self._compute_name, real, self._batches, self._baseline_batches)

    def load_validation_set(self) -> DatasetStatistics:
        """Raises if a validation image duplicates an image of the batches or of their models' training data."""
        if self._val:
            return self._val
        scanned_batches = [*self.trainer.generated, *self.trainer.baseline_batches]
        if self._held_out_batch_id:
            (held_out_batch,) = open_batches(self._job.context, [self._held_out_batch_id])
            val: DatasetStatistics | None = scan_batch(held_out_batch)
        else:
            val = self._scorer.get_statistics("val")
        assert val
        training_hashes = {statistics.images.title: statistics.image_hashes for statistics in scanned_batches}
        training_hashes |= get_training_hashes([*self._batches, *self._baseline_batches])
        if self._held_out_batch_id:
            check_no_leakage(val, training_hashes)
        # The real datasets are checked again, because their files can change after the job's `check` task.
        self._scorer.check_leakage(training_hashes)
        self._val = val
        return val

    def _compute_image_metrics(self, val: DatasetStatistics) -> ImageMetrics | None:
        from downstream.image_metrics import compute_image_metrics

        trainer = self.trainer
        generated = [statistics.images for statistics in trainer.generated]
        train = trainer.real.images if trainer.real else None
        max_count = self._scorer.config.fid_sample_count
        try:
            return compute_image_metrics(generated, val.images, train, max_count, trainer.device_config)
        except JobError as error:  # A failed download must not discard hours of training.
            logger.warning("The report has no FID or KID: %s", error)
            return None


def open_batches(context: JobContext, references: Sequence[str]) -> list[BatchFiles]:
    """A reference is an exported directory or a batch id. Duplicates are dropped."""
    batches = {}
    for reference in references:
        if not context.is_queued and Path(reference).expanduser().is_dir():
            batch = open_batch(Path(reference).expanduser())
        elif context.store.find(BatchRow, digest=reference.lower(), state="ready"):
            batch = open_stored_batch(context.store.files, reference.lower())
        else:
            raise NotFound(
                f"{reference}: neither a directory nor a stored batch's id; give what `generate` wrote or printed"
            )
        batches[batch.manifest.id] = batch
    return list(batches.values())


def get_training_hashes(batches: list[BatchFiles]) -> TrainingHashes:
    return {f"the style or the layouts of batch {batch.manifest.id}": batch.training_image_hashes for batch in batches}
