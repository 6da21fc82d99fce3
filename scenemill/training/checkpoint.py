"""Training state in one safetensors file, replaced atomically."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

from scenemill.runtime.outputs import write_atomically

Components = Mapping[str, torch.nn.Module | torch.optim.Optimizer]
"""Modules and optimisers by the prefix of their checkpoint keys."""


@dataclass
class TrainingState:
    step: int = 0
    """The number of completed steps."""
    seconds: float = 0.0


def save_tensors(path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None) -> None:
    with write_atomically(path) as temporary_path:
        cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        temporary_path.touch()
        default_mode = temporary_path.stat().st_mode
        safetensors.torch.save_file(cpu_tensors, temporary_path, metadata)
        temporary_path.chmod(default_mode)  # save_file makes the file readable only by its owner.


def export_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return the floating-point state as fp16 arrays; integer counters are omitted."""
    state = network.state_dict()
    return {name: tensor.half().cpu().numpy() for name, tensor in state.items() if tensor.is_floating_point()}


def load_weights[M: torch.nn.Module](network: M, weights: Mapping[str, np.ndarray]) -> M:
    """The inverse of `export_weights`. Modifies and returns `network`."""
    state = network.state_dict()
    network.load_state_dict(
        {name: torch.tensor(weights[name]) if tensor.is_floating_point() else tensor for name, tensor in state.items()}
    )
    return network


def save_checkpoint(path: Path, components: Components, state: TrainingState) -> None:
    tensors: dict[str, torch.Tensor] = {}
    for name, component in components.items():
        if isinstance(component, torch.nn.Module):
            tensors |= component.state_dict(prefix=f"{name}/")
        else:
            for index, parameter_state in component.state_dict()["state"].items():
                tensors |= {f"{name}/{index}/{key}": tensor for key, tensor in parameter_state.items()}
    save_tensors(path, tensors, {"step": str(state.step), "seconds": str(state.seconds)})


def load_checkpoint(path: Path, components: Components) -> TrainingState:
    with safetensors.safe_open(path, "pt") as file:
        for name, component in components.items():
            prefix = f"{name}/"
            keys = [key.removeprefix(prefix) for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118
            tensors = {key: file.get_tensor(prefix + key) for key in keys}
            if isinstance(component, torch.nn.Module):
                component.load_state_dict(tensors)
            else:
                _load_optimizer(component, tensors)
        return TrainingState(int(file.metadata()["step"]), float(file.metadata()["seconds"]))


def _load_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        index, name = key.split("/")
        parameter = parameters[int(index)]
        # Fused optimisers iterate over raw memory, so moments need the memory format of their parameter.
        restored = torch.empty_like(parameter).copy_(tensor) if tensor.shape == parameter.shape else tensor
        state.setdefault(int(index), {})[name] = restored
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
