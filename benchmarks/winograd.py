"""The speed-up from the Winograd convolution alone: one thread, fp32, CPU time, interleaved runs.

Usage: python -m benchmarks.winograd

The DRNs use it because it measures at least 1.3 times on them, and `fpn-14` has the same residual blocks. The U-Net
does not reach that threshold, so it uses the native convolution.
"""

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from downstream.segmenters import Segmenter
from generator.backends.unet.conditioning import InputFormat
from generator.backends.unet.network import GeneratorUNet
from scenemill.training.device import DeviceConfig
from scenemill.training.loop import backward_and_step
from scenemill.training.winograd import WinogradConv2d

CLASS_COUNT = 11
RUN_COUNT = 5
CPU = DeviceConfig(torch.device("cpu"), "fp32")

Workload = Callable[[], object]


def make_unet_forward(network: nn.Module) -> Workload:
    inputs_BCHW = torch.randn(2, 256, 512, InputFormat(CLASS_COUNT).channel_count).permute(0, 3, 1, 2)
    return torch.inference_mode()(partial(network.eval(), inputs_BCHW))


def make_training_step(segmenter: nn.Module) -> Workload:
    """Use the minibatch and crop size of the `standard` preset."""
    images_B3HW = torch.randn(8, 128, 128, 3).permute(0, 3, 1, 2)
    masks_BHW = torch.randint(CLASS_COUNT, (8, 128, 128))
    optimizer = torch.optim.AdamW(segmenter.parameters(), fused=True)
    return lambda: backward_and_step(1e-4, (optimizer, functional.cross_entropy(segmenter(images_B3HW), masks_BHW)))


def copy_with_convolution(model: nn.Module, convolution_class: type[nn.Conv2d]) -> nn.Module:
    model = CPU.move_module(copy.deepcopy(model))
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.__class__ = convolution_class
    return model


def measure_median_seconds(workloads: list[Workload]) -> list[float]:
    """Alternate between `workloads`, and discard the first run of every one as warm-up."""
    durations: list[list[float]] = [[] for _ in workloads]
    for _ in range(1 + RUN_COUNT):
        for workload, workload_durations in zip(workloads, durations, strict=True):
            start = time.process_time()
            workload()
            workload_durations.append(time.process_time() - start)
    return [statistics.median(workload_durations[1:]) for workload_durations in durations]


def print_speedup(title: str, model: nn.Module, make_workload: Callable[[nn.Module], Workload]) -> None:
    workloads = [make_workload(copy_with_convolution(model, variant)) for variant in (nn.Conv2d, WinogradConv2d)]
    native_s, winograd_s = measure_median_seconds(workloads)
    print(f"{title}: native {native_s:.3f} s, Winograd {winograd_s:.3f} s, {native_s / winograd_s:.2f} times")


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print_speedup("U-Net forward pass, 2 images of 512x256", GeneratorUNet(InputFormat(CLASS_COUNT)), make_unet_forward)
    for name in ("drn-c-26", "drn-a-18", "fpn-14"):
        segmenter = Segmenter(name, CLASS_COUNT, pretrained=False)
        print_speedup(f"{name} training step, 8 crops of 128x128", segmenter, make_training_step)


if __name__ == "__main__":
    main()
