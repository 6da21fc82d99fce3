"""From real images to a style's generator weights, colour statistics, appearance bank, camera and exemplars.

Shapes: N images, C classes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from generator.backends.exemplars.index import Exemplars
from generator.backends.unet.conditioning import InputFormat
from generator.backends.unet.cut_training import CutTrainer
from generator.backends.unet.ema_training import EmaTrainer
from generator.backends.unet.network import GeneratorUNet
from generator.backends.unet.training import PairedTrainer, PairedTrainingData
from generator.backends.unet.training_frames import TrainingFrame, TrainingFrames
from generator.serialization import Tensors
from generator.style.appearance import AppearanceBank
from generator.style.bank_building import build_appearance_bank
from generator.style.camera_estimation import estimate_camera
from generator.style.color_statistics import MAX_REFERENCE_IMAGES, ColorStatistics, compute_color_statistics
from generator.style.ego_vehicle import draw_ego_vehicle
from generator.style.fine_tuning import StyleTransfer
from generator.style.image_analysis import ImageMeasurements, analyze_image
from generator.style.monitoring import KidFunction, TrainingMonitor
from generator.style.style import Style
from scenemill.config.training import GeneratorTrainingConfig, StyleTrainingConfig
from scenemill.core.camera import CameraRanges
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.seeds import get_evenly_spaced_indices, make_rng
from scenemill.core.size import Size
from scenemill.datasets import DatasetStatistics
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.runtime.progress import logger, track_progress
from scenemill.training.checkpoint import TrainingState, export_weights
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import TrainingBudget, run_training
from scenemill.training.scaled_images import ScaledImages

DEFAULT_MINUTES = 30
CHECKPOINT_FILENAME = "checkpoint.safetensors"
PREVIEW_DIRECTORY = "previews"
_PREVIEW_IMAGE_COUNT = 6
_MIN_IMAGES_FOR_KID = 300
_KID_IMAGE_FRACTION = 0.1
_MAX_KID_IMAGES = 100


@dataclass(frozen=True)
class StyleTrainingResult:
    generator_weights: Tensors
    color_statistics: ColorStatistics
    pixels_C: np.ndarray
    """The pixel count of every class in the training masks."""
    training_state: TrainingState
    exemplars: Exemplars | None = None
    appearance_bank: AppearanceBank | None = None
    generator_config: GeneratorTrainingConfig | None = None
    camera: CameraRanges | None = None
    ego_vehicle_fraction: float | None = None
    kid_by_step: dict[int, float] | None = None


@dataclass(frozen=True)
class StyleTrainer:
    """Writes the checkpoint and previews to `work_directory`, from which a later run resumes."""

    config: StyleTrainingConfig
    labels: LabelSet
    device_config: DeviceConfig
    work_directory: CheckpointPath

    def train_paired(
        self,
        datasets: list[DatasetStatistics],
        conditions_N: np.ndarray,
        generator_config: GeneratorTrainingConfig,
        initial_style: Style | None,
        simulated_layouts: Sequence[Layout],
        compute_kid: KidFunction,
    ) -> StyleTrainingResult:
        """`conditions_N` is every image's condition index, or -1. The first dataset has the most accurate labels."""
        labels = self.labels
        images = ScaledImages([dataset.images for dataset in datasets], self.config.width, labels)
        pixels_NC = np.vstack([dataset.count_pixels(labels) for dataset in datasets])
        transfer = StyleTransfer(initial_style, labels, pixels_NC.sum(axis=0)) if initial_style else None
        frames, measurements = self._analyze_images(images, [size for dataset in datasets for size in dataset.sizes])
        reference_indices = _select_reference_images(pixels_NC, conditions_N, len(datasets[0].images))
        color_statistics = compute_color_statistics((images[index] for index in reference_indices), len(labels))
        if conditions_N.max() >= 0:
            color_statistics = replace(color_statistics, conditions_N=conditions_N[reference_indices])
        bank = build_appearance_bank(measurements, reference_indices, len(labels))
        if transfer:
            bank = transfer.extend_bank(bank)

        kid_indices = _select_kid_images(pixels_NC)
        weights_N = _compute_sampling_weights(conditions_N, generator_config.condition_uniform_fraction)
        weights_N[kid_indices] = 0
        simulated = (
            self._prepare_simulated_frames(simulated_layouts, bank) if generator_config.simulated_batch_size else None
        )
        preview_indices = get_evenly_spaced_indices(len(images), _PREVIEW_IMAGE_COUNT)
        preview_layouts = [analyze_image(*images[index], labels)[0] for index in preview_indices]
        monitor = self._create_monitor(color_statistics, bank, preview_layouts)
        monitor.track_kid([images[index] for index in kid_indices], compute_kid)
        torch.manual_seed(self.config.seed)
        trainer = PairedTrainer(
            transfer.create_generator() if transfer else GeneratorUNet(InputFormat(len(labels)), generator_config.size),
            transfer is not None,
            PairedTrainingData(frames, weights_N, simulated),
            generator_config,
            self.device_config,
            self.config.seed,
            monitor.report_progress,
        )
        state = self._run_training(trainer)
        monitor.measure_kid(trainer.ema_network, state.step)
        exemplars = None
        if self.config.exemplars:
            exemplars = Exemplars.from_images(images[index] for index in reference_indices)
        return StyleTrainingResult(
            generator_weights=export_weights(trainer.ema_network),
            color_statistics=color_statistics,
            pixels_C=transfer.extend_pixel_counts() if transfer else pixels_NC.sum(axis=0),
            training_state=state,
            exemplars=exemplars,
            appearance_bank=bank,
            generator_config=generator_config.model_copy(update={"batch_size": trainer.batch_size}),
            camera=estimate_camera(measurements, labels),
            ego_vehicle_fraction=round(float(np.mean([image.ego_mask_HW.any() for image in measurements])), 3),
            kid_by_step=monitor.kid_by_step or None,
        )

    def train_unpaired(self, unlabelled: DatasetStatistics, layouts: Sequence[Layout]) -> StyleTrainingResult:
        labels = self.labels
        images = ScaledImages([unlabelled.images], self.config.width, unlabelled.images.labels)
        color_statistics = ColorStatistics.from_palette(labels.palette[: len(labels) + 1])
        monitor = self._create_monitor(color_statistics, None, layouts[:_PREVIEW_IMAGE_COUNT])
        trainer = CutTrainer(images, layouts, labels, self.device_config, self.config.seed, monitor.report_progress)
        state = self._run_training(trainer)
        pixel_counts = sum(np.bincount(layout.mask_HW.ravel(), minlength=256) for layout in layouts)
        pixels_C = np.asarray(pixel_counts)[: len(labels)]
        return StyleTrainingResult(export_weights(trainer.ema_network), color_statistics, pixels_C, state)

    def _analyze_images(
        self, images: ScaledImages, sizes: list[Size]
    ) -> tuple[TrainingFrames, list[ImageMeasurements]]:
        measurements = []

        def analyze_sample(index: int) -> tuple[np.ndarray, Layout, ImageMeasurements]:
            image_HW3, mask_HW = images[index]
            return image_HW3, *analyze_image(image_HW3, mask_HW, self.labels)

        def iter_frames() -> Iterator[TrainingFrame]:
            results = map_with_prefetch(analyze_sample, range(len(images)), 2 * THREAD_COUNT)
            for image_HW3, layout, measured in track_progress(results, "Analysing images", len(images), transient=True):
                measurements.append(measured)
                yield TrainingFrame(layout, measured.appearance, image_HW3)

        return self._store_frames(iter_frames(), sizes), measurements

    def _prepare_simulated_frames(self, layouts: Sequence[Layout], bank: AppearanceBank) -> TrainingFrames:
        """Sample the ego vehicle and the appearance codes of simulated layouts, as generation does."""

        def create_frame(index: int) -> TrainingFrame:
            rng = make_rng("simulated frame", self.config.seed, index)
            reference_index = int(rng.integers(len(bank.ego_masks_NHW)))
            layout = layouts[index].fit_to_size(layouts[index].size.scale_to_width(self.config.width))
            layout = draw_ego_vehicle(layout, bank.ego_masks_NHW[reference_index], self.labels)
            return TrainingFrame(layout, bank.sample_appearance(layout, reference_index, self.labels, rng))

        return self._store_frames(map(create_frame, range(len(layouts))), [layout.size for layout in layouts])

    def _store_frames(self, frames: Iterator[TrainingFrame], source_sizes: list[Size]) -> TrainingFrames:
        max_size = max(size.scale_to_width(self.config.width) for size in source_sizes)
        return TrainingFrames(frames, len(source_sizes), max_size, len(self.labels), self.device_config)

    def _create_monitor(
        self, color_statistics: ColorStatistics, bank: AppearanceBank | None, preview_layouts: Sequence[Layout]
    ) -> TrainingMonitor:
        directory = self.work_directory.path / PREVIEW_DIRECTORY
        logger.info("Previews appear in %s", directory)
        return TrainingMonitor(
            color_statistics, bank, self.labels, self.config.width, self.device_config, preview_layouts, directory
        )

    def _run_training(self, trainer: EmaTrainer) -> TrainingState:
        config = self.config
        budget = TrainingBudget(config.steps, config.minutes or (None if config.steps else DEFAULT_MINUTES))
        checkpoint = self.work_directory / CHECKPOINT_FILENAME
        return run_training(trainer, budget, config.seed, checkpoint, f"Training style {config.name}")


