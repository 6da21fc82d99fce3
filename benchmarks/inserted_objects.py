"""A contact sheet of the objects that `augment` inserts, for counting fragments, groups and riders without bikes."""

import tempfile
from collections import Counter, defaultdict
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import typer
from PIL import Image

from scenemill.batches.exports import open_batch
from scenemill.batches.samples import SampleObject
from scenemill.batches.shards import ShardedBatch
from workers.services.local_jobs import run_job

_TILE_SIDE = 160
_TILES_PER_ROW = 10
_CONTEXT_SCALE = 1.45
_TICK_COLOR = 255, 255, 0


def group_parts(objects: list[SampleObject]) -> list[list[SampleObject]]:
    """A rider and its bike may be two annotations of one cutout."""
    groups: list[list[SampleObject]] = []
    for entry in objects:
        is_part = groups and entry.cutout is not None and entry.cutout == groups[-1][-1].cutout
        if is_part and entry.class_name != groups[-1][0].class_name and len(groups[-1]) == 1:
            groups[-1].append(entry)
        else:
            groups.append([entry])
    return groups


def draw_tile(image_HW3: np.ndarray, parts: list[SampleObject], title: str) -> np.ndarray:
    """The object is at the centre, between two ticks at the tile's edges that mark its top and its base."""
    corners_P2 = np.reshape([part.box for part in parts], (-1, 2))
    start_2, stop_2 = corners_P2.min(axis=0), corners_P2.max(axis=0)
    scale = _TILE_SIDE / _CONTEXT_SCALE / (stop_2 - start_2).max()
    offset_2 = _TILE_SIDE / 2 - scale * (start_2 + stop_2 - 1) / 2
    tile_HW3 = cv2.warpAffine(image_HW3, np.column_stack([scale * np.eye(2), offset_2]), (_TILE_SIDE,) * 2)
    for row in (scale * np.array([start_2[1], stop_2[1] - 1]) + offset_2[1]).round().astype(int):
        tile_HW3[row, :4] = tile_HW3[row, -4:] = _TICK_COLOR
    return cv2.putText(tile_HW3, title, (2, 11), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _TICK_COLOR)


def main(dataset: str, output_path: Path, add: str = "person=1,rider=1,car=1", count: int = 100, seed: int = 0) -> None:
    """Write `count` objects to OUTPUT_PATH, and print how evenly the object bank was used."""
    tiles = []
    use_counts: dict[str, Counter[int | None]] = defaultdict(Counter)
    sample_count = -(-count // sum(int(item.partition("=")[2] or 1) for item in add.split(",")))
    recipe = {"seed": seed, "augment": {"dataset": dataset, "add": add, "count": sample_count}}
    with tempfile.TemporaryDirectory() as directory:
        run_job(recipe | {"generate": {"format": "shards"}}, Path(directory), "auto")
        batch = open_batch(Path(directory))
        assert isinstance(batch.images, ShardedBatch) and batch.manifest.augmentation
        for index, record in enumerate(batch.images.iter_records()):
            image_HW3, _ = batch.images.read_sample(index)
            for parts in group_parts([entry for entry in record.objects if entry.added]):
                class_name, cutout = parts[0].source_class or "rider", parts[0].cutout
                use_counts[class_name][cutout] += 1
                tiles.append(draw_tile(image_HW3, parts, f"{class_name} {'generated' if cutout is None else cutout}"))
    tiles = tiles[:count] + [np.zeros_like(tiles[0])] * (-count % _TILES_PER_ROW)
    Image.fromarray(np.vstack([np.hstack(row) for row in batched(tiles, _TILES_PER_ROW)])).save(output_path)
    for class_name, counts in sorted(use_counts.items()):
        generated_count = counts.pop(None, 0)
        print(
            f"{class_name}: {counts.total()} cutouts of {len(counts)} of the "
            f"{(batch.manifest.augmentation.cutout_counts or {})[class_name]} entries, "
            f"each at most {max(counts.values(), default=0)} times; {generated_count} generated"
        )


if __name__ == "__main__":
    typer.run(main)
