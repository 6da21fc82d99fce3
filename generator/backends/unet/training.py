"""Conditional GAN training on labelled images: a hinge loss on frozen features, plus feature and pixel distances.

Shapes: B minibatch, C classes of the generator's input, H and W pixels, N frames.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from generator.backends.unet.conditioning import build_network_input
from generator.backends.unet.discriminator import (
    FeatureDiscriminator,
    FrozenFeatureExtractor,
    average_over_classes,
    pool_class_weights,
)
from generator.backends.unet.ema_training import EmaTrainer, PreviewCallback
from generator.backends.unet.network import GeneratorUNet
from generator.backends.unet.repetition import compute_texture_correlation
from generator.backends.unet.training_frames import CropSelection, TrainingFrames, crop_frames
from scenemill.config.training import GeneratorTrainingConfig
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.training.cuda_graph import CapturedStep, NamedTensors
from scenemill.training.device import DeviceConfig, MicroBatcher
from scenemill.training.loop import backward_and_step

_MAX_SHIFT = 16
_CALIBRATION_CROP_COUNT = 8
_MAX_GRADIENT_NORM = 10.0
_REPETITION_RAMP_FRACTION = 0.3


@dataclass(frozen=True)
class PairedTrainingData:
    real: TrainingFrames
    weights_N: np.ndarray
    """The sampling weights of the real frames."""
    simulated: TrainingFrames | None


@dataclass(frozen=True)
class PairedMinibatch:
    step: int
    real: CropSelection
    simulated: CropSelection | None
    shift_2: np.ndarray


class PairedTrainer(EmaTrainer[PairedMinibatch]):
    def __init__(
        self,
        network: GeneratorUNet,
        is_fine_tuning: bool,
        data: PairedTrainingData,
        config: GeneratorTrainingConfig,
        device_config: DeviceConfig,
        seed: int,
        on_preview: PreviewCallback,
    ) -> None:
        is_cuda = device_config.device.type == "cuda"
        super().__init__(device_config.move_module(network), on_preview, capturable=is_cuda)
        self._data = data
        self._config = config
        self._device_config = device_config
        self._first_generator_step = config.discriminator_only_steps if is_fine_tuning else 0
        self._micro_batcher = MicroBatcher()
        self._captured_steps: dict[tuple[int, bool], CapturedStep] = {}
        self.batch_size = config.batch_size
        """Lower than the config's after an out-of-memory error."""
        # Rare classes get higher loss weights; unlabelled and the ego vehicle get the lowest.
        # A class with only generated examples gets none: the discriminator would teach the generator to erase it.
        frequencies_C = data.real.class_frequencies_C
        class_weights_C = np.append((frequencies_C > 0) * np.maximum(frequencies_C, 0.005) ** -0.4, [1.0, 1.0])
        self._class_weights_C11 = device_config.to_tensor(class_weights_C.astype(np.float32))[:, None, None]

        torch.manual_seed(seed)
        window_size = Size(config.crop.width - _MAX_SHIFT, config.crop.height - _MAX_SHIFT)
        self._feature_extractor = device_config.move_module(FrozenFeatureExtractor(config, window_size))
        selection = data.real.sample_crops(_CALIBRATION_CROP_COUNT, data.weights_N, config, make_rng("critic", seed))
        _, images_B3HW = crop_frames(data.real.gather_frames(selection, window_size))
        discriminator = FeatureDiscriminator(len(class_weights_C), self._feature_extractor(images_B3HW), window_size)
        self._discriminator = device_config.move_module(discriminator)
        self._discriminator_optimizer = torch.optim.AdamW(
            self._discriminator.parameters(), betas=(0.0, 0.99), weight_decay=0.0, fused=True, capturable=is_cuda
        )
        self.components = {
            **self.components,
            "critic": self._discriminator,
            "critic_adam": self._discriminator_optimizer,
        }

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> PairedMinibatch:
        config = self._config
        real = self._data.real.sample_crops(config.batch_size, self._data.weights_N, config, rng)
        simulated = None
        if frames := self._data.simulated:
            simulated = frames.sample_crops(config.simulated_batch_size, np.ones(len(frames)), config, rng)
        # The limits are frequent, because the losses see a border of the network's output only at those shifts.
        shift_2 = rng.integers(-_MAX_SHIFT // 2, 3 * _MAX_SHIFT // 2, size=2, endpoint=True).clip(0, _MAX_SHIFT)
        return PairedMinibatch(step, real, simulated, shift_2)

    def train_step(self, minibatch: PairedMinibatch, progress: float) -> NamedTensors:
        config = self._config
        learning_rate = self._compute_learning_rate(config.learning_rate, minibatch.step, progress)
        # An untrained network is all pattern, so this loss would dominate the first steps.
        repetition_weight = config.repetition_loss_weight * min(1, progress / _REPETITION_RAMP_FRACTION)
        ema_rate = self._compute_ema_rate(config.ema_rate, minibatch.step)
        scalars = [learning_rate, ema_rate, repetition_weight, *minibatch.shift_2]
        trains_generator = minibatch.step >= self._first_generator_step

        def run_step(micro_batches: list[slice]) -> NamedTensors:
            # After an out-of-memory error, the first micro-batch is the whole minibatch.
            self.batch_size = micro_batches[0].stop
            inputs = {"scalars": self._device_config.to_tensor(np.array(scalars, np.float32))}
            sources = {
                "real": (self._data.real, minibatch.real),
                "simulated": (self._data.simulated, minibatch.simulated),
            }
            for source, (frames, selection) in sources.items():
                if frames and selection:
                    selection = selection.take_first(max(1, len(selection.integers_B3) // len(micro_batches)))
                    tensors = frames.gather_frames(selection, config.crop)
                    inputs |= {f"{source}/{name}": tensor for name, tensor in tensors.items()}
            key = len(micro_batches), trains_generator
            if key not in self._captured_steps:
                step = partial(self._update_networks, trains_generator)
                # Replacing the dictionary frees the memory of the previous graph.
                self._captured_steps = {key: CapturedStep(step, self._device_config.device)}
            return self._captured_steps[key](inputs)

        return self._micro_batcher.run_with_retry(config.batch_size, run_step)

    def _update_networks(self, trains_generator: bool, inputs: NamedTensors) -> NamedTensors:
        config = self._config
        learning_rate, ema_rate, repetition_weight, left, top = inputs["scalars"]
        inputs_BCHW, real_B3HW = self._prepare_crops(inputs)
        # Without a random shift, the backbones' strides leave a grid pattern in the gradient.
        rows_H, columns_W = (
            torch.arange(side - _MAX_SHIFT, device=start.device) + start.long()
            for side, start in ((config.crop.height, top), (config.crop.width, left))
        )
        one_hot_BCHW = inputs_BCHW[:, : len(self._class_weights_C11), rows_H[1::2, None], columns_W[1::2]]
        real_B3HW = real_B3HW.index_select(2, rows_H).index_select(3, columns_W)
        with self._device_config.autocast():
            with torch.set_grad_enabled(trains_generator):
                outputs_B3HW = self._network(inputs_BCHW).float()
            fake_B3HW = outputs_B3HW.index_select(2, rows_H).index_select(3, columns_W)
            real_features = self._feature_extractor(real_B3HW)
            fake_features = self._feature_extractor(fake_B3HW)
            real_logits = self._discriminator(real_features)
            fake_logits = self._discriminator(fake_features)
        weights = pool_class_weights(one_hot_BCHW * self._class_weights_C11, fake_logits)
        losses = {
            "discriminator": average_over_classes([(1 - real).relu() for real in real_logits], weights)
            + average_over_classes([(1 + fake).relu() for fake in fake_logits], weights),
            "adversarial": -average_over_classes(fake_logits, weights),
            "features": self._discriminator.compute_feature_distance(fake_features, real_features),
            "pixels": functional.l1_loss(fake_B3HW[: len(real_B3HW)], real_B3HW),
            "repetition": compute_texture_correlation(outputs_B3HW),
        }
        objectives = [(self._discriminator_optimizer, losses["discriminator"])]
        if trains_generator:
            generator_loss = (
                losses["adversarial"]
                + config.feature_loss_weight * losses["features"]
                + config.pixel_loss_weight * losses["pixels"]
                + repetition_weight * losses["repetition"]
            )
            objectives.insert(0, (self._generator_optimizer, generator_loss))
        backward_and_step(learning_rate, *objectives, max_gradient_norm=_MAX_GRADIENT_NORM)
        self._update_ema(ema_rate)
        return {name: loss.detach() for name, loss in losses.items()}

    def _prepare_crops(self, inputs: NamedTensors) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the network's input for the real and then the simulated crops, and the images of the real ones."""
        network_inputs = []
        images = []
        for prefix in ("real/", "simulated/"):
            if frames := {key.removeprefix(prefix): tensor for key, tensor in inputs.items() if key.startswith(prefix)}:
                conditioning, images_B3HW = crop_frames(frames)
                network_inputs.append(
                    build_network_input(conditioning, self._network.input_format, self._device_config.dtype)
                )
                images += [] if images_B3HW is None else [images_B3HW]
        return network_inputs[0] if len(network_inputs) == 1 else torch.cat(network_inputs), images[0]
