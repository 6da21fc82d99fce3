"""FID and KID: distances between generated and real images in the feature space of an Inception network.

Shapes: N and M images, F features.
"""

from collections.abc import Iterable, Sequence
from itertools import batched

import cv2
import numpy as np
import timm.data
import torch

from downstream.report import FeatureDistances, ImageMetrics
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.datasets import LabelledImages
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import track_progress
from scenemill.training.backbones import INCEPTION, load_pretrained
from scenemill.training.blocks import ImageNetNormalization
from scenemill.training.device import DeviceConfig

_INPUT_SIZE = Size(299, 299)
_MIN_IMAGE_COUNT = 4
_BATCH_SIZE = 8

_ImageReference = tuple[LabelledImages, int]


def compute_image_metrics(
    generated: Sequence[LabelledImages],
    val: LabelledImages,
    train: LabelledImages | None,
    max_count: int,
    device_config: DeviceConfig,
) -> ImageMetrics | None:
    """FID decreases with sample size, so the real-versus-real baseline uses the same number of images.

    The baseline images come from `train`, or from one half of `val` if `train` is missing or too small.
    """
    rng = make_rng("realism")
    generated_images = _list_images(generated)
    val_images = _list_images([val])
    half_count = len(val) // 2
    if train and len(train) >= min(max_count, half_count):
        baseline_images = _list_images([train])
        baseline_title = train.title
    else:
        val_images, baseline_images = val_images[:half_count], val_images[half_count:]
        baseline_title = f"the other half of {val.title}"
    count = min(max_count, len(generated_images), len(val_images), len(baseline_images))
    if count < _MIN_IMAGE_COUNT:
        return None
    network = load_inception(device_config)
    generated_size = Size.from_array(generated[0].read_sample(0)[0])

    def read_input(reference: _ImageReference) -> np.ndarray:
        dataset, index = reference
        image_HW3, _ = dataset.read_sample(index)
        # Real images are cropped to the aspect ratio of the generated ones, so that resizing distorts both equally.
        return image_HW3[Size.from_array(image_HW3).get_center_crop(generated_size)]

    def extract_features(references: list[_ImageReference]) -> np.ndarray:
        subset = [references[index] for index in rng.permutation(len(references))[:count]]
        images = map_with_prefetch(read_input, subset, prefetch_count=_BATCH_SIZE)
        tracked_images = track_progress(images, "Computing FID and KID", count, transient=True)
        return extract_inception_features(network, tracked_images, device_config)

    val_NF = extract_features(val_images)
    return ImageMetrics(
        # The suffix distinguishes these distances from those of release 0.4.0, which normalised inputs differently.
        weights=f"timm/{INCEPTION} (native normalisation)",
        count=count,
        generated=compute_distances(extract_features(generated_images), val_NF),
        real_baseline=compute_distances(extract_features(baseline_images), val_NF),
        real_baseline_images=baseline_title,
    )


def load_inception(device_config: DeviceConfig) -> torch.nn.Module:
    """Return a network that maps 299x299 images in [-1, 1] to features."""
    inception = load_pretrained(INCEPTION, num_classes=0)
    data_config = timm.data.resolve_model_data_config(inception)
    network = torch.nn.Sequential(ImageNetNormalization(data_config["mean"], data_config["std"]), inception)
    return device_config.move_module(network).eval()


@torch.inference_mode()
def extract_inception_features(
    network: torch.nn.Module, images: Iterable[np.ndarray], device_config: DeviceConfig
) -> np.ndarray:
    """Return the (N, F) features of uint8 images of any size."""
    inputs = (cv2.resize(image_HW3, _INPUT_SIZE, interpolation=cv2.INTER_AREA) for image_HW3 in images)
    minibatches = (device_config.to_image_tensor(np.stack(group)) for group in batched(inputs, _BATCH_SIZE))
    return np.vstack([network(images_B3HW).cpu().numpy() for images_B3HW in minibatches])


def compute_image_kid(first: Iterable[np.ndarray], second: Iterable[np.ndarray], device_config: DeviceConfig) -> float:
    network = load_inception(device_config)
    features = (extract_inception_features(network, images, device_config) for images in (first, second))
    return compute_distances(*features).kid


def compute_distances(first_NF: np.ndarray, second_MF: np.ndarray) -> FeatureDistances:
    first_NF, second_MF = first_NF.astype(np.float64), second_MF.astype(np.float64)
    return FeatureDistances(fid=_compute_fid(first_NF, second_MF), kid=_compute_kid(first_NF, second_MF))


def _list_images(datasets: Sequence[LabelledImages]) -> list[_ImageReference]:
    return [(dataset, index) for dataset in datasets for index in range(len(dataset))]


def _compute_fid(first_NF: np.ndarray, second_MF: np.ndarray) -> float:
    centered_NF, centered_MF = (
        (features - features.mean(axis=0)) / (len(features) - 1) ** 0.5 for features in (first_NF, second_MF)
    )
    mean_term = ((first_NF.mean(axis=0) - second_MF.mean(axis=0)) ** 2).sum()
    # This nuclear norm equals the trace of the square root of the covariance product, without an (F, F) square root.
    cross_term = np.linalg.norm(centered_NF @ centered_MF.T, "nuc")
    return float(mean_term + (centered_NF**2).sum() + (centered_MF**2).sum() - 2 * cross_term)


def _compute_kid(first_NF: np.ndarray, second_MF: np.ndarray) -> float:
    """The unbiased squared maximum mean discrepancy under the cubic kernel of Binkowski et al. (2018)."""

    def compute_mean_kernel(left: np.ndarray, right: np.ndarray) -> float:
        kernel = (left @ right.T / left.shape[1] + 1) ** 3
        return kernel[~np.eye(len(left), dtype=bool)].mean() if left is right else kernel.mean()

    within_term = compute_mean_kernel(first_NF, first_NF) + compute_mean_kernel(second_MF, second_MF)
    return float(within_term - 2 * compute_mean_kernel(first_NF, second_MF))
