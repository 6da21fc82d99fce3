"""Contrastive unpaired translation (CUT; `--method paper`): adversarial and multilayer PatchNCE losses, without labels.

As in CUT, the input is an image (the layout in its class colours), so that one encoder reads both input and output.

Shapes: B minibatch, C channels, H and W pixels, P patches, F features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from generator.backends.unet.conditioning import (
    COLOR_CHANNELS,
    NOISE_CHANNEL,
    Conditioning,
    InputFormat,
    build_conditioning,
    build_network_input,
    upload_conditionings,
)
from generator.backends.unet.ema_training import EmaTrainer, PreviewCallback
from generator.backends.unet.network import LEVELS, GeneratorUNet
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.size import Size
from scenemill.training.augmentation import CropParameters
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import backward_and_step
from scenemill.training.scaled_images import ScaledImages

_BATCH_SIZE = 4
_CROP_SIZE = Size(192, 192)
_SCALE_RANGE = (0.8, 1.25)
_EMA_RATE = 0.002
_LEARNING_RATE = 1e-3
_PATCH_COUNT = 256
_PROJECTION_SIZE = 256
_TEMPERATURE = 0.07


@dataclass(frozen=True)
class UnpairedMinibatch:
    step: int
    images_BHW3: np.ndarray
    conditionings: list[Conditioning]


def _make_patch_discriminator() -> nn.Module:
    """Return a PatchGAN with a receptive field of 70 pixels."""
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2)]
    for channels, stride in ((128, 2), (256, 2), (512, 1)):
        layers += [nn.Conv2d(channels // 2, channels, 4, stride, 1), nn.InstanceNorm2d(channels), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(512, 1, 4, 1, 1))


def _make_projection_head(in_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_channels, _PROJECTION_SIZE), nn.ReLU(), nn.Linear(_PROJECTION_SIZE, _PROJECTION_SIZE)
    )


def compute_patch_nce_loss(queries_BPF: torch.Tensor, keys_BPF: torch.Tensor) -> torch.Tensor:
    """For an output patch, the positive is the input patch at the same location; the other patches are negatives."""
    queries_BPF = functional.normalize(queries_BPF.float(), dim=2)
    keys_BPF = functional.normalize(keys_BPF.detach().float(), dim=2)
    return -(queries_BPF @ keys_BPF.mT / _TEMPERATURE).log_softmax(2).diagonal(dim1=1, dim2=2).mean()


class CutTrainer(EmaTrainer[UnpairedMinibatch]):
    def __init__(
        self,
        images: ScaledImages,
        layouts: Sequence[Layout],
        labels: LabelSet,
        device_config: DeviceConfig,
        seed: int,
        on_preview: PreviewCallback,
    ) -> None:
        self._images = images
        self._layouts = layouts
        self._labels = labels
        self._device_config = device_config
        torch.manual_seed(seed)
        network = GeneratorUNet(InputFormat(len(labels), has_structure=False))
        # The weights of all but the colour channels start at zero, and stay zero because their inputs are masked.
        input_weights_FCHW = network.down[0].get_parameter("weight").data
        channel_mask_C = torch.zeros(input_weights_FCHW.shape[1])
        channel_mask_C[COLOR_CHANNELS] = 1
        input_weights_FCHW *= channel_mask_C[:, None, None] * (len(channel_mask_C) / 3) ** 0.5
        self._channel_mask_C11 = channel_mask_C[:, None, None].to(device_config.device, device_config.dtype)
        super().__init__(device_config.move_module(network), on_preview)
        self._discriminator = device_config.move_module(_make_patch_discriminator())
        self._projections = device_config.move_module(
            nn.ModuleList(_make_projection_head(level.channel_count) for level in LEVELS["small"])
        )
        self._generator_optimizer.add_param_group({"params": list(self._projections.parameters())})
        self._discriminator_optimizer = torch.optim.AdamW(
            [{"params": self._discriminator.parameters(), "scale": 0.2}],
            betas=(0.5, 0.99),
            weight_decay=0.0,
            fused=True,
        )
        self.components = {
            **self.components,
            "critic": self._discriminator,
            "projections": self._projections,
            "critic_adam": self._discriminator_optimizer,
        }

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> UnpairedMinibatch:
        images = []
        conditionings = []
        for _ in range(_BATCH_SIZE):
            image_HW3, _ = self._images[int(rng.integers(len(self._images)))]
            image_crop = CropParameters.sample_random(Size.from_array(image_HW3), _CROP_SIZE, _SCALE_RANGE, rng)
            images.append(image_crop.crop_image(image_HW3))

            full_layout = self._layouts[int(rng.integers(len(self._layouts)))]
            layout_size = full_layout.size.scale_to_width(image_HW3.shape[1])
            layout_crop = CropParameters.sample_random(layout_size, _CROP_SIZE, _SCALE_RANGE, rng)
            layout = Layout(layout_crop.crop_mask(full_layout.regions_HW, fill=0), full_layout.classes_R)
            colors_R3 = self._labels.palette[layout.classes_R]
            conditionings.append(build_conditioning(layout, colors_R3, self._labels, rng, _CROP_SIZE))
        return UnpairedMinibatch(step, np.stack(images), conditionings)

    def train_step(self, minibatch: UnpairedMinibatch, progress: float) -> dict[str, torch.Tensor]:
        device_config = self._device_config
        tensors = upload_conditionings(minibatch.conditionings, device_config)
        inputs_BCHW = build_network_input(tensors, self._network.input_format, device_config.dtype)
        masked_inputs_BCHW = inputs_BCHW * self._channel_mask_C11
        with device_config.autocast():
            keys = self._network.encode_input(masked_inputs_BCHW)
            fake_B3HW = self._network.decode_features(
                keys, inputs_BCHW[:, NOISE_CHANNEL], inputs_BCHW[:, COLOR_CHANNELS]
            )
            fake_inputs_BCHW = torch.zeros_like(masked_inputs_BCHW)
            fake_inputs_BCHW[:, COLOR_CHANNELS] = fake_B3HW
            queries = self._network.encode_input(fake_inputs_BCHW)
            nce_losses = []
            for query, key, projection in zip(queries, keys, self._projections, strict=True):
                indices_P = torch.randperm(key[0, 0].numel())[:_PATCH_COUNT].to(device_config.device)
                queries_BPF = projection(query.flatten(2).mT[:, indices_P])
                keys_BPF = projection(key.flatten(2).mT[:, indices_P])
                nce_losses.append(compute_patch_nce_loss(queries_BPF, keys_BPF))
            real_logits = self._discriminator(device_config.to_image_tensor(minibatch.images_BHW3)).float()
            fake_logits = self._discriminator(fake_B3HW).float()
        losses = {
            "discriminator": (functional.softplus(-real_logits) + functional.softplus(fake_logits)).mean(),
            "adversarial": functional.softplus(-fake_logits).mean(),
            "patch_nce": torch.stack(nce_losses).mean(),
        }
        backward_and_step(
            self._compute_learning_rate(_LEARNING_RATE, minibatch.step, progress),
            (self._generator_optimizer, losses["adversarial"] + losses["patch_nce"]),
            (self._discriminator_optimizer, losses["discriminator"]),
        )
        self._update_ema(self._compute_ema_rate(_EMA_RATE, minibatch.step))
        return losses
