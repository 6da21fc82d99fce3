"""The teacher model, which pseudo-labels real images: a small head on frozen DINOv2 features.

It is trained on procedurally textured renders of simulated streets, and on labelled real images if there are any.
The synthetic images supply the classes that a small real dataset lacks, such as cyclists.

Shapes: N patches, F features, C classes, S cells of a patch, H and W pixels.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from scenemill.core.images import resize_image
from scenemill.core.size import Size
from scenemill.runtime.progress import track_progress
from scenemill.training.backbones import DINOV2, load_pretrained
from scenemill.training.blocks import ImageNetNormalization
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import backward_and_step
from scenemill.training.schedules import compute_learning_rate_factor

_INPUT_WIDTH = 560
_PATCH_SIZE = 14
_FEATURE_LAYERS = [8, 11]
_PATCH_DIVISIONS = 3
_HIDDEN_FEATURE_COUNT = 128
_STEP_COUNT = 800
_BATCH_SIZE = 512
_LEARNING_RATE = 5e-3
_DROPOUT = 0.3
_WEIGHT_DECAY_SYNTHETIC_ONLY = 1e-2
_WEIGHT_DECAY_WITH_LABELS = 1e-3
_RESIDUAL_WEIGHT_DECAY_FRACTION = 0.1
_CLASS_WEIGHT_EXPONENT = 0.25
_SYNTHETIC_WEIGHT = 12
"""The total sampling weight of the synthetic images. Each labelled real image has weight 1."""
_GUIDED_FILTER_RADIUS = 5 / 480
"""A fraction of the image width."""
_GUIDED_FILTER_EPSILON = 3e-3

LabelledSample = tuple[np.ndarray, np.ndarray]


class _PatchHead(nn.Module):
    """A linear classifier of each patch, plus a nonlinear residual for each of the patch's cells."""

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(feature_count, class_count)
        self.hidden = nn.Linear(feature_count, _HIDDEN_FEATURE_COUNT)
        self.cells = nn.Linear(_HIDDEN_FEATURE_COUNT, class_count * _PATCH_DIVISIONS**2)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.cells.weight)

    def forward(self, features_NF: torch.Tensor) -> torch.Tensor:
        """Return (N, C, S) logits."""
        residuals_NCS = self.cells(functional.gelu(self.hidden(features_NF))).unflatten(1, (-1, _PATCH_DIVISIONS**2))
        return self.linear(features_NF)[..., None] + residuals_NCS

    def compute_weight_penalty(self) -> torch.Tensor:
        residual_penalty = self.hidden.weight.square().sum() + self.cells.weight.square().sum()
        return self.linear.weight.square().sum() + _RESIDUAL_WEIGHT_DECAY_FRACTION * residual_penalty


