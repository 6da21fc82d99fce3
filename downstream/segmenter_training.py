"""Training one segmenter on any of real, pseudo-labelled and generated images."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from downstream.crops import Crop, CropSampler, TrainingSet, augment_windows, render_crops, upload_windows
from scenemill.config.segmenter_training import CAPTURABLE_MODELS, SegmenterTrainingConfig
from scenemill.core.labels import IGNORE
from scenemill.core.seeds import make_rng
from scenemill.errors import JobError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import logger
from scenemill.training.cuda_graph import CapturedStep, NamedTensors
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import Trainer, step_optimizer
from scenemill.training.schedules import WARMUP_FRACTION, compute_learning_rate_factor

AVERAGED_FRACTION = 0.25
_STEPS_PER_CALIBRATION_MINIBATCH = 15
_CALIBRATION_MINIBATCH_RANGE = 2, 100


class TrainingData(NamedTuple):
    real: TrainingSet | None = None
    pseudo: TrainingSet | None = None
    generated: TrainingSet | None = None


class CropMinibatch(NamedTuple):
    step: int
    crops: list[Crop]


class SegmenterTrainingTask(Trainer[CropMinibatch]):
    """With one seed, a minibatch row has the same real crop in every task that does not fill it with other data."""

    def __init__(
        self,
        segmenter: torch.nn.Module,
        data: TrainingData,
        config: SegmenterTrainingConfig,
        step_count: int,
        device_config: DeviceConfig,
    ) -> None:
        self._segmenter = device_config.move_module(segmenter).train()
        self._real, self._pseudo, self._generated = (
            training_set and CropSampler(training_set, config, device_config) for training_set in data
        )
        self._config = config
        self._step_count = step_count
        self._device_config = device_config
        self._optimizer = torch.optim.AdamW(segmenter.parameters(), weight_decay=config.weight_decay, fused=True)
        self._offloads_activations = False
        self._run_step: Callable[[NamedTensors], NamedTensors] = self._compute_gradients
        if config.model in CAPTURABLE_MODELS:
            self._run_step = CapturedStep(self._compute_gradients, device_config.device)
        self.components = {"segmenter": segmenter, "adam": self._optimizer}
        # The weights depend only on the real images, so that paired arms minimise the same loss.
        reference_set = data.real or data.generated
        assert reference_set
        weights_by_value = np.ones(IGNORE + 1, np.float32)
        weights_by_value[IGNORE] = 0
        if (weights_C := reference_set.compute_class_weights(config.class_weight_exponent or 0)) is not None:
            weights_by_value[: len(weights_C)] = weights_C
        self._weights_by_mask_value = device_config.to_tensor(weights_by_value)

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> CropMinibatch:
        config = self._config
        is_mixing = step < (1 - config.real_finetune_fraction) * self._step_count
        generated_count = is_mixing * config.generated_fraction * config.batch_size - rng.random()
        crops = []
        for row, row_rng in enumerate(rng.spawn(config.batch_size)):
            is_pseudo = row_rng.random() < (config.pseudo_fraction or 0)
            real_sampler = self._pseudo if is_pseudo and self._pseudo else self._real
            sampler = self._generated if self._generated and (row < generated_count or not self._real) else real_sampler
            assert sampler
            crops.append(sampler.sample_crop(row_rng))
        return CropMinibatch(step, crops)

    def train_step(self, minibatch: CropMinibatch, progress: float) -> dict[str, torch.Tensor]:
        losses = self._compute_gradients_with_retry(minibatch.crops)
        warmup_progress = (progress + 1 / self._step_count) / WARMUP_FRACTION
        factor = compute_learning_rate_factor(progress, warmup_progress=warmup_progress)
        step_optimizer(self._config.learning_rate * factor, self._optimizer)
        return losses

    def _compute_gradients_with_retry(self, crops: list[Crop]) -> NamedTensors:
        """Micro-batches would change the batch normalisation statistics; offloading activations changes nothing."""
        while True:
            try:
                with torch.autograd.graph.save_on_cpu() if self._offloads_activations else nullcontext():
                    return self._run_step(upload_windows(crops, self._config, self._device_config))
            except (torch.OutOfMemoryError, MemoryError):
                if self._offloads_activations:
                    raise JobError(
                        f"out of memory with {len(crops)} crops of {self._config.crop}; "
                        "lower `minibatch` or `crop`, or use a larger device"
                    ) from None
            logger.warning("Out of memory; storing activations in host memory, which is slower")
            self._offloads_activations = True
            self._run_step = self._compute_gradients
            torch.cuda.empty_cache()
            torch.manual_seed(torch.initial_seed())  # Repeats the step's dropout masks.

    def _compute_gradients(self, inputs: NamedTensors) -> NamedTensors:
        self._optimizer.zero_grad()
        images_B3HW, masks_BHW = augment_windows(inputs, self._config.crop)
        with self._device_config.autocast():
            logits_BCHW = self._segmenter(images_B3HW).float()
        losses_BHW = functional.cross_entropy(logits_BCHW, masks_BHW, ignore_index=IGNORE, reduction="none")
        weights_BHW = self._weights_by_mask_value.take(masks_BHW)
        # The clamp avoids NaN for a minibatch without labelled pixels.
        loss = (losses_BHW * weights_BHW).sum() / weights_BHW.sum().clamp(min=1)
        loss.backward()
        return {"loss": loss.detach()}


class AveragingSegmenterTask(SegmenterTrainingTask):
    """Averages the weights over the last AVERAGED_FRACTION of training, and likewise of its first half."""

    def __init__(
        self,
        segmenter: torch.nn.Module,
        data: TrainingData,
        config: SegmenterTrainingConfig,
        step_count: int,
        device_config: DeviceConfig,
    ) -> None:
        super().__init__(segmenter, data, config, step_count, device_config)
        self.halfway, self.final = (copy.deepcopy(self._segmenter).requires_grad_(False) for _ in range(2))
        self.components = {**self.components, "halfway": self.halfway, "final": self.final}

    def train_step(self, minibatch: CropMinibatch, progress: float) -> dict[str, torch.Tensor]:
        losses = super().train_step(minibatch, progress)
        for average, end_step in ((self.halfway, self._step_count // 2), (self.final, self._step_count)):
            first_step = int(end_step * (1 - AVERAGED_FRACTION))
            if first_step <= minibatch.step < end_step:
                weight = 1 / (minibatch.step - first_step + 1)
                with torch.no_grad():
                    torch._foreach_lerp_(list(average.parameters()), list(self._segmenter.parameters()), weight)
        return losses

    def calibrate_batch_norm(self, seed: int) -> None:
        """Averaged weights have no running statistics, so compute those on crops like the last step's."""
        count = np.clip(self._step_count // _STEPS_PER_CALIBRATION_MINIBATCH, *_CALIBRATION_MINIBATCH_RANGE)

        def sample_crops(index: int) -> list[Crop]:
            return self.sample_minibatch(self._step_count - 1, make_rng("calibration", seed, index)).crops

        def render_images(crops: list[Crop]) -> torch.Tensor:
            with torch.autocast(self._device_config.device.type, enabled=False):
                return render_crops(crops, self._config, self._device_config)[0]

        for average in (self.halfway, self.final):
            torch.manual_seed(seed)
            minibatches = map_with_prefetch(sample_crops, range(count), prefetch_count=3)
            with self._device_config.autocast():
                torch.optim.swa_utils.update_bn(map(render_images, minibatches), average)
