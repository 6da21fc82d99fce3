"""The placement model's training step: objects removed from simulated scenes are predicted in sequence.

Shapes: B scenes, T insertion steps, A insertions of all scenes, H and W of MAP_SIZE, K outline hypotheses,
S outline side, R image rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from generator.insertion.dataset import INSERTIONS_PER_EXAMPLE, PlacementScene, sample_placement_example
from generator.insertion.network import LOCATION_GRID_SIZE, PlacementNetwork, SceneEncoding, SceneFeatureBatch
from generator.insertion.scene_encoding import INSERTABLE_CLASSES
from generator.layout.heads import compute_outline_losses
from generator.layout.model import LayoutModel
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import Trainer, backward_and_step
from scenemill.training.schedules import compute_learning_rate_factor

_BATCH_SIZE = 16
_LEARNING_RATE = 1.5e-3
_LOSS_WEIGHTS = {"perspective": 6.0, "location": 0.3, "size": 1.5, "outlines": 1.0, "selection": 0.05}
_HORIZON_OFFSETS = 0.15, 0.35
"""Rows below the horizon, in frame heights, at which the scale is also supervised."""


@dataclass(frozen=True)
class PlacementMinibatch:
    scenes: SceneFeatureBatch
    maps_BTHW: Tensor
    classes_BT: Tensor
    cameras_B2: Tensor
    """The normalized horizon row and the inverse camera height."""
    boxes_BT4: Tensor
    scales_BT: Tensor
    outlines_BTSS: Tensor


def make_placement_network(layout_model: LayoutModel) -> PlacementNetwork:
    """Return an untrained network whose box and mask heads are initialized from `layout_model`."""
    network = PlacementNetwork()
    weights = {name: array for name, array in layout_model.weights.items() if name.startswith(("boxes.", "outlines."))}
    class_indices = [layout_model.card.get_class_index(class_name) for class_name in INSERTABLE_CLASSES]
    weights["outlines.classes.weight"] = weights["outlines.classes.weight"][class_indices]
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, strict=False)
    return network


class PlacementTrainer(Trainer[PlacementMinibatch]):
    def __init__(
        self, network: PlacementNetwork, scenes: Sequence[PlacementScene], device_config: DeviceConfig
    ) -> None:
        self._network = device_config.move_module(network).train()
        self._device_config = device_config
        self._scenes = [scene for scene in scenes if len(scene.instances) >= INSERTIONS_PER_EXAMPLE]
        self._optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
        # The keys are stored in checkpoints.
        self.components = {"composer": network, "adam": self._optimizer}

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> PlacementMinibatch:
        examples = [
            sample_placement_example(self._scenes[index], rng)
            for index in rng.integers(len(self._scenes), size=_BATCH_SIZE)
        ]
        features = [example.features for example in examples]
        classes = [example.classes_T for example in examples]
        to_tensor = self._device_config.to_tensor
        return PlacementMinibatch(
            SceneFeatureBatch.from_features(features, classes, self._device_config.device),
            to_tensor(np.stack([example.maps_THW for example in examples])),
            to_tensor(np.stack(classes)),
            to_tensor(np.stack([example.camera_2 for example in examples])),
            to_tensor(np.stack([example.boxes_T4 for example in examples])),
            to_tensor(np.stack([example.scales_T for example in examples])),
            to_tensor(np.stack([example.outlines_TSS for example in examples])),
        )

    def train_step(self, minibatch: PlacementMinibatch, progress: float) -> dict[str, Tensor]:
        network = self._network
        aspect_ratios_A = minibatch.scenes.aspect_ratios_B.repeat_interleave(INSERTIONS_PER_EXAMPLE)
        boxes_A4 = minibatch.boxes_BT4.flatten(0, 1)
        tokens_AD, locations_ADhw = network.maps(minibatch.maps_BTHW.flatten(0, 1), aspect_ratios_A)
        encoding = network.encode_scenes(minibatch.scenes, tokens_AD[::INSERTIONS_PER_EXAMPLE])
        steps_AD = network.decode_steps(encoding, tokens_AD.unflatten(0, (-1, INSERTIONS_PER_EXAMPLE))).flatten(0, 1)

        ground_points_A2 = torch.stack([boxes_A4[:, ::2].mean(dim=1), boxes_A4[:, 3]], dim=1)
        grid_size_2 = ground_points_A2.new_tensor(LOCATION_GRID_SIZE)
        columns_A, rows_A = (ground_points_A2.clamp(max=0.999) * grid_size_2).long().T
        objects_AD, log_sizes_A2 = network.embed_objects(
            steps_AD, locations_ADhw, ground_points_A2, minibatch.scales_BT.flatten(), aspect_ratios_A
        )
        frame_sizes_A2 = torch.stack([aspect_ratios_A, torch.ones_like(aspect_ratios_A)], dim=1)
        sizes_A2 = (boxes_A4[:, 2:] - boxes_A4[:, :2]) * frame_sizes_A2
        logits_AKSS, hypothesis_logits_AK = network.outlines(
            objects_AD, minibatch.classes_BT.flatten(), boxes_A4, aspect_ratios_A
        )
        location_logits = network.predict_location_logits(steps_AD, locations_ADhw).flatten(1)
        losses = {
            "perspective": _compute_perspective_loss(encoding, minibatch),
            "location": functional.cross_entropy(location_logits, rows_A * LOCATION_GRID_SIZE.width + columns_A),
            "size": (log_sizes_A2 - sizes_A2.log()).abs(),
        }
        outlines_ASS = minibatch.outlines_BTSS.flatten(0, 1)
        outline_losses, _ = compute_outline_losses(logits_AKSS, hypothesis_logits_AK, outlines_ASS)
        losses = {name: loss.mean() for name, loss in (losses | outline_losses).items()}
        total_loss = torch.stack([weight * losses[name] for name, weight in _LOSS_WEIGHTS.items()]).sum()
        learning_rate = _LEARNING_RATE * compute_learning_rate_factor(progress)
        backward_and_step(learning_rate, (self._optimizer, total_loss), max_gradient_norm=2.0)
        return losses


def _compute_perspective_loss(encoding: SceneEncoding, minibatch: PlacementMinibatch) -> Tensor:
    """Return the relative scale error at the removed objects, which may be on a slope, and on the nearby road."""
    horizons_B1, slopes_B1 = minibatch.cameras_B2.chunk(2, 1)
    offsets = minibatch.cameras_B2.new_tensor(_HORIZON_OFFSETS)
    rows_BR = torch.column_stack([minibatch.boxes_BT4[..., 3], horizons_B1 + offsets])
    target_scales_BR = torch.column_stack([minibatch.scales_BT, slopes_B1 * offsets])
    ratios_BR = encoding.slopes_B[:, None] * (rows_BR - encoding.horizons_B[:, None]) / target_scales_BR
    return functional.smooth_l1_loss(ratios_BR, torch.ones_like(ratios_BR), beta=0.1)