class TeacherModel:
    def __init__(self, class_count: int, device_config: DeviceConfig) -> None:
        self._class_count = class_count
        self._device_config = device_config
        self._normalize = ImageNetNormalization().to(device_config.device)
        self._backbone: Any = load_pretrained(DINOV2, dynamic_img_size=True).to(device_config.device).eval()

    def fit_heads(
        self,
        synthetic_samples: Sequence[LabelledSample],
        labelled_sets: Sequence[Sequence[LabelledSample]],
        target_images: Sequence[np.ndarray],
        seed: int,
    ) -> None:
        """Fit one head to each of `labelled_sets`. `target_images` are some of those that will be pseudo-labelled."""
        target_NF = torch.cat(
            [
                self._extract_features(image_HW3).flatten(0, 1)
                for image_HW3 in track_progress(target_images, "Encoding real images", transient=True)
            ]
        )
        self._mean_F = target_NF.mean(0)
        self._standard_deviation = (target_NF - self._mean_F).std()
        features_NF, fractions_NCS = self._encode_patches(
            track_progress(synthetic_samples, "Encoding synthetic images", transient=True)
        )
        # Much of the domain gap between synthetic and real images is an offset common to all patches.
        features_NF += (self._mean_F - features_NF.mean(0, dtype=torch.float32)).half()
        self._heads = [self._fit_head(features_NF, fractions_NCS, samples, seed) for samples in labelled_sets]

    @torch.no_grad()
    def predict_masks(self, image_HW3: np.ndarray) -> list[np.ndarray]:
        """Return the (H, W) mask of each head."""
        features_HWF = self._standardize_features(self._extract_features(image_HW3))
        size = Size.from_array(image_HW3)
        masks = []
        for head in self._heads:
            probabilities_CSHW = (
                head(features_HWF.flatten(0, 1)).softmax(1).movedim(0, 2).unflatten(2, features_HWF.shape[:2])
            )
            cells_CHW = functional.pixel_shuffle(probabilities_CSHW, _PATCH_DIVISIONS)[:, 0].contiguous()
            probability_maps = (cv2.resize(cells_HW, size) for cells_HW in cells_CHW.numpy())
            masks.append(np.argmax(_apply_guided_filter(probability_maps, image_HW3), axis=0).astype(np.uint8))
        return masks

    def _fit_head(
        self,
        features_NF: torch.Tensor,
        fractions_NCS: torch.Tensor,
        labelled_samples: Sequence[LabelledSample],
        seed: int,
    ) -> _PatchHead:
        """`features_NF` and `fractions_NCS` are of the synthetic images."""
        sampling_weights_N = torch.full((len(features_NF),), _SYNTHETIC_WEIGHT / len(features_NF))
        if labelled_samples:
            flipped_samples = [(cv2.flip(image, 1), cv2.flip(mask, 1)) for image, mask in labelled_samples]
            real_NF, real_fractions_NCS = self._encode_patches(
                track_progress([*labelled_samples, *flipped_samples], "Encoding labelled images", transient=True)
            )
            real_weights_N = torch.full((len(real_NF),), len(labelled_samples) / len(real_NF))
            features_NF = torch.cat([features_NF, real_NF])
            fractions_NCS = torch.cat([fractions_NCS, real_fractions_NCS])
            sampling_weights_N = torch.cat([sampling_weights_N, real_weights_N])
        torch.manual_seed(seed)
        weight_decay = _WEIGHT_DECAY_WITH_LABELS if labelled_samples else _WEIGHT_DECAY_SYNTHETIC_ONLY
        return self._train_head(features_NF, fractions_NCS, sampling_weights_N, weight_decay)

    def _train_head(
        self,
        features_NF: torch.Tensor,
        fractions_NCS: torch.Tensor,
        sampling_weights_N: torch.Tensor,
        weight_decay: float,
    ) -> _PatchHead:
        head = _PatchHead(features_NF.shape[1], self._class_count)
        optimizer = torch.optim.Adam(head.parameters())
        frequencies_C = sampling_weights_N @ fractions_NCS.mean(2) / sampling_weights_N.sum()
        class_weights_C = (frequencies_C + 1e-4) ** -_CLASS_WEIGHT_EXPONENT
        class_weights_C /= class_weights_C @ frequencies_C
        patch_indices = torch.multinomial(sampling_weights_N, _STEP_COUNT * _BATCH_SIZE, replacement=True)
        for step, indices in enumerate(patch_indices.split(_BATCH_SIZE)):
            logits_NCS = head(functional.dropout(self._standardize_features(features_NF[indices]), _DROPOUT))
            loss = functional.cross_entropy(logits_NCS, fractions_NCS[indices], class_weights_C)
            loss = loss + weight_decay * head.compute_weight_penalty()
            factor = compute_learning_rate_factor(step / _STEP_COUNT, warmup_progress=1, decay="linear")
            backward_and_step(_LEARNING_RATE * factor, (optimizer, loss))
        return head

    def _encode_patches(self, samples: Iterable[LabelledSample]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the (N, F) fp16 features and the (N, C, S) class fractions of all patches."""
        features, fractions = [], []
        for image_HW3, mask_HW in samples:
            features_HWF = self._extract_features(image_HW3)
            row_count, column_count, _ = features_HWF.shape
            one_hot_CHW = torch.tensor(mask_HW) == torch.arange(self._class_count)[:, None, None]
            cell_shape = row_count * _PATCH_DIVISIONS, column_count * _PATCH_DIVISIONS
            fractions_CHW = functional.adaptive_avg_pool2d(one_hot_CHW.float(), cell_shape)
            fractions.append(
                functional.pixel_unshuffle(fractions_CHW[:, None], _PATCH_DIVISIONS).flatten(2).movedim(2, 0)
            )
            features.append(features_HWF.flatten(0, 1).half())
        return torch.cat(features), torch.cat(fractions)

    def _standardize_features(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self._mean_F) / self._standard_deviation

    @torch.no_grad()
    def _extract_features(self, image_HW3: np.ndarray) -> torch.Tensor:
        """Return (rows, columns, F) patch features on the CPU."""
        row_count = max(1, round(Size.from_array(image_HW3).scale_to_width(_INPUT_WIDTH).height / _PATCH_SIZE))
        resized_HW3 = resize_image(image_HW3, Size(_INPUT_WIDTH, row_count * _PATCH_SIZE))
        images_13HW = self._normalize(self._device_config.to_image_tensor(resized_HW3[None]))
        with self._device_config.autocast():
            layers = self._backbone.forward_intermediates(
                images_13HW, _FEATURE_LAYERS, norm=True, intermediates_only=True
            )
        return torch.cat(layers, 1)[0].permute(1, 2, 0).float().cpu()


def _apply_guided_filter(probability_maps: Iterable[np.ndarray], image_HW3: np.ndarray) -> list[np.ndarray]:
    """Align the blurred class boundaries between patches with the image's edges (the guided filter of He et al.)."""
    window_size = 2 * round(_GUIDED_FILTER_RADIUS * image_HW3.shape[1]) + 1

    def apply_box_filter(values_HW: np.ndarray) -> np.ndarray:
        return cv2.blur(values_HW, (window_size, window_size))

    # Log intensity gives an edge the same contrast at dusk as at noon.
    guide_HW = np.log(image_HW3.mean(axis=2, dtype=np.float32) / 255 + 0.03) / 2
    guide_mean_HW = apply_box_filter(guide_HW)
    guide_variance_HW = apply_box_filter(guide_HW**2) - guide_mean_HW**2 + _GUIDED_FILTER_EPSILON

    def filter_map(probabilities_HW: np.ndarray) -> np.ndarray:
        mean_HW = apply_box_filter(probabilities_HW)
        slope_HW = (apply_box_filter(guide_HW * probabilities_HW) - guide_mean_HW * mean_HW) / guide_variance_HW
        return apply_box_filter(slope_HW) * guide_HW + apply_box_filter(mean_HW - slope_HW * guide_mean_HW)

    return list(map(filter_map, probability_maps))
