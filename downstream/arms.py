"""The arms of a score: one segmenter per choice of training data. Trained weights are cached and reused.

Arms are paired: the runs with one index share their initial weights and their real crops.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import filelock
import numpy as np
import safetensors.torch
import torch

from downstream.crops import TrainingSet
from downstream.report import Arm, list_arms
from downstream.segmenter_training import AveragingSegmenterTask, TrainingData
from downstream.segmenters import Segmenter
from downstream.weights import InitialWeights
from scenemill.config.segmenter_training import SegmenterTrainingConfig
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.core.seeds import make_rng
from scenemill.datasets import DatasetStatistics
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.runtime.progress import logger
from scenemill.training.checkpoint import save_tensors
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import TrainingBudget, run_training
from scenemill.training.scaled_images import ScaledImages

TRAINING_VERSION = 2
"""Increment this with any change to how an arm is trained. It is part of cache keys and protocol ids."""
_MIXING_FIELDS = {"generated_fraction", "real_finetune_fraction"}

type Snapshot = Literal["halfway", "final"]


@dataclass
class PseudoLabelledSet:
    unlabelled: DatasetStatistics
    label_images: Callable[[], DatasetStatistics]

    @cached_property
    def labelled(self) -> DatasetStatistics:
        """Lazy, so that a task whose arm has no pseudo-labels does not run the teacher."""
        return self.label_images()


@dataclass
class ArmTrainer:
    generated: list[DatasetStatistics]
    real: DatasetStatistics | None
    labels: LabelSet
    training_config: SegmenterTrainingConfig
    seed: int
    device_config: DeviceConfig
    checkpoint_path: CheckpointPath
    persistent_checkpoint_path: CheckpointPath
    """Caches the arms trained only on real images, which the score of any batch can reuse."""
    baseline_batches: list[DatasetStatistics]
    """Batches that every arm with real images is trained on."""
    compute_name: str
    """Part of the cache key. A queued score uses one value for all arms, whichever workers train them."""
    initial_weights: InitialWeights | None = None
    pseudo: PseudoLabelledSet | None = None
    _training_sets: dict[tuple[str, ...], TrainingSet] = field(default_factory=dict, init=False)
    _ready_runs: set[tuple[Arm, int]] = field(default_factory=set, init=False)
    """The (arm, run index) pairs that this instance has trained or found in the cache."""

    @property
    def arms(self) -> list[Arm]:
        return list_arms(bool(self.real), bool(self.pseudo))

    @property
    def step_count(self) -> int:
        """Equal for every arm."""
        generated_count = sum(len(batch.images) for batch in (*self.generated, *self.baseline_batches))
        real_count = len(self.real.images) if self.real else 0
        real_count += len(self.pseudo.unlabelled.images) if self.pseudo else 0
        return self.training_config.compute_step_count(max(generated_count, real_count))

    @property
    def initial_weights_digests(self) -> list[str]:
        """Empty without initial weights, so that it then has no effect on the digests that include it."""
        return [self.initial_weights.digest] if self.initial_weights else []

    def save_weights(self, path: Path) -> None:
        """Save the first run of the arm with the most training data."""
        metadata = {
            "model": self.training_config.model,
            "width": str(self.training_config.width),
            "classes": json.dumps(self.labels.names),
        }
        save_tensors(path, self.load_segmenter(self.arms[-1], 0).state_dict(), metadata)

    def get_segmenter(self, arm: Arm, run_index: int) -> Segmenter:
        """Return the final segmenter, training it first unless it is cached."""
        self.train_arm(arm, run_index)
        return self.load_segmenter(arm, run_index)

    def train_arm(self, arm: Arm, run_index: int) -> None:
        if (arm, run_index) in self._ready_runs:
            return
        title = f"Arm {arm}, run {run_index + 1} of {self.training_config.run_count}"
        cache_directory = self._get_cache_directory(arm, run_index)
        with filelock.FileLock(cache_directory.path / "lock"):
            if _get_weights_file(cache_directory, "final").download_if_exists():
                logger.info("%s: already trained", title)
            else:
                self._train_segmenter(arm, run_index, cache_directory, title)
        self._ready_runs.add((arm, run_index))

    def load_segmenter(self, arm: Arm, run_index: int, snapshot: Snapshot = "final") -> Segmenter:
        segmenter = Segmenter(self.training_config.model, len(self.labels), pretrained=False)
        weights_file = _get_weights_file(self._get_cache_directory(arm, run_index), snapshot)
        weights_file.download_if_exists()
        segmenter.load_state_dict(safetensors.torch.load_file(weights_file.path))
        return self.device_config.move_module(segmenter).eval()

    def _train_segmenter(self, arm: Arm, run_index: int, cache_directory: CheckpointPath, title: str) -> None:
        seed = int(make_rng("arm", self.seed, run_index).integers(1 << 32))
        data = TrainingData(*map(self._load_training_set, self._list_datasets(arm)))
        torch.manual_seed(seed)
        if self.initial_weights:
            segmenter = self.initial_weights.build_segmenter(self.training_config.model, len(self.labels))
        else:
            segmenter = Segmenter(self.training_config.model, len(self.labels), pretrained=True)
        task = AveragingSegmenterTask(segmenter, data, self.training_config, self.step_count, self.device_config)
        checkpoint = cache_directory / "checkpoint.safetensors"
        run_training(task, TrainingBudget(self.step_count), seed, checkpoint, title)
        task.calibrate_batch_norm(seed)
        # The final weights are last, because they mark the run as complete.
        averages: dict[Snapshot, torch.nn.Module] = {"halfway": task.halfway, "final": task.final}
        for snapshot, average in averages.items():
            weights_file = _get_weights_file(cache_directory, snapshot)
            save_tensors(weights_file.path, average.state_dict())
            weights_file.upload()
        checkpoint.remove()

    def _list_datasets(self, arm: Arm) -> tuple[list[DatasetStatistics], ...]:
        """Return the real, the pseudo-labelled and the generated datasets of `arm`."""
        if arm == "generated":
            return [], [], self.generated
        assert self.real
        pseudo = [self.pseudo.labelled] if self.pseudo and arm != "real" else []
        return [self.real], pseudo, [*self.baseline_batches, *(self.generated if arm == "real+generated" else ())]

    def _get_cache_directory(self, arm: Arm, run_index: int) -> CheckpointPath:
        """The cache key includes only what determines the weights."""
        real, pseudo, batches = self._list_datasets(arm)
        excluded_fields = {"run_count", "steps", "epochs"}
        if not (real and batches):
            excluded_fields |= _MIXING_FIELDS
        if not pseudo:
            excluded_fields.add("pseudo_fraction")
        cache_key = compute_digest(
            TRAINING_VERSION,
            self.training_config.model_dump(mode="json", exclude=excluded_fields),
            self.step_count,
            self.labels,
            self.compute_name,
            [[dataset.digest for dataset in datasets] for datasets in (real, pseudo, batches)],
            self.seed,
            run_index,
            *self.initial_weights_digests,
        )
        return (self.checkpoint_path if batches else self.persistent_checkpoint_path) / "arms" / cache_key

    def _load_training_set(self, datasets: list[DatasetStatistics]) -> TrainingSet | None:
        """Decode `datasets` once for all the arms and runs that train on them."""
        key = tuple(dataset.digest for dataset in datasets)
        if datasets and key not in self._training_sets:
            self._training_sets[key] = TrainingSet(
                ScaledImages([dataset.images for dataset in datasets], self.training_config.width, self.labels),
                np.concatenate([dataset.count_pixels(self.labels) for dataset in datasets]),
            )
        return self._training_sets.get(key)


def _get_weights_file(cache_directory: CheckpointPath, snapshot: Snapshot) -> CheckpointPath:
    return cache_directory / f"{snapshot}.safetensors"
