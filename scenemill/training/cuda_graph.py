"""Replaying a training step as one CUDA graph, which removes the host's cost of launching its kernels."""

from collections.abc import Callable

import torch

NamedTensors = dict[str, torch.Tensor]
_EAGER_CALL_COUNT = 3
"""These calls create the optimiser state and the libraries' workspaces, which a capture must not do."""


class CapturedStep:
    """Calls `step`, as a CUDA graph if `device` is a CUDA device.

    `step` must not synchronise, must read everything that varies from its inputs, and must return detached tensors.
    Any optimiser that it steps must be `capturable`.
    The inputs must have the same keys and shapes in every call.
    """

    def __init__(self, step: Callable[[NamedTensors], NamedTensors], device: torch.device) -> None:
        self._step = step
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._eager_call_count = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: NamedTensors = {}
        self._outputs: NamedTensors = {}

    def __call__(self, inputs: NamedTensors) -> NamedTensors:
        if self._stream is None:
            return self._step(inputs)
        with torch.cuda.device(self._stream.device):
            if self._eager_call_count < _EAGER_CALL_COUNT:
                return self._run_eagerly(inputs, self._stream)
            if self._graph is None:
                graph = torch.cuda.CUDAGraph()
                self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
                with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._outputs = self._step(self._inputs)
                self._graph = graph
            for name, tensor in inputs.items():
                self._inputs[name].copy_(tensor)
            self._graph.replay()
            return {name: tensor.clone() for name, tensor in self._outputs.items()}

    def _run_eagerly(self, inputs: NamedTensors, stream: torch.cuda.Stream) -> NamedTensors:
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):
                outputs = self._step(inputs)
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        self._eager_call_count += 1
        return outputs
