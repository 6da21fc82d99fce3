"""Device and precision selection, and recovery from out-of-memory errors."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from scenemill.errors import InputError, JobError
from scenemill.runtime.progress import logger

Precision = Literal["bf16", "fp32"]


def _reduce_page_faults() -> None:
    """Faulting in every layer's new output can take as long as computing it."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():  # Otherwise torch would print a warning.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Read by torch at its first allocation.
    # glibc retains freed blocks up to the size of the largest that it has released, if that is below 32 MB.
    np.empty(31 << 20, np.uint8)


_reduce_page_faults()


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    precision: Precision

    def __str__(self) -> str:
        return f"{self.device.type} {self.precision}"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def move_module[M: torch.nn.Module](self, module: M) -> M:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def to_tensor(self, array: np.ndarray) -> torch.Tensor:
        return upload_array(array, self.device)

    def start_download(self, *tensors: torch.Tensor) -> Callable[[], list[np.ndarray]]:
        """Queue copies to the host, and return a function that waits for them without occupying a core."""
        is_cuda = self.device.type == "cuda"
        # A non-blocking copy allocates its destination in pinned memory.
        copies = [tensor.to("cpu", non_blocking=is_cuda) for tensor in tensors]
        event = None
        if is_cuda:
            event = torch.cuda.current_stream(self.device).record_event(torch.cuda.Event(blocking=True))

        def wait_for_arrays() -> list[np.ndarray]:
            if event:
                event.synchronize()
            return [copy.numpy() for copy in copies]

        return wait_for_arrays

    def to_image_tensor(self, images_BHW3: np.ndarray) -> torch.Tensor:
        """Convert uint8 images to a channels-last (B, 3, H, W) tensor in [-1, 1]."""
        return self.to_tensor(images_BHW3).permute(0, 3, 1, 2) / 127.5 - 1


def upload_array(array: np.ndarray, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor.to(device)
    # A copy from pageable memory can wait for the queued kernels; one from pinned memory does not.
    return tensor.pin_memory().to(device, non_blocking=True)


def to_uint8_images(images_B3HW: torch.Tensor) -> np.ndarray:
    """The inverse of `DeviceConfig.to_image_tensor`."""
    return quantize_images(images_B3HW).cpu().numpy()


def quantize_images(images_B3HW: torch.Tensor) -> torch.Tensor:
    """Return (B, H, W, 3) uint8 on the same device."""
    return images_B3HW.permute(0, 2, 3, 1).float().mul(127.5).add_(128).clamp_(0, 255).byte().contiguous()


@contextmanager
def partition_torch_threads(caller_count: int) -> Iterator[None]:
    """Divide torch's intra-op threads among concurrent callers. Small convolutions scale better this way."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(1, thread_count // caller_count))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def select_device(name: str = "auto") -> DeviceConfig:
    """Use bf16 where the device supports it natively, unless SCENEMILL_PRECISION overrides that."""
    device = _resolve_device(name.lower())
    precision = os.environ.get("SCENEMILL_PRECISION", "auto").lower() or "auto"
    if precision not in ("auto", "bf16", "fp32"):
        raise InputError(f"SCENEMILL_PRECISION is {precision!r}; use auto, bf16 or fp32")
    use_bf16 = precision == "bf16" or (precision == "auto" and _has_native_bf16(device))
    return DeviceConfig(device, "bf16" if use_bf16 else "fp32")


def _resolve_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"unknown device {name!r}; use auto, cpu, cuda, cuda:N or mps")
    # device_count asks NVML, which also lists GPUs whose driver is too old. Only is_available initialises CUDA.
    cuda_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device_counts = {"cuda": cuda_count, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    default_type = next(device_type for device_type, count in device_counts.items() if count)
    device = torch.device(default_type if name == "auto" else name)
    if (device.index or 0) >= device_counts[device.type]:
        raise InputError(f"device {name} is not on this machine, or its driver is too old for torch; use --device auto")
    return device


def _has_native_bf16(device: torch.device) -> bool:
    # Emulated bf16 is slower than fp32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class MicroBatcher:
    """Splits minibatches into micro-batches, whose size is halved permanently after every out-of-memory error."""

    def __init__(self) -> None:
        self._max_size = sys.maxsize

    def run_with_retry[T](self, count: int, function: Callable[[list[slice]], T]) -> T:
        """Call `function` with slices that cover `count` samples. It must discard partial results of a failed call."""
        while True:
            slice_count = max(1, math.ceil(count / self._max_size))
            slice_size = math.ceil(count / slice_count)
            slices = [
                slice(count * index // slice_count, count * (index + 1) // slice_count) for index in range(slice_count)
            ]
            try:
                return function(slices)
            except (torch.OutOfMemoryError, MemoryError):
                if slice_count >= count:
                    raise JobError(
                        f"out of memory even with {slice_size} per micro-batch; use smaller images or a larger device"
                    ) from None
            self._max_size = max(1, slice_size // 2)
            logger.warning("Out of memory; retrying with micro-batches of %d", self._max_size)
            torch.cuda.empty_cache()
