"""The input that training computes on the device, and the trainer's step."""

import numpy as np
import pytest
import torch

from generator.backends.unet.conditioning import (
    COLOR_CHANNELS,
    Conditioning,
    InputFormat,
    build_network_input,
    expand_noise,
    upload_conditionings,
)
from generator.backends.unet.network import GeneratorUNet
from generator.backends.unet.training import PairedTrainer, PairedTrainingData
from generator.backends.unet.training_frames import TrainingFrame, TrainingFrames, crop_frames
from generator.style.image_analysis import analyze_image
from scenemill.config.training import GeneratorTrainingConfig, StyleTrainingConfig
from scenemill.core.label_sets import CAMVID11 as LABELS
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.training.device import DeviceConfig

CPU = DeviceConfig(torch.device("cpu"), "fp32")
FORMAT = InputFormat(len(LABELS))
SIZE = Size(128, 96)


@pytest.fixture
def frame():
    mask = np.zeros(SIZE[::-1], np.uint8)
    mask[48:] = LABELS.get_class_index("road")
    mask[40:70, 20:60] = LABELS.get_class_index("car")
    image = LABELS.palette[mask] // 2 + 40
    image[75:90, 90:93] = 250
    layout, measurements = analyze_image(image, mask, LABELS)
    return TrainingFrame(layout, measurements.appearance, image)


def store_frames(*frames):
    return TrainingFrames(frames, len(frames), SIZE, len(LABELS), CPU)


def test_an_unaugmented_crop_has_the_input_that_generation_computes(frame):
    config = GeneratorTrainingConfig(crop=SIZE, scale_jitter=1, color_jitter=0, conditioning_dropout=0)
    frames = store_frames(frame)
    selection = frames.sample_crops(1, np.ones(1), config, make_rng("crop"))
    selection.parameters_B8[:, 3] = 1
    tensors, images = crop_frames(frames.gather_frames(selection, SIZE))
    conditioning = Conditioning(frame.layout, frame.appearance, SIZE, (0, 0), selection.integers_B3[0, 1:])
    expected = build_network_input(upload_conditionings([conditioning], CPU), FORMAT, torch.float32)
    torch.testing.assert_close(build_network_input(tensors, FORMAT, torch.float32), expected)
    torch.testing.assert_close(images, CPU.to_image_tensor(frame.image_HW3[None]), atol=1e-4, rtol=0)
    markings, boundaries = expected[0, FORMAT.one_hot_count : FORMAT.one_hot_count + 2]
    assert (markings.sum(), boundaries.sum()) == (15 * 3, 2 * (30 + 40) - 4)


def test_augmented_crops_match_their_conditioning(frame):
    config = GeneratorTrainingConfig(crop="64x64", scale_jitter=1.5, color_jitter=0.3)
    frames = store_frames(frame)
    selection = frames.sample_crops(32, np.ones(1), config, make_rng("crop"))
    tensors, images = crop_frames(frames.gather_frames(selection, config.crop))
    errors = (build_network_input(tensors, FORMAT, torch.float32)[:, COLOR_CHANNELS] - images).abs().amax(1)
    assert (errors > 0.1).float().mean(dim=(1, 2)).max() < 0.05


def test_noise_is_standard_normal_and_independent_between_samples():
    noise = expand_noise(torch.tensor([[5, 9000], [77, 123456]]), Size(256, 128)).flatten(1)
    torch.testing.assert_close(torch.cov(noise), torch.eye(2), atol=0.03, rtol=0)


def test_training_lowers_the_pixel_loss_and_survives_running_out_of_memory(frame, monkeypatch):
    config = GeneratorTrainingConfig(crop="64x64", batch_size=4, simulated_batch_size=2)
    data = PairedTrainingData(
        store_frames(frame), np.ones(1), store_frames(TrainingFrame(frame.layout, frame.appearance))
    )
    network = GeneratorUNet(FORMAT)
    network.pixels.bias.data += 0.3
    forward = network.forward

    def forward_with_memory_limit(inputs):
        if len(inputs) > 3:
            raise torch.OutOfMemoryError
        return forward(inputs)

    trainer = PairedTrainer(network, False, data, config, CPU, 0, print)
    monkeypatch.setattr(network, "forward", forward_with_memory_limit)
    losses = [trainer.train_step(trainer.sample_minibatch(50 + step, make_rng("step")), 0) for step in range(8)]
    assert trainer.batch_size == 2
    assert losses[-1]["pixels"] < 0.7 * losses[0]["pixels"]


def test_simulated_classes_that_no_real_image_shows_get_no_adversarial_loss(frame):
    config = GeneratorTrainingConfig(crop="64x64", batch_size=1, simulated_batch_size=1, scale_jitter=1)

    def compute_adversarial_loss(class_name):
        mask = np.full(SIZE[::-1], LABELS.get_class_index(class_name), np.uint8)
        layout, measurements = analyze_image(frame.image_HW3, mask, LABELS)
        simulated = store_frames(TrainingFrame(layout, measurements.appearance))
        torch.manual_seed(0)
        data = PairedTrainingData(store_frames(frame), np.ones(1), simulated)
        trainer = PairedTrainer(GeneratorUNet(FORMAT), False, data, config, CPU, 0, print)
        return trainer.train_step(trainer.sample_minibatch(0, make_rng("step")), 0)["adversarial"].item()

    fence, building, road = map(compute_adversarial_loss, ("fence", "building", "road"))
    assert fence == pytest.approx(building)
    assert fence != pytest.approx(road)


def test_size_defaults_to_the_device_unless_it_is_set_or_inherited():
    config = StyleTrainingConfig(name="a", labelled="b", generator={"minibatch": 8})
    assert config.resolve_generator_config("cpu", None) == GeneratorTrainingConfig(batch_size=8)
    on_cuda = config.resolve_generator_config("cuda", None)
    assert (on_cuda.size, on_cuda.batch_size, on_cuda.crop) == ("large", 8, Size(256, 256))
    fine_tuning = config.resolve_generator_config("cuda", "small")
    assert (fine_tuning.size, fine_tuning.learning_rate) == ("small", on_cuda.learning_rate / 2)
    assert (fine_tuning.batch_size, fine_tuning.simulated_batch_size, on_cuda.simulated_batch_size) == (8, 4, 0)
    assert sum(parameter.numel() for parameter in GeneratorUNet(FORMAT, "large").parameters()) // 10**6 == 9
