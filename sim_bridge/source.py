"""The `FrameSource` extension point. All sources yield `Frame`s, so later stages do not depend on the source."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scenemill.config.recipe import DEFAULT_SIMULATED_FRAME_COUNT, CaptureConfig
from scenemill.config.staging import STAGE_SURFACES, StageSurface
from scenemill.core.frame import Frame
from scenemill.core.labels import LabelSet
from scenemill.core.size import DEFAULT_SIZE
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.errors import InputError

_COMMON_OPTIONS = ("source", "count", "size")


@dataclass(frozen=True)
class SourceConfig:
    capture: CaptureConfig
    seed: int
    labels: LabelSet | None
    work_directory: Path
    """Persists between runs."""
    carla_python: str | None = None
    """The interpreter of CARLA's client that an operator registered. A job's config cannot set it."""


def validate_capture_options(capture: CaptureConfig, supported_options: Iterable[str]) -> None:
    for name in sorted(CaptureConfig.model_fields.keys() - {*_COMMON_OPTIONS, *supported_options}):
        if getattr(capture, name) != CaptureConfig.model_fields[name].default:
            raise InputError(f"{capture.source}: this source does not support `{name}`; remove it")


class FrameSource(ABC):
    """To add a source, subclass this and add one line to `sim_bridge.registry.SOURCES`.

    The constructor validates the config and raises `InputError`; it must not connect to or modify a simulator.
    """

    supported_options: tuple[str, ...] = ()
    """The `CaptureConfig` fields that it uses, besides source, count and size. Setting any other is an error."""
    class_names: tuple[str, ...] = SOURCE_CLASSES
    """The classes that can occur in its frames."""
    static_classes: frozenset[str] = frozenset()
    """The classes whose frequency `mix` cannot increase."""
    stage_surfaces: frozenset[StageSurface] = STAGE_SURFACES
    """The values of `where` that it has, if it supports `stage`."""
    exclusive_resource: str | None = None
    """The name of an external resource that only one capture can use at a time."""
    supports_random_access: bool = True
    """Whether a frame depends only on `settings` and its index. If not, it also depends on the first index read."""

    def __init__(self, config: SourceConfig) -> None:
        self.config = config
        self.capture = config.capture
        self.frame_count = self.capture.count or DEFAULT_SIMULATED_FRAME_COUNT
        self.diagnostics = Counter[str]()
        """Counts of repaired and skipped data so far, by description."""
        validate_capture_options(self.capture, self.supported_options)

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Everything that determines the frames, as JSON values.

        It is stored and hashed: a capture with equal settings resumes the earlier one.
        """

    @abstractmethod
    def iter_frames(self, indices: range) -> Generator[Frame, None, None]:
        """Yield one frame per index, deterministically. Closing the generator releases its resources."""

    def map_frames[T](self, function: Callable[[Frame], T], indices: range) -> Generator[T, None, None]:
        """Yield `function` of each frame. A source may call it in other processes, so it must be picklable."""
        with closing(self.iter_frames(indices)) as frames:
            yield from map(function, frames)


class SimulatedSource(FrameSource):
    """Renders any number of frames from a seed."""

    supported_options: tuple[str, ...] = ("camera", "mix")

    def __init__(self, config: SourceConfig, source_id: str) -> None:
        super().__init__(config)
        self.size = self.capture.size or DEFAULT_SIZE
        self._source_id = source_id

    @property
    def settings(self) -> dict[str, Any]:
        options = self.capture.model_dump(mode="json", include=set(self.supported_options) - {"traffic_port"})
        return {"source": self._source_id, "size": str(self.size), "seed": self.config.seed, **options}
