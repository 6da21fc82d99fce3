"""Simulated scenes: their class frequencies beside BDD100K's, and the success rate of `stage`."""

from pathlib import Path
from typing import Any

import numpy as np
import typer

from benchmarks.runs import DATA_DIRECTORY
from graphgen.graphs import build_scene_graph
from scenemill.config.recipe import CaptureConfig
from scenemill.core.frame import Frame
from scenemill.core.images import decode_image
from scenemill.core.source_classes import CITYSCAPES
from sim_bridge.procedural.source import FRAMES_PER_TOWN
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig

DASHBOARD_CAMERA = {"height": (1.15, 1.5), "pitch": (-1, 4), "fov": (52, 68), "yaw": (-3, 3)}
ROAD_MIX = "downtown=0.45,arterial=0.3,highway=0.25"
STAGE_ENTRIES = ("rider:5-20:road", "bus:8-30:road", "person:5-20:sidewalk", "person:5-20:crossing")
FRAMES_PER_SAMPLED_TOWN = 10


def render_frames(town_count: int, **options: Any) -> list[Frame]:
    config = CaptureConfig.parse({"size": "320x180", **options}, "the benchmark")
    source = open_source(SourceConfig(config, 1, None, Path()))
    starts = range(0, town_count * FRAMES_PER_TOWN, FRAMES_PER_TOWN)
    return [frame for start in starts for frame in source.iter_frames(range(start, start + FRAMES_PER_SAMPLED_TOWN))]


def print_class_frequencies(name: str, masks: list[Any]) -> None:
    """For each class: its percentage of labelled pixels, and its median percentage of an image that shows it."""
    counts_NC = np.array([np.bincount(mask_HW.ravel(), minlength=256)[: len(CITYSCAPES)] for mask_HW in masks])
    cells = [
        f"{class_name} {100 * counts_N.sum() / counts_NC.sum():.1f} "
        f"({100 * np.median(counts_N[counts_N > 0]) / masks[0].size if counts_N.any() else 0:.2f})"
        for class_name, counts_N in zip(CITYSCAPES, counts_NC.T, strict=True)
    ]
    print(f"{name}: {', '.join(cells)}", flush=True)


def print_stage_success(name: str, town_count: int, **options: Any) -> None:
    for shorthand in STAGE_ENTRIES:
        (entry,) = CaptureConfig.parse({"stage": shorthand}, "the benchmark").stage or ()
        frames = render_frames(town_count, stage=shorthand, **options)
        success_count = sum(
            any(
                node.class_name == entry.class_name
                and (node.visible or 0) >= 0.5
                and entry.distance[0] <= (node.distance or 0) <= entry.distance[1]
                for node in build_scene_graph(frame).nodes
            )
            for frame in frames
        )
        print(f"{name}, {shorthand}: {success_count} of {len(frames)} frames", flush=True)


def main(frequency_town_count: int = 30, stage_town_count: int = 3) -> None:
    paths = sorted((DATA_DIRECTORY / "bdd100k_seg/labels/sem_seg/masks/train").glob("*.png"))[::5]
    print_class_frequencies("BDD100K", [decode_image(path.read_bytes()) for path in paths])
    for roads in ("town", ROAD_MIX):
        frames = render_frames(frequency_town_count, roads=roads, camera=DASHBOARD_CAMERA)
        print_class_frequencies(roads, [frame.semantic_HW for frame in frames])
        print_stage_success(roads, stage_town_count, roads=roads)
    print_stage_success(
        "Town10HD", stage_town_count, source=f"opendrive:{DATA_DIRECTORY}/opendrive/carla/Town10HD.xodr.gz"
    )


if __name__ == "__main__":
    typer.run(main)
