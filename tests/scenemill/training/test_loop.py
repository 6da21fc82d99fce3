import copy

import numpy as np
import pytest
import torch

from scenemill.errors import JobError
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.training.device import select_device
from scenemill.training.loop import Trainer, TrainingBudget, backward_and_step, run_training


class RegressionTrainer(Trainer):
    def __init__(self, interrupt_step=None, nan_step=None):
        torch.manual_seed(0)
        self.model = select_device("cpu").move_module(torch.nn.Conv2d(3, 4, 3))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), weight_decay=0.0, fused=True)
        self.components = {"model": self.model, "adam": self.optimizer}
        self.interrupt_step = interrupt_step
        self.nan_step = nan_step

    def sample_minibatch(self, step, rng):
        return step, torch.tensor(rng.random((2, 3, 5, 5), np.float32))

    def train_step(self, minibatch, progress):
        step, inputs = minibatch
        if step == self.interrupt_step:
            raise KeyboardInterrupt
        loss = (self.model(inputs) - torch.rand(())).square().mean() * (np.nan if step == self.nan_step else 1)
        backward_and_step(0.1 * (1 - progress), (self.optimizer, loss))
        return {"loss": loss}


def run_steps(trainer, step_count, path):
    return run_training(trainer, TrainingBudget(step_count), 5, CheckpointPath(path, save_interval_s=0), "test")


def test_resumed_training_equals_uninterrupted_training(tmp_path):
    uninterrupted = RegressionTrainer()
    run_training(uninterrupted, TrainingBudget(12), 5, CheckpointPath(tmp_path / "uninterrupted"), "test")
    with pytest.raises(KeyboardInterrupt):
        run_steps(RegressionTrainer(interrupt_step=7), 12, tmp_path / "resumed")
    # Step 3 would run only if training restarted from the beginning.
    resumed = RegressionTrainer(interrupt_step=3)
    assert run_steps(resumed, 12, tmp_path / "resumed").step == 12
    assert torch.equal(resumed.model.weight, uninterrupted.model.weight)


def test_training_stops_on_nan_and_preserves_the_last_valid_checkpoint(tmp_path):
    with pytest.raises(JobError, match="loss became nan at step 5"):
        run_steps(RegressionTrainer(nan_step=4), 12, tmp_path / "checkpoint")
    assert run_steps(RegressionTrainer(), 1, tmp_path / "checkpoint").step == 4


def test_fused_step_on_channels_last_weights_matches_the_reference_optimizer():
    torch.manual_seed(0)
    reference = torch.nn.Conv2d(5, 4, (3, 2))
    images = torch.randn(2, 5, 6, 6)
    channels_last = select_device("cpu").move_module(copy.deepcopy(reference))
    for model, fused in ((channels_last, True), (reference, False)):
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        for _ in range(3):
            backward_and_step(0.1, (optimizer, model(images).square().mean()))
    assert torch.allclose(channels_last.weight, reference.weight, atol=1e-5)


@pytest.mark.parametrize("step_count", [12, 1_000_000])
def test_nan_between_checkpoints_is_reported_with_its_step_and_never_saved(tmp_path, step_count):
    checkpoint = CheckpointPath(tmp_path / "checkpoint", save_interval_s=1e9)
    with pytest.raises(JobError, match="loss became nan at step 5"):
        run_training(RegressionTrainer(nan_step=4, interrupt_step=100), TrainingBudget(step_count), 5, checkpoint, "")
    assert not checkpoint.path.exists()


def test_host_reads_do_not_grow_with_the_step_count(tmp_path):
    class HostReadCounter(torch.overrides.TorchFunctionMode):
        read_count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.read_count += function.__name__ in {"item", "tolist", "__float__", "__bool__"}
            return function(*args, **(kwargs or {}))

    def count_reads(step_count):
        checkpoint = CheckpointPath(tmp_path / str(step_count), save_interval_s=1e9)
        with HostReadCounter() as counter:
            run_training(RegressionTrainer(), TrainingBudget(step_count), 5, checkpoint, "test")
        return counter.read_count

    assert 0 < count_reads(40) == count_reads(2)
