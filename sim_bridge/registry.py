"""Frame sources by kind. A source specification is KIND or KIND:LOCATION."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scenemill.core.schema import suggest_choice
from scenemill.datasets.formats import DATASET_FORMATS
from scenemill.errors import InputError
from sim_bridge.live.source import LiveCarlaSource
from sim_bridge.procedural.source import OpenDriveSource, StreetsSource
from sim_bridge.recordings.carla_dump import CarlaDumpSource
from sim_bridge.recordings.kitti import KittiSource
from sim_bridge.recordings.labelled import LabelledDatasetSource
from sim_bridge.recordings.shift import ShiftSource
from sim_bridge.recordings.synscapes import SynscapesSource
from sim_bridge.recordings.viper import ViperSource
from sim_bridge.source import FrameSource, SourceConfig

SourceFactory = Callable[[SourceConfig], FrameSource]


@dataclass(frozen=True)
class PathSourceFactory:
    """Opens a KIND:PATH source, after checking that the path exists."""

    source_class: Callable[[SourceConfig, Path], FrameSource]

    def __call__(self, config: SourceConfig) -> FrameSource:
        spec = config.capture.source
        kind, _, location = spec.partition(":")
        path = Path(location.strip()).expanduser()
        if not location or not path.exists():
            raise InputError(f"{spec}: no such file or directory; write {kind.lower()}:PATH and check the path")
        return self.source_class(config, path)


SOURCES: dict[str, SourceFactory] = {
    "streets": StreetsSource,
    "carla": LiveCarlaSource,
    "opendrive": PathSourceFactory(OpenDriveSource),
    "carla-dump": PathSourceFactory(CarlaDumpSource),
    "shift": PathSourceFactory(ShiftSource),
    "synscapes": PathSourceFactory(SynscapesSource),
    "viper": PathSourceFactory(ViperSource),
    "kitti": PathSourceFactory(KittiSource),
    **dict.fromkeys(DATASET_FORMATS, LabelledDatasetSource),
}


def get_path_source_kinds() -> list[str]:
    """The kinds that are written KIND:PATH, excluding the dataset formats."""
    return [kind for kind, factory in SOURCES.items() if isinstance(factory, PathSourceFactory)]


def open_source(config: SourceConfig) -> FrameSource:
    spec = config.capture.source
    kind = spec.partition(":")[0].lower()
    if kind in SOURCES:
        return SOURCES[kind](config)
    # A directory without a kind is a dataset whose format is detected.
    if Path(spec.partition("@")[0]).expanduser().is_dir():
        return LabelledDatasetSource(config)
    raise InputError(f"unknown source {spec!r}; {suggest_choice(kind, list(SOURCES))}")
