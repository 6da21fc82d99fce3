"""The training loop of all models. It prefetches minibatches, resumes exactly, and stops on a non-finite loss.

A step never waits for the device: losses stay there until `_LossBuffer` reads many of them in one transfer.
"""

import itertools
import math
import time
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from scenemill.core.seeds import make_rng
from scenemill.errors import JobError
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import get_progress_callback, logger, track_progress
from scenemill.training.checkpoint import Components, TrainingState, load_checkpoint, save_checkpoint

_LOSS_CHECK_INTERVAL = 100
"""In steps."""


class Trainer[Minibatch](ABC):
    """The model-specific part of the training loop."""

    components: Components
    """All state that a training step modifies."""

    @abstractmethod
    def sample_minibatch(self, step: int, rng: np.random.Generator) -> Minibatch:
        """Runs in a prefetch thread, so it must not depend on the model."""

    @abstractmethod
    def train_step(self, minibatch: Minibatch, progress: float) -> dict[str, torch.Tensor]:
        """Update the model and return scalar losses by name. `progress` is the completed fraction of training.

        It must not synchronise with the device, as `item`, `cpu`, boolean indexing and `if tensor` do.
        """

    def write_preview(self, step: int) -> None:  # noqa: B027
        """Called after every checkpoint."""


@dataclass(frozen=True)
class TrainingBudget:
    """Training ends at whichever limit is reached first. Both accumulate across resumes."""

    steps: int | None = None
    minutes: float | None = None

    def compute_progress(self, state: TrainingState) -> float:
        step_progress = state.step / self.steps if self.steps else 0
        time_progress = state.seconds / 60 / self.minutes if self.minutes else 0
        return max(step_progress, time_progress)


class _LossBuffer:
    """The losses that have not been checked for finiteness yet."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._entries: list[tuple[int, str, torch.Tensor]] = []

    def append_losses(self, step: int, losses: dict[str, torch.Tensor]) -> None:
        self._entries += [(step, name, loss.detach()) for name, loss in losses.items()]

    def flush_losses(self) -> dict[str, float]:
        """Return the latest value of each loss, or raise JobError for the first one that is not finite."""
        entries, self._entries = self._entries, []
        values = torch.stack([loss for _, _, loss in entries]).tolist() if entries else []
        latest_values = {}
        for (step, name, _), value in zip(entries, values, strict=True):
            _require_finite(name, value, self._title, step)
            latest_values[name] = value
        return latest_values


def run_training(
    trainer: Trainer, budget: TrainingBudget, seed: int, checkpoint: CheckpointPath, title: str
) -> TrainingState:
    """Train until `budget` is exhausted, resuming from `checkpoint` if it exists."""
    state = TrainingState()
    if checkpoint.download_if_exists():
        state = load_checkpoint(checkpoint.path, trainer.components)
        logger.info("%s: resuming at step %d", title, state.step)

    def sample_minibatch(step: int) -> object:
        return trainer.sample_minibatch(step, make_rng("minibatch", seed, step))

    start_time = time.monotonic() - state.seconds
    last_save_seconds = state.seconds
    loss_buffer = _LossBuffer(title)
    with closing(map_with_prefetch(sample_minibatch, itertools.count(state.step), prefetch_count=3)) as minibatches:
        for percent in track_progress(range(1, 101), title):
            while (progress := budget.compute_progress(state)) < percent / 100:
                get_progress_callback().report_progress(progress)
                torch.manual_seed(make_rng("step", seed, state.step).integers(1 << 62))
                loss_buffer.append_losses(state.step + 1, trainer.train_step(next(minibatches), progress))
                state = TrainingState(state.step + 1, time.monotonic() - start_time)
                if state.seconds - last_save_seconds >= checkpoint.save_interval_s:
                    last_save_seconds = state.seconds
                    summary = ", ".join(f"{name} {loss:.3f}" for name, loss in loss_buffer.flush_losses().items())
                    _save_state(trainer, checkpoint, state, title)
                    logger.info("%s: %.0f%%, step %d, %s", title, 100 * progress, state.step, summary)
                    get_progress_callback().allow_preemption()
                elif state.step % _LOSS_CHECK_INTERVAL == 0:
                    loss_buffer.flush_losses()
    loss_buffer.flush_losses()
    _save_state(trainer, checkpoint, state, title)
    return state


def backward_and_step(
    learning_rate: float | torch.Tensor,
    *objectives: tuple[torch.optim.Optimizer, torch.Tensor],
    max_gradient_norm: float | None = None,
) -> None:
    """Step every optimiser on the gradient of the loss paired with it. The losses may come from one forward pass."""
    for index, (optimizer, loss) in enumerate(objectives):
        optimizer.zero_grad()
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        loss.backward(inputs=parameters, retain_graph=index < len(objectives) - 1)
        if max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(parameters, max_gradient_norm, foreach=True)
    for optimizer, _ in objectives:
        step_optimizer(learning_rate, optimizer)


def step_optimizer(learning_rate: float | torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
    """A parameter group's optional `scale` entry multiplies `learning_rate`."""
    for group in optimizer.param_groups:
        group["lr"] = learning_rate * group.get("scale", 1)
    optimizer.step()


def _save_state(trainer: Trainer, checkpoint: CheckpointPath, state: TrainingState, title: str) -> None:
    # A step with a finite loss can still make the weights non-finite.
    modules = [component for component in trainer.components.values() if isinstance(component, torch.nn.Module)]
    weight_sum = sum(parameter.detach().sum() for module in modules for parameter in module.parameters())
    _require_finite("a weight", float(weight_sum), title, state.step)
    save_checkpoint(checkpoint.path, trainer.components, state)
    checkpoint.upload()
    trainer.write_preview(state.step)


def _require_finite(name: str, value: float, title: str, step: int) -> None:
    if not math.isfinite(value):
        raise JobError(
            f"{title}: {name} became {value} at step {step}, so training stopped; "
            "try another seed or SCENEMILL_PRECISION=fp32"
        )