def _select_kid_images(pixels_NC: np.ndarray) -> list[int]:
    """Select the images that are withheld from the generator, but none with the most pixels of a class."""
    if len(pixels_NC) < _MIN_IMAGES_FOR_KID:
        return []
    candidates = np.setdiff1d(np.arange(len(pixels_NC)), pixels_NC.argmax(axis=0))
    count = min(_MAX_KID_IMAGES, int(_KID_IMAGE_FRACTION * len(pixels_NC)))
    return candidates[get_evenly_spaced_indices(len(candidates), count)].tolist()


def _compute_sampling_weights(conditions_N: np.ndarray, condition_uniform_fraction: float) -> np.ndarray:
    _, groups_N, counts = np.unique(conditions_N, return_inverse=True, return_counts=True)
    uniform_weights_N = 1 / (len(counts) * counts[groups_N])
    return (1 - condition_uniform_fraction) / len(conditions_N) + condition_uniform_fraction * uniform_weights_N


def _select_reference_images(pixels_NC: np.ndarray, conditions_N: np.ndarray, first_dataset_size: int) -> list[int]:
    """Select evenly spaced images, after those that cover every class, every condition and the first dataset."""
    quota = MAX_REFERENCE_IMAGES // 4
    required = set(np.argsort(-pixels_NC, axis=0, kind="stable")[:4].ravel().tolist())
    groups = [np.flatnonzero(conditions_N == condition_index) for condition_index in np.unique(conditions_N)]
    for group in groups:
        required.update(group[get_evenly_spaced_indices(len(group), max(1, quota // len(groups)))].tolist())
    required.update(get_evenly_spaced_indices(first_dataset_size, quota))
    remaining = np.setdiff1d(np.arange(len(pixels_NC)), list(required))
    additional = remaining[get_evenly_spaced_indices(len(remaining), max(0, MAX_REFERENCE_IMAGES - len(required)))]
    return sorted([*required, *additional.tolist()])
