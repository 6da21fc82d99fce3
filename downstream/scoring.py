"""Scoring batches: train each arm and evaluate it on the validation set.

Shapes: R runs, N images, C classes.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import Literal

import numpy as np

from downstream.arms import TRAINING_VERSION, ArmTrainer
from downstream.copies import count_copies
from downstream.gain import Gain, measure_gain
from downstream.metrics import compute_confusion, compute_present_class_ious, map_class_names
from downstream.report import (
    CONVERGENCE_TOLERANCE,
    Arm,
    ArmResult,
    Convergence,
    ImageMetrics,
    ImageScore,
    ImageSetSummary,
    Report,
    ScoredBatch,
    SecondaryResult,
    select_baseline_arm,
)
from downstream.report_examples import ReportExample, select_worst_indices
from downstream.segmenters import Segmenter
from scenemill.batches.manifest import Manifest
from scenemill.core.schema import compute_digest
from scenemill.core.size import Size
from scenemill.datasets import DatasetStatistics
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import logger, track_progress

_MINIBATCH_PIXELS = 8 * 192 * 108
_MAX_MINIBATCH_SIZE = 8


def score_batches(
    trainer: ArmTrainer,
    val: DatasetStatistics,
    batches: list[Manifest],
    kind: Literal["real", "self-check"],
    baseline_batches: Sequence[Manifest] = (),
    secondary_val: DatasetStatistics | None = None,
    focus: Sequence[int] = (),
    image_metrics: ImageMetrics | None = None,
) -> tuple[Report, list[ReportExample]]:
    """Return the report and the worst images of the last arm's first run. `focus` contains class indices."""
    labels = trainer.labels
    results, ious_by_arm, image_mious_N = _evaluate_arms(trainer, val)
    class_gains = focus_gain = convergence = copied_count = None
    if trainer.real:
        baseline_arm = select_baseline_arm(results)
        convergence = _measure_convergence(trainer, baseline_arm, results[baseline_arm].miou, val)
        copied_count = sum(count_copies(batch, trainer.real, labels) for batch in trainer.generated)
        mixed_RC, real_RC = ious_by_arm["real+generated"], ious_by_arm[baseline_arm]
        class_gains = {
            name: None if np.isnan(real_R[0]) else measure_gain(mixed_R, real_R)
            for name, mixed_R, real_R in zip(labels.names, mixed_RC.T, real_RC.T, strict=True)
        }
        if present_focus := [class_index for class_index in focus if not np.isnan(real_RC[0, class_index])]:
            focus_gain = measure_gain(mixed_RC[:, present_focus].mean(axis=1), real_RC[:, present_focus].mean(axis=1))
    secondary = None
    if secondary_val:
        secondary_results, _, _ = _evaluate_arms(trainer, secondary_val)
        secondary = SecondaryResult(
            val=_summarize_dataset(secondary_val), arms=secondary_results, gain=_measure_miou_gain(secondary_results)
        )
    worst_indices = select_worst_indices(image_mious_N)
    unlabelled = trainer.pseudo.unlabelled if trainer.pseudo else None
    dataset_digests = [
        dataset.digest for dataset in (val, trainer.real, unlabelled, *trainer.baseline_batches) if dataset
    ]
    initial_weights = trainer.initial_weights
    report = Report(
        kind=kind,
        arms=results,
        gain=_measure_miou_gain(results),
        class_gains=class_gains,
        focus=[labels.names[class_index] for class_index in focus],
        focus_gain=focus_gain,
        secondary=secondary,
        image_metrics=image_metrics,
        worst=[ImageScore(name=val.images.get_name(index), miou=image_mious_N[index]) for index in worst_indices],
        batches=list(map(_summarize_batch, batches)),
        baseline_batches=list(map(_summarize_batch, baseline_batches)),
        train=_summarize_dataset(trainer.real) if trainer.real else None,
        unlabelled=_summarize_dataset(unlabelled) if unlabelled else None,
        convergence=convergence,
        copied_count=copied_count,
        val=_summarize_dataset(val),
        labels=labels.name,
        training_config=trainer.training_config,
        steps=trainer.step_count,
        protocol_id=compute_digest(
            TRAINING_VERSION,
            trainer.training_config,
            trainer.step_count,
            labels,
            dataset_digests,
            *trainer.initial_weights_digests,
        ),
        initial_weights=f"{initial_weights.path.name} ({initial_weights.digest})" if initial_weights else None,
        seed=trainer.seed,
        compute=trainer.compute_name,
    )
    return report, _build_examples(trainer, val, worst_indices)


