"""Training and evaluating one run of a segmenter with a single remedy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from downstream.arms import ArmTrainer
from downstream.gain import Gain, measure_gain
from downstream.report import Arm, ArmResult
from downstream.scoring import evaluate_segmenter, summarize_runs
from scenemill.datasets import DatasetStatistics
from workers.jobs.tasks import TaskResult


class TrialRunner:
    """`trainer` has the real data. A remedy's batch is added to it, as in a score's `real+generated` arm."""

    def __init__(self, trainer: ArmTrainer, val: DatasetStatistics) -> None:
        self.trainer = trainer
        self._val = val
        self._trainers_by_remedy: dict[str, ArmTrainer] = {}

    def run_baseline_trial(self, arm: Arm, run_index: int) -> TaskResult:
        return self._run_trial(self.trainer, arm, run_index)

    def run_remedy_trial(
        self, remedy: str, run_index: int, scan_samples: Callable[[], DatasetStatistics]
    ) -> TaskResult:
        if remedy not in self._trainers_by_remedy:
            self._trainers_by_remedy[remedy] = replace(self.trainer, generated=[scan_samples()])
        return self._run_trial(self._trainers_by_remedy[remedy], "real+generated", run_index)

    def _run_trial(self, trainer: ArmTrainer, arm: Arm, run_index: int) -> TaskResult:
        confusion_CC, _ = evaluate_segmenter(trainer.get_segmenter(arm, run_index), trainer, self._val)
        return {"confusion": confusion_CC.tolist()}


def summarize_trials(results: list[TaskResult], class_names: list[str]) -> ArmResult:
    return summarize_runs(np.array([result["confusion"] for result in results]), class_names)


def compare_results(treatment: ArmResult, baseline: ArmResult) -> Gain:
    return measure_gain(np.array(treatment.repeats), np.array(baseline.repeats))
