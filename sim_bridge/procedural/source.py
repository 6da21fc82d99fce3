"""Sources that render procedural towns without a simulator. They differ only in their road networks."""

import hashlib
import itertools
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scenemill.config.staging import STAGE_SURFACES, UNPLACED_DIAGNOSTIC, select_staged_objects
from scenemill.core.frame import Frame
from scenemill.core.seeds import make_rng, sample_low_discrepancy
from scenemill.core.source_classes import CITYSCAPES
from scenemill.errors import InputError
from scenemill.runtime.child_process import map_in_subprocesses
from scenemill.runtime.parallel import CORE_COUNT
from sim_bridge.opendrive.districts import sample_district, trim_dead_ends
from sim_bridge.opendrive.files import read_network
from sim_bridge.procedural.highway_network import generate_highway
from sim_bridge.procedural.highway_scenery import add_highway_scenery
from sim_bridge.procedural.kerbside import add_extra_furniture, add_street_furniture
from sim_bridge.procedural.overpasses import add_overpasses
from sim_bridge.procedural.plots import add_background, add_skyline, fill_plots
from sim_bridge.procedural.population import add_road_users
from sim_bridge.procedural.raycast import Raycaster
from sim_bridge.procedural.road_network import RoadNetwork
from sim_bridge.procedural.road_types import ROAD_TYPES, TOWN, RoadType
from sim_bridge.procedural.staging import TownStager, find_stage_spots
from sim_bridge.procedural.street_network import generate_network
from sim_bridge.procedural.town import Town
from sim_bridge.procedural.town_parameters import TownParameters
from sim_bridge.source import SimulatedSource, SourceConfig

FRAMES_PER_TOWN = 40
_MIN_TOWNS_PER_PROCESS = 2


