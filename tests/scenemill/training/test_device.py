import pytest
import torch

from scenemill.errors import InputError, JobError
from scenemill.training.device import MicroBatcher, select_device


def test_precision_can_be_overridden_and_a_missing_device_is_rejected(monkeypatch):
    monkeypatch.setenv("SCENEMILL_PRECISION", "fp32")
    assert select_device("cpu").dtype == torch.float32
    with pytest.raises(InputError, match="cuda:63 is not on this machine"):
        select_device("cuda:63")


def test_micro_batches_are_halved_until_they_fit():
    def get_sizes(micro_batches, max_size):
        sizes = [rows.stop - rows.start for rows in micro_batches]
        if max(sizes) > max_size:
            raise torch.OutOfMemoryError
        return sizes

    assert MicroBatcher().run_with_retry(8, lambda micro_batches: get_sizes(micro_batches, 3)) == [2, 2, 2, 2]
    with pytest.raises(JobError, match="out of memory even with 1"):
        MicroBatcher().run_with_retry(8, lambda micro_batches: get_sizes(micro_batches, 0))


def test_gpu_with_an_outdated_driver_is_not_selected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert select_device("auto").device.type == "cpu"
    with pytest.raises(InputError, match="its driver is too old"):
        select_device("cuda")