def evaluate_segmenter(
    segmenter: Segmenter, trainer: ArmTrainer, val: DatasetStatistics
) -> tuple[np.ndarray, np.ndarray]:
    """Return the confusion matrix at the resolution of the ground truth, and the (N,) mIoU of each image."""
    class_count = len(trainer.labels)
    conversion = val.images.labels.make_conversion_table(trainer.labels)
    total_CC = np.zeros((class_count, class_count + 1), np.int64)
    image_mious = []
    for mask_HW, predicted_HW in track_progress(
        _iter_predictions(segmenter, trainer, val), "Validating", len(val.images), transient=True
    ):
        confusion_CC = compute_confusion(conversion.take(mask_HW), predicted_HW, class_count)
        total_CC += confusion_CC
        image_mious.append(np.nanmean(compute_present_class_ious(confusion_CC)) if confusion_CC.any() else np.nan)
    return total_CC, np.array(image_mious)


def _iter_predictions(
    segmenter: Segmenter, trainer: ArmTrainer, val: DatasetStatistics
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each image's true and predicted mask. Consecutive images of one size share a forward pass."""
    width = trainer.training_config.width
    samples = map_with_prefetch(val.images.read_sample, range(len(val.images)), prefetch_count=4)
    for size, group in groupby(samples, lambda sample: Size.from_array(sample[0])):
        minibatch_size = min(_MAX_MINIBATCH_SIZE, math.ceil(_MINIBATCH_PIXELS / math.prod(size.scale_to_width(width))))
        for minibatch in batched(group, minibatch_size):
            images, masks = zip(*minibatch, strict=True)
            yield from zip(masks, segmenter.predict_masks(images, width, trainer.device_config), strict=True)


def summarize_runs(confusions_RCC: np.ndarray, class_names: list[str]) -> ArmResult:
    ious_RC = _compute_run_ious(confusions_RCC)
    mious_R = np.nanmean(ious_RC, axis=1)
    return ArmResult(
        miou=mious_R.mean(),
        repeats=mious_R.tolist(),
        iou=map_class_names(class_names, ious_RC.mean(axis=0)),
        confusion=confusions_RCC.sum(axis=0)[:, :-1].tolist(),
    )


def _compute_run_ious(confusions_RCC: np.ndarray) -> np.ndarray:
    return np.stack([compute_present_class_ious(confusion_CC) for confusion_CC in confusions_RCC])


def _evaluate_arms(
    trainer: ArmTrainer, val: DatasetStatistics
) -> tuple[dict[Arm, ArmResult], dict[Arm, np.ndarray], np.ndarray]:
    """Return each arm's result and (R, C) IoUs, and the (N,) image mIoUs of the last arm's first run."""
    results = {}
    ious_by_arm = {}
    for arm in trainer.arms:
        runs = [
            evaluate_segmenter(trainer.get_segmenter(arm, run_index), trainer, val)
            for run_index in range(trainer.training_config.run_count)
        ]
        confusions_RCC = np.stack([confusion_CC for confusion_CC, _ in runs])
        ious_by_arm[arm] = _compute_run_ious(confusions_RCC)
        results[arm] = summarize_runs(confusions_RCC, trainer.labels.names)
        logger.info("Arm %s: %.1f mIoU on %s", arm, results[arm].miou, val.images.title)
    _, image_mious_N = runs[0]
    return results, ious_by_arm, image_mious_N


def _measure_miou_gain(results: dict[Arm, ArmResult]) -> Gain | None:
    if "real" not in results:
        return None
    return measure_gain(
        np.array(results["real+generated"].repeats), np.array(results[select_baseline_arm(results)].repeats)
    )


def _measure_convergence(trainer: ArmTrainer, arm: Arm, final_miou: float, val: DatasetStatistics) -> Convergence:
    confusions = (
        evaluate_segmenter(trainer.load_segmenter(arm, run_index, "halfway"), trainer, val)[0]
        for run_index in range(trainer.training_config.run_count)
    )
    halfway_miou = float(np.nanmean(list(map(compute_present_class_ious, confusions))))
    improvement = final_miou - halfway_miou
    return Convergence(
        halfway_miou=halfway_miou, improvement=improvement, converged=improvement <= CONVERGENCE_TOLERANCE
    )


def _build_examples(trainer: ArmTrainer, val: DatasetStatistics, indices: list[int]) -> list[ReportExample]:
    conversion = val.images.labels.make_conversion_table(trainer.labels)
    examples = [
        ReportExample(image_HW3, conversion.take(mask_HW), {})
        for image_HW3, mask_HW in map(val.images.read_sample, indices)
    ]
    for arm in trainer.arms:
        segmenter = trainer.load_segmenter(arm, 0)
        for example in examples:
            (example.predictions[arm],) = segmenter.predict_masks(
                [example.image_HW3], trainer.training_config.width, trainer.device_config
            )
    return examples


def _summarize_batch(manifest: Manifest) -> ScoredBatch:
    return ScoredBatch(id=manifest.id, count=manifest.count, style=manifest.style.name, licence=manifest.licence)


def _summarize_dataset(dataset: DatasetStatistics) -> ImageSetSummary:
    return ImageSetSummary(title=dataset.images.title, count=len(dataset.images), digest=dataset.digest)
