"""Training the segmenter of a style's label consistency filter."""

import math

import torch

from downstream.crops import TrainingSet
from downstream.segmenter_training import SegmenterTrainingTask, TrainingData
from generator.serialization import Tensors
from generator.style.consistency_filter import INPUT_WIDTH, THRESHOLDS_KEY, ConsistencyFilter
from scenemill.config.segmenter_training import SegmenterTrainingConfig
from scenemill.core.labels import LabelSet
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.datasets import LabelledImages
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.training.backbones import RESNET18, load_pretrained
from scenemill.training.blocks import load_resnet18_weights
from scenemill.training.checkpoint import export_weights
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import TrainingBudget, run_training
from scenemill.training.scaled_images import ScaledImages
from scenemill.training.small_segmenter import SmallSegmenter

_MAX_STEPS = 1000
_GENERATOR_STEPS_PER_FILTER_STEP = 3
_MAX_CALIBRATION_IMAGES = 200


def train_consistency_filter(
    datasets: list[LabelledImages],
    labels: LabelSet,
    generator_steps: int,
    seed: int,
    device_config: DeviceConfig,
    checkpoint: CheckpointPath,
) -> Tensors:
    step_count = min(_MAX_STEPS, math.ceil(generator_steps / _GENERATOR_STEPS_PER_FILTER_STEP))
    images = ScaledImages(datasets, INPUT_WIDTH, labels)
    torch.manual_seed(seed)
    network = SmallSegmenter(len(labels))
    load_resnet18_weights(network, load_pretrained(RESNET18).state_dict())
    training_config = SegmenterTrainingConfig(width=INPUT_WIDTH)
    trainer = SegmenterTrainingTask(
        network, TrainingData(TrainingSet(images)), training_config, step_count, device_config
    )
    run_training(trainer, TrainingBudget(step_count), seed, checkpoint, "Training the consistency filter")
    calibration_samples = (images[index] for index in get_evenly_spaced_indices(len(images), _MAX_CALIBRATION_IMAGES))
    thresholds_C = ConsistencyFilter(network, labels, device_config).calibrate_thresholds(calibration_samples)
    return export_weights(network) | {THRESHOLDS_KEY: thresholds_C}
