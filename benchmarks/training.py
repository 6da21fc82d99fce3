"""Segmenter training with data loading, against a plain PyTorch loop on the same model and crop size.

On CUDA, the plain loop has bf16 autocast and a DataLoader with worker processes. On a CPU, it is in fp32.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from torch.nn import functional
from torch.utils.data import DataLoader, default_collate

from benchmarks.runs import CAMVID
from downstream.crops import TrainingSet
from downstream.segmenter_training import SegmenterTrainingTask, TrainingData
from downstream.segmenters import Segmenter
from scenemill.config.scoring import ScoreConfig
from scenemill.config.segmenter_training import SegmenterTrainingConfig
from scenemill.core.labels import IGNORE
from scenemill.datasets import Dataset, open_dataset
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.training.device import DeviceConfig, select_device
from scenemill.training.loop import TrainingBudget, run_training
from scenemill.training.scaled_images import ScaledImages, resize_to_width

_WARMUP_STEPS = 5
_CUDA_LOADER_WORKER_COUNT = 8


def read_crop(dataset: Dataset, config: SegmenterTrainingConfig, index: int) -> tuple[torch.Tensor, torch.Tensor]:
    image_HW3, mask_HW = resize_to_width(*dataset.read_sample(index), config.width)
    window = np.s_[: config.crop.height, : config.crop.width]
    return torch.tensor(image_HW3[window]).permute(2, 0, 1), torch.tensor(mask_HW[window])


def collate_crops(dataset: Dataset, config: SegmenterTrainingConfig, indices: list[int]) -> list[torch.Tensor]:
    return default_collate([read_crop(dataset, config, index) for index in indices])


def time_plain_loop(dataset: Dataset, config: SegmenterTrainingConfig, steps: int, device: torch.device) -> float:
    model = Segmenter(config.model, len(dataset.labels), pretrained=False).to(device)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.__class__ = torch.nn.Conv2d  # Without the Winograd convolution.
    optimizer = torch.optim.AdamW(model.parameters())
    is_cuda = device.type == "cuda"
    loader = DataLoader(
        np.random.default_rng(0).integers(len(dataset), size=(_WARMUP_STEPS + steps) * config.batch_size).tolist(),
        config.batch_size,
        num_workers=_CUDA_LOADER_WORKER_COUNT * is_cuda,
        collate_fn=partial(collate_crops, dataset, config),
        pin_memory=is_cuda,
    )
    for step, (images_B3HW, masks_BHW) in enumerate(loader):
        if step == _WARMUP_STEPS:
            started = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16, enabled=is_cuda):
            logits_BCHW = model(images_B3HW.to(device) / 127.5 - 1)
            loss = functional.cross_entropy(logits_BCHW, masks_BHW.to(device).long(), ignore_index=IGNORE)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        finished = time.perf_counter()
    return finished - started


def time_scenemill_loop(
    dataset: Dataset, training_config: SegmenterTrainingConfig, steps: int, device_config: DeviceConfig
) -> float:
    model = Segmenter(training_config.model, len(dataset.labels), pretrained=False)
    data = TrainingData(TrainingSet(ScaledImages([dataset], training_config.width, dataset.labels)))
    task = SegmenterTrainingTask(model, data, training_config, steps, device_config)
    with tempfile.TemporaryDirectory() as directory:
        for name, step_count in (("warmup", _WARMUP_STEPS), ("timed", steps)):
            checkpoint = CheckpointPath(Path(directory, name))
            state = run_training(task, TrainingBudget(step_count), 0, checkpoint, training_config.model)
    return state.seconds


def main(steps: int = 40, preset: str = "standard", device: str = "auto") -> None:
    dataset, device_config = open_dataset(CAMVID, "train"), select_device(device)
    for model in ("drn-a-18", "drn-c-26"):
        config = ScoreConfig.parse({"preset": preset, "model": model}, "--preset").resolve_training_config(
            str(device_config), native_width=480, is_finetuning=False
        )
        crop_count = steps * config.batch_size
        plain_rate = crop_count / time_plain_loop(dataset, config, steps, device_config.device)
        scenemill_rate = crop_count / time_scenemill_loop(dataset, config, steps, device_config)
        print(
            f"{model}, {config.batch_size} crops of {config.crop}: {scenemill_rate:.1f} crops/s on {device_config},",
            f"plain loop {plain_rate:.1f}: {scenemill_rate / plain_rate:.2f} times",
        )


if __name__ == "__main__":
    typer.run(main)