class _ProceduralSource(SimulatedSource):
    supported_options = (*SimulatedSource.supported_options, "stage")
    class_names = tuple(CITYSCAPES)
    min_road_fraction = 0.0
    """A viewpoint is sampled again if less of its image is road."""

    @abstractmethod
    def build_network(self, parameters: TownParameters, rng: np.random.Generator) -> RoadNetwork: ...

    def select_road_type(self, town_index: int) -> RoadType:
        return TOWN

    def validate_stage_surfaces(self) -> None:
        for entry in self.capture.stage or ():
            if entry.where not in self.stage_surfaces:
                raise InputError(
                    f"{self.capture.source}: its roads have no {entry.where} to stage a {entry.class_name} on; "
                    f"set `where` to {' or '.join(sorted(self.stage_surfaces))}"
                )

    def iter_frames(self, indices: range) -> Generator[Frame, None, None]:
        for frame, unplaced_count in self._render_frames(indices):
            self.diagnostics[UNPLACED_DIAGNOSTIC] += unplaced_count
            yield frame

    def map_frames[T](self, function: Callable[[Frame], T], indices: range) -> Generator[T, None, None]:
        """Town construction and ray casting hold the GIL, so each core gets a process with towns of its own."""
        starts = [index for index in indices if index == indices.start or index % FRAMES_PER_TOWN == 0]
        towns = [range(start, stop) for start, stop in itertools.pairwise([*starts, indices.stop])]
        process_count = min(CORE_COUNT, len(towns) // _MIN_TOWNS_PER_PROCESS)
        if process_count < 2:
            yield from super().map_frames(function, indices)
            return
        with closing(map_in_subprocesses(partial(self._map_towns, function), towns, process_count)) as results:
            for value, unplaced_count in itertools.chain.from_iterable(results):
                self.diagnostics[UNPLACED_DIAGNOSTIC] += unplaced_count
                yield value

    def _map_towns[T](
        self, function: Callable[[Frame], T], towns: Sequence[range]
    ) -> Generator[list[tuple[T, int]], None, None]:
        for indices in towns:
            yield [(function(frame), unplaced_count) for frame, unplaced_count in self._render_frames(indices)]

    def _render_frames(self, indices: range) -> Iterator[tuple[Frame, int]]:
        """Each frame comes with the number of staged objects that it lacks."""
        stage = self.capture.stage or ()
        seed = self.config.seed
        for town_index, town_indices in itertools.groupby(indices, key=lambda index: index // FRAMES_PER_TOWN):
            town = self._build_town(town_index)
            stager = TownStager(town, Raycaster(town), stage, self.min_road_fraction)
            for index in town_indices:
                entries = select_staged_objects(stage, seed, index)
                yield stager.render_frame(entries, self.size, self.capture.camera, make_rng("viewpoint", seed, index))

    def _build_town(self, town_index: int) -> Town:
        rng = make_rng("town", self.config.seed, town_index)
        parameters = TownParameters.from_rng(self.select_road_type(town_index), rng)
        town = Town(self.build_network(parameters, rng), parameters, rng)
        add_overpasses(town)
        if parameters.road_type.is_highway:
            add_highway_scenery(town)
            add_background(town)
        else:
            fill_plots(town)
            add_background(town)
            add_street_furniture(town)
        add_skyline(town)
        add_road_users(town, self.capture.mix)
        add_extra_furniture(town, self.capture.mix)
        return town


class StreetsSource(_ProceduralSource):
    supported_options = (*_ProceduralSource.supported_options, "roads")

    def __init__(self, config: SourceConfig) -> None:
        if config.capture.source.lower() != "streets":
            raise InputError(
                f"unknown source {config.capture.source!r}; 'streets' takes no location, so write it alone"
            )
        super().__init__(config, "streets")
        self._road_fractions = self.capture.roads or {"town": 1.0}
        if self._road_fractions.keys() == {"highway"}:
            self.stage_surfaces = frozenset({"road"})
        self.validate_stage_surfaces()
        if any(entry.where != "road" and entry.fraction == 1 for entry in self.capture.stage or ()):
            self._road_fractions = {name: value for name, value in self._road_fractions.items() if name != "highway"}
        if self._road_fractions.keys() != {"town"}:
            self.class_names = (*self.class_names, "static", "bridge", "guard rail")

    @property
    def settings(self) -> dict[str, Any]:
        """`roads: town` is the default, so it resumes a capture without that key."""
        return {key: value for key, value in super().settings.items() if (key, value) != ("roads", {"town": 1.0})}

    def select_road_type(self, town_index: int) -> RoadType:
        bounds = np.cumsum(list(self._road_fractions.values()))
        _, draw = sample_low_discrepancy("road type", self.config.seed, town_index)
        return ROAD_TYPES[list(self._road_fractions)[np.searchsorted(bounds, draw * bounds[-1])]]

    def build_network(self, parameters: TownParameters, rng: np.random.Generator) -> RoadNetwork:
        return (generate_highway if parameters.road_type.is_highway else generate_network)(parameters, rng)


class OpenDriveSource(_ProceduralSource):
    min_road_fraction = 0.05

    def __init__(self, config: SourceConfig, path: Path) -> None:
        self._full_network = trim_dead_ends(read_network(path, config.carla_python))
        super().__init__(config, f"opendrive:{path.name} ({hashlib.sha256(path.read_bytes()).hexdigest()[:12]})")
        stage = self.capture.stage or ()
        self.class_names = (*self.class_names, "bridge")
        if not self._full_network.get_strips("tram") and all(entry.class_name != "train" for entry in stage):
            self.class_names = tuple(name for name in self.class_names if name != "train")
        spots_S4 = {surface: find_stage_spots(self._full_network, surface) for surface in STAGE_SURFACES}
        self.stage_surfaces = frozenset(surface for surface in STAGE_SURFACES if len(spots_S4[surface]))
        self.validate_stage_surfaces()
        # A district must contain the scarcest surface that `stage` needs.
        required_spots = [spots_S4[entry.where][:, :2] for entry in stage if entry.where != "road"]
        self._district_anchors_P2 = min(required_spots, key=len, default=None)

    def build_network(self, parameters: TownParameters, rng: np.random.Generator) -> RoadNetwork:
        return sample_district(self._full_network, rng, self._district_anchors_P2)
