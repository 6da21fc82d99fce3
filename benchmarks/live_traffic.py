"""Whole drives of the live source on real road networks, with the real client and the stand-in."""

import tempfile
from pathlib import Path

import typer

from benchmarks.runs import DATA_DIRECTORY
from devtools.carla_standin.control import start_stand_in
from devtools.carla_standin.ground_truth import find_staged_objects
from scenemill.config.recipe import CaptureConfig
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig

_FRAMES_PER_DRIVE = 200


def main(
    town: list[str] = ["Town10HD", "Town03"],  # noqa: B006
    frames: int = 12 * _FRAMES_PER_DRIVE,
    size: str = "64x32",
    stage: list[str] = [],  # noqa: B006
    seed: int = 0,
) -> None:
    for name in town:
        map_path = f"{DATA_DIRECTORY}/opendrive/carla/{name}.xodr.gz"
        with tempfile.TemporaryDirectory() as directory, start_stand_in(opendrive=map_path) as server:
            capture = CaptureConfig(source=server.url, size=size, stage=stage)
            source = open_source(SourceConfig(capture, seed, None, Path(directory)))
            captured_frames = list(source.iter_frames(range(frames)))
            state = server.get_state()
        print(
            f"{name}: {state['spawned']['sensor.camera.depth']} drives, {source.diagnostics['stuck drives']} stuck, "
            f"{state['calls']['tick_cue'] / frames:.3f} ticks per frame, "
            f"longest standstill of a vehicle {state['max_standstill_ticks']} ticks; "
            f"{state['spawned']['walker.pedestrian.0001']} walkers covered {state['walked_distance_m'] / 1000:.1f} km, "
            f"{state['walkers_on_road']} entered a road, {state['hit_walkers']} hit; {dict(+source.diagnostics)}",
            flush=True,
        )
        for entry in capture.model_dump(by_alias=True).get("stage", ()):
            match_count = sum(bool(find_staged_objects(frame, state, entry)) for frame in captured_frames)
            print(f"  {entry}: in {match_count} of {frames} frames", flush=True)


if __name__ == "__main__":
    typer.run(main)
