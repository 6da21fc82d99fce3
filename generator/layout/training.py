"""The layout model's training step: box, mask-adversarial, feature-matching and per-pixel losses.

Shapes: B graphs, N nodes, O objects with an outline target, K outline hypotheses, S mask side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from generator.layout.background_decoder import MASK_SIDE
from generator.layout.dataset import LayoutExample, LayoutScene, sample_layout_example
from generator.layout.encoder import GraphFeatureBatch
from generator.layout.heads import (
    DEPTH_BIN_EDGES,
    OUTLINE_SIDE,
    BoxPrediction,
    compute_box_features,
    compute_mask_losses,
    compute_outline_losses,
)
from generator.layout.network import LayoutNetwork
from generator.layout.targets import RegionMapBatch
from scenemill.core.relations import GRID
from scenemill.training.device import DeviceConfig, MicroBatcher
from scenemill.training.loop import Trainer, step_optimizer
from scenemill.training.schedules import compute_learning_rate_factor

LEARNING_RATE = 2e-3
_BATCH_SIZE = 12
_WARMUP_STEPS = 100
_LOSS_WEIGHTS = {
    "box": 20.0,
    "giou": 2.0,
    "size": 0.3,
    "center": 0.5,
    "distance": 0.5,
    "attributes": 0.1,
    "masks": 0.5,
    "pixels": 2.0,
    "outlines": 1.0,
    "selection": 0.05,
    "adversarial": 0.02,
    "features": 0.1,
}
_DISCRIMINATOR_DIM = 128


@dataclass(frozen=True)
class LayoutMinibatch:
    step: int
    examples: list[LayoutExample]


@dataclass(frozen=True)
class _ExampleTensors:
    inputs: GraphFeatureBatch
    targets: GraphFeatureBatch
    masks_NSS: Tensor
    outline_nodes_O: Tensor
    outlines_OSS: Tensor
    context_BHWC: Tensor
    target_fractions_BHWC: Tensor

    @classmethod
    def from_examples(cls, examples: Sequence[LayoutExample], classes_C: Tensor, device_config: DeviceConfig) -> Self:
        to_tensor, device = device_config.to_tensor, device_config.device
        maps = RegionMapBatch.from_maps([example.region_map for example in examples], device)
        is_included_N = np.concatenate([example.is_included_N for example in examples])
        has_outline_N = np.concatenate([example.has_outline_N for example in examples])
        return cls(
            GraphFeatureBatch.from_features([example.inputs for example in examples], device),
            GraphFeatureBatch.from_features([example.targets for example in examples], device),
            maps.crop_masks(to_tensor(np.flatnonzero(is_included_N)), MASK_SIDE),
            to_tensor(np.flatnonzero(has_outline_N[is_included_N])),
            maps.crop_masks(to_tensor(np.flatnonzero(has_outline_N)), OUTLINE_SIDE),
            *maps.split_background(
                to_tensor(np.concatenate([example.is_context_N for example in examples])),
                to_tensor(np.stack([example.holes_K4 for example in examples])),
                classes_C,
            ),
        )


class MaskDiscriminator(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        # Attribute names are checkpoint keys: `traits` projects box features, `see` projects masks, and `judge` is
        # the output head.
        self.classes = nn.Embedding(class_count, _DISCRIMINATOR_DIM)
        self.traits = nn.Linear(6, _DISCRIMINATOR_DIM)
        self.see = spectral_norm(nn.Linear(OUTLINE_SIDE**2, _DISCRIMINATOR_DIM))
        self.judge = nn.Sequential(
            spectral_norm(nn.Linear(_DISCRIMINATOR_DIM, _DISCRIMINATOR_DIM)),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Linear(_DISCRIMINATOR_DIM, 1)),
        )

    def forward(self, masks_2OSS: Tensor, classes_O: Tensor, box_features_O6: Tensor) -> tuple[Tensor, Tensor]:
        """Return (2, O) logits for the real and predicted masks, and their (2, O, D) hidden features."""
        hidden = self.see(masks_2OSS.flatten(2) * 2 - 1) + self.classes(classes_O) + self.traits(box_features_O6)
        features = functional.leaky_relu(hidden, 0.2)
        return self.judge(features)[..., 0], features


class LayoutTrainer(Trainer[LayoutMinibatch]):
    def __init__(
        self,
        network: LayoutNetwork,
        scenes: Sequence[LayoutScene],
        device_config: DeviceConfig,
        learning_rate: float = LEARNING_RATE,
    ) -> None:
        self._network = device_config.move_module(network).train()
        self._scenes = scenes
        self._device_config = device_config
        self._learning_rate = learning_rate
        self._micro_batcher = MicroBatcher()
        self._discriminator = MaskDiscriminator(network.encoder.classes.num_embeddings).to(device_config.device)
        self._optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
        self._discriminator_optimizer = torch.optim.AdamW(
            [{"params": self._discriminator.parameters(), "scale": 0.3}],
            betas=(0.0, 0.99),
            weight_decay=0.0,
            fused=True,
        )
        # The keys are stored in checkpoints.
        self.components = {
            "network": network,
            "critic": self._discriminator,
            "adam": self._optimizer,
            "critic_adam": self._discriminator_optimizer,
        }

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> LayoutMinibatch:
        examples = [
            sample_layout_example(self._scenes[int(index)], rng)
            for index in rng.integers(len(self._scenes), size=_BATCH_SIZE)
        ]
        return LayoutMinibatch(step, examples)

    def train_step(self, minibatch: LayoutMinibatch, progress: float) -> dict[str, Tensor]:
        examples = minibatch.examples
        losses = self._micro_batcher.run_with_retry(len(examples), partial(self._compute_gradients, examples))
        learning_rate = self._learning_rate * compute_learning_rate_factor(
            progress,
            warmup_progress=(minibatch.step + 1) / _WARMUP_STEPS,
            decay="linear",
            decay_fraction=0.7,
            final_factor=0.01,
        )
        for optimizer in (self._optimizer, self._discriminator_optimizer):
            step_optimizer(learning_rate, optimizer)
        return losses

    def _compute_gradients(self, examples: list[LayoutExample], slices: list[slice]) -> dict[str, Tensor]:
        """Return the losses of the last micro-batch."""
        self._network.zero_grad()
        self._discriminator.zero_grad()
        for indices in slices:
            classes_C = self._network.background_classes_C
            losses = self._compute_losses(
                _ExampleTensors.from_examples(examples[indices], classes_C, self._device_config)
            )
            total_loss = torch.stack([weight * losses[name] for name, weight in _LOSS_WEIGHTS.items()]).sum()
            fraction = len(examples[indices]) / len(examples)
            (fraction * losses["discriminator"]).backward(
                inputs=list(self._discriminator.parameters()), retain_graph=True
            )
            (fraction * total_loss).backward(inputs=list(self._network.parameters()))
        return losses

    def _compute_losses(self, minibatch: _ExampleTensors) -> dict[str, Tensor]:
        # bf16 cannot resolve adjacent pixel coordinates, so this step always runs in fp32.
        inputs, targets = minibatch.inputs, minibatch.targets
        nodes_ND = self._network.encoder(inputs)
        box_prediction = self._network.boxes(nodes_ND, inputs)
        background = self._network.predict_background(nodes_ND, inputs, box_prediction.boxes_N4, minibatch.context_BHWC)
        areas_N = (targets.boxes_N4[:, 2:] - targets.boxes_N4[:, :2]).prod(dim=1)
        pixel_losses_BHWC = -background.class_logits_BCHW.permute(0, 2, 3, 1).log_softmax(dim=3)
        losses = _compute_box_losses(box_prediction, inputs, targets, areas_N)
        mask_losses_N = compute_mask_losses(background.mask_logits_NSS, minibatch.masks_NSS)
        losses["masks"] = _compute_weighted_mean(mask_losses_N, areas_N.sqrt())
        losses["pixels"] = _compute_weighted_mean(pixel_losses_BHWC, minibatch.target_fractions_BHWC)
        return losses | self._compute_outline_losses(nodes_ND, minibatch)

    def _compute_outline_losses(self, nodes_ND: Tensor, minibatch: _ExampleTensors) -> dict[str, Tensor]:
        nodes_O = minibatch.outline_nodes_O
        classes_O = minibatch.targets.classes_N[nodes_O]
        boxes_O4 = minibatch.targets.boxes_N4[nodes_O]
        aspect_ratios_O = minibatch.targets.aspect_ratios_N[nodes_O]
        logits_OKSS, hypothesis_logits_OK = self._network.outlines(
            nodes_ND.index_select(0, nodes_O), classes_O, boxes_O4, aspect_ratios_O
        )
        losses, best_indices_O = compute_outline_losses(logits_OKSS, hypothesis_logits_OK, minibatch.outlines_OSS)
        predicted_OSS = logits_OKSS.take_along_dim(best_indices_O[:, None, None, None], 1)[:, 0].sigmoid()
        # Occluded pixels take the predicted value in both inputs, so the discriminator learns nothing from them.
        real_OSS = torch.where(minibatch.outlines_OSS.isnan(), predicted_OSS.detach(), minibatch.outlines_OSS)
        (real_logits, predicted_logits), (real_features, predicted_features) = self._discriminator(
            torch.stack([real_OSS, predicted_OSS]), classes_O, compute_box_features(boxes_O4, aspect_ratios_O)
        )
        losses |= {
            "adversarial": functional.softplus(-predicted_logits),
            "features": (predicted_features - real_features.detach()).abs().mean(dim=1),
            "discriminator": functional.softplus(-real_logits) + functional.softplus(predicted_logits),
        }
        return {name: _compute_weighted_mean(loss_O, torch.ones_like(loss_O)) for name, loss_O in losses.items()}


def _compute_box_losses(
    prediction: BoxPrediction, inputs: GraphFeatureBatch, targets: GraphFeatureBatch, areas_N: Tensor
) -> dict[str, Tensor]:
    target_boxes_N4 = targets.boxes_N4
    is_supervised_N = inputs.boxes_N4[:, 0].isnan() & ~inputs.cells_N2[:, 0].isnan()
    weights_N = is_supervised_N * (0.3 + areas_N.sqrt().clamp(max=0.4) * 5)
    size_errors_N2 = prediction.log_sizes_N2 - (target_boxes_N4[:, 2:] - target_boxes_N4[:, :2]).log()
    is_truncated_N2 = (target_boxes_N4[:, :2] < 1e-4) | (target_boxes_N4[:, 2:] > 1 - 1e-4)
    truncated_errors_N2 = (size_errors_N2 - 0.1).clamp(max=0) + (size_errors_N2 - 0.5).clamp(min=0)
    size_errors_N2 = torch.where(is_truncated_N2, truncated_errors_N2, size_errors_N2)
    center_errors_N2 = (prediction.centers_N2 - (target_boxes_N4[:, :2] + target_boxes_N4[:, 2:]) / 2) * GRID
    log_distances_N = targets.distances_N.nan_to_num(1).clamp(DEPTH_BIN_EDGES[0], DEPTH_BIN_EDGES[-1]).log()
    column_loss = _compute_attribute_loss(prediction.column_logits_NG, inputs.cells_N2[:, 0], targets.cells_N2[:, 0])
    depth_loss = _compute_attribute_loss(prediction.depth_logits_NZ, inputs.depths_N, targets.depths_N)
    return {
        "box": _compute_weighted_mean((prediction.boxes_N4 - target_boxes_N4).square().mean(dim=1), is_supervised_N),
        "giou": _compute_weighted_mean(compute_giou_losses(prediction.boxes_N4, target_boxes_N4), weights_N),
        "size": _compute_weighted_mean(size_errors_N2.abs().sum(dim=1), weights_N),
        "center": _compute_weighted_mean(center_errors_N2.abs().sum(dim=1), weights_N),
        "distance": _compute_weighted_mean(
            (prediction.log_distances_N - log_distances_N).abs(),
            inputs.distances_N.isnan() & ~inputs.depths_N.isnan() & ~targets.distances_N.isnan(),
        ),
        "attributes": column_loss + depth_loss,
    }


def compute_giou_losses(boxes_N4: Tensor, targets_N4: Tensor) -> Tensor:
    """Like torchvision's `generalized_box_iou_loss`, whose boolean indexing synchronises with the device."""

    def compute_areas(starts_N2: Tensor, stops_N2: Tensor) -> Tensor:
        widths_N, heights_N = (stops_N2 - starts_N2).clamp(min=0).T
        return widths_N * heights_N

    lower_N4, upper_N4 = torch.minimum(boxes_N4, targets_N4), torch.maximum(boxes_N4, targets_N4)
    intersections_N = compute_areas(upper_N4[:, :2], lower_N4[:, 2:])
    hulls_N = compute_areas(lower_N4[:, :2], upper_N4[:, 2:])
    unions_N = compute_areas(*boxes_N4.chunk(2, 1)) + compute_areas(*targets_N4.chunk(2, 1)) - intersections_N
    return 1 - intersections_N / (unions_N + 1e-7) + (hulls_N - unions_N) / (hulls_N + 1e-7)


def _compute_attribute_loss(logits_NV: Tensor, inputs_N: Tensor, targets_N: Tensor) -> Tensor:
    """Return the cross-entropy over the nodes whose attribute was masked out."""
    losses_N = functional.cross_entropy(logits_NV, targets_N.nan_to_num(0).long(), reduction="none")
    return _compute_weighted_mean(losses_N, inputs_N.isnan() & ~targets_N.isnan())


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
