import numpy as np
import pytest
import torch

from downstream.crops import CropSampler, TrainingSet, render_crops
from downstream.segmenter_training import AveragingSegmenterTask, SegmenterTrainingTask, TrainingData
from scenemill.config.segmenter_training import SegmenterTrainingConfig
from scenemill.core.labels import IGNORE
from scenemill.errors import JobError
from scenemill.training.device import DeviceConfig

CPU = DeviceConfig(torch.device("cpu"), "fp32")


def make_training_set(*masks):
    """The red channel of each image encodes its mask."""
    samples = [(np.dstack([mask_HW * 100, mask_HW * 0, mask_HW * 0 + 30]), mask_HW) for mask_HW in masks]
    return TrainingSet(samples, np.array([np.bincount(mask_HW.ravel(), minlength=3) for mask_HW in masks]))


def make_constant_set(class_index):
    return make_training_set(np.full((64, 64), class_index, np.uint8))


def make_random_set():
    return make_training_set(*np.random.default_rng(0).integers(3, size=(3, 64, 96), dtype=np.uint8))


def render_minibatch(data, config, step=0):
    task = SegmenterTrainingTask(torch.nn.Linear(1, 1), data, config, 100, CPU)
    return render_crops(task.sample_minibatch(step, np.random.default_rng(0)).crops, config, CPU)


def make_network():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.2), torch.nn.Conv2d(4, 3, 1)
    return torch.nn.Sequential(*layers)


def test_mixed_arm_follows_mixing_schedule():
    data = TrainingData(*map(make_constant_set, range(3)))
    config = SegmenterTrainingConfig(
        crop="32x32", batch_size=400, generated_fraction=0.25, real_finetune_fraction=0.3, pseudo_fraction=0.2
    )
    for step, expected_fractions in ((69, [0.6, 0.15, 0.25]), (70, [0.8, 0.2, 0])):
        _, masks_BHW = render_minibatch(data, config, step)
        assert np.bincount(masks_BHW[:, 0, 0], minlength=3) / 400 == pytest.approx(expected_fractions, abs=0.04)


def test_paired_arms_share_their_real_crops():
    config = SegmenterTrainingConfig(crop="32x32", class_crop_fraction=0.5)
    real_B3HW, _ = render_minibatch(TrainingData(make_random_set()), config)
    mixed_B3HW, _ = render_minibatch(TrainingData(make_random_set(), generated=make_constant_set(1)), config)
    assert (real_B3HW == mixed_B3HW).flatten(1).all(1).tolist() == [False] * 6 + [True] * 2


def test_unscaled_crop_equals_a_slice_of_the_image_and_is_padded_with_unlabelled_pixels():
    data = make_random_set()
    config = SegmenterTrainingConfig(crop="32x80", scale_jitter=1, color_jitter=0)
    sampler = CropSampler(data, config, CPU)
    crops = [sampler.sample_crop(np.random.default_rng(seed)) for seed in range(8)]
    assert {crop.is_flipped for crop in crops} == {False, True}
    for crop, image_3HW, mask_HW in zip(crops, *render_crops(crops, config, CPU), strict=True):
        expected_HW4 = np.dstack(data.images[crop.image_index])[:, crop.left : crop.left + 32]
        expected_HW4 = expected_HW4[:, ::-1] if crop.is_flipped else expected_HW4
        assert (image_3HW[:, :64].permute(1, 2, 0).numpy() + 1) * 127.5 == pytest.approx(
            expected_HW4[..., :3], abs=0.01
        )
        assert (mask_HW[:64].numpy() == expected_HW4[..., 3]).all()
        assert (mask_HW[64:] == IGNORE).all()


@pytest.mark.parametrize(("class_crop_fraction", "expected_fraction"), [(0, 0.01), (1, 0.5)])
def test_class_crops_show_a_rare_class_aligned_with_its_pixels(class_crop_fraction, expected_fraction):
    masks_NHW = np.zeros((10, 128, 128), np.uint8)
    masks_NHW[3, 20:28, 90:98] = 2
    config = SegmenterTrainingConfig(
        crop="32x32", batch_size=400, color_jitter=0, class_crop_fraction=class_crop_fraction
    )
    images_B3HW, masks_BHW = render_minibatch(TrainingData(make_training_set(*masks_NHW)), config)
    assert (masks_BHW == 2).flatten(1).any(1).float().mean() == pytest.approx(expected_fraction, abs=0.07)
    assert (images_B3HW[:, 0][masks_BHW == 2] > -0.65).all()


def test_loss_weights_rare_classes_by_the_real_images():
    real = TrainingSet(make_random_set().images, np.array([[27_000, 1000, 1]]))
    assert real.compute_class_weights(1 / 3) == pytest.approx([1, 3, 8])
    config = SegmenterTrainingConfig(crop="32x32", class_weight_exponent=1 / 3)
    network = torch.nn.Conv2d(3, 3, 1)
    torch.nn.init.zeros_(network.weight), torch.nn.init.zeros_(network.bias)
    task = SegmenterTrainingTask(network, TrainingData(real, generated=make_random_set()), config, 9, CPU)
    task.train_step(task.sample_minibatch(0, np.random.default_rng(0)), 0)
    assert 1 / 3 - network.bias.grad.numpy() == pytest.approx(np.array([1, 3, 8]) / 12, abs=0.02)


def test_recovery_from_out_of_memory_does_not_change_the_weights():
    def train_network(failure_count):
        def fail_forward(*_):
            nonlocal failure_count
            if (failure_count := failure_count - 1) >= 0:
                raise torch.OutOfMemoryError

        network = make_network()
        task = AveragingSegmenterTask(network, TrainingData(make_random_set()), SegmenterTrainingConfig(), 2, CPU)
        network[-1].register_forward_hook(fail_forward)
        for step in range(2):
            torch.manual_seed(step)
            task.train_step(task.sample_minibatch(step, np.random.default_rng(step)), step / 2)
        task.calibrate_batch_norm(0)
        return task.final.state_dict()

    torch.testing.assert_close(train_network(1), train_network(0), rtol=0, atol=0)
    with pytest.raises(JobError, match="out of memory with 8 crops of 128x128; lower `minibatch`"):
        train_network(2)


def test_weights_are_averaged_over_the_last_quarter_of_each_half():
    network = make_network()
    task = AveragingSegmenterTask(
        network, TrainingData(make_random_set()), SegmenterTrainingConfig(crop="32x32"), 16, CPU
    )
    biases = []
    for step in range(16):
        task.train_step(task.sample_minibatch(step, np.random.default_rng(step)), step / 16)
        biases.append(network[-1].bias.detach().clone())
    torch.testing.assert_close(task.halfway[-1].bias, torch.stack(biases[6:8]).mean(0))
    torch.testing.assert_close(task.final[-1].bias, torch.stack(biases[12:]).mean(0))


def test_augmentation_reads_no_value_from_the_device():
    """Meta tensors have no values, so reading one raises."""
    device_config = DeviceConfig(torch.device("meta"), "fp32")
    config = SegmenterTrainingConfig(crop="32x32")
    crop = CropSampler(make_random_set(), config, device_config).sample_crop(np.random.default_rng(0))
    assert render_crops([crop], config, device_config)[0].shape == (1, 3, 32, 32)
