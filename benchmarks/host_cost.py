"""Host CPU time per generated 512x256 image: all that a GPU worker does outside the device, and the exports."""

import statistics
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import typer

from benchmarks.runs import fill_collection, run_command, use_temporary_home
from generator.backends.base import GeneratedImage
from generator.backends.unet.synthesizer import GeneratorInput, UNetSynthesizer
from generator.samples import SampleGenerator
from scenemill.batches.exports import EXPORT_FORMATS, open_batch
from scenemill.batches.manifest import GeneratorOptions
from scenemill.batches.shards import write_shard
from scenemill.core.images import ImageFormat
from scenemill.core.size import DEFAULT_SIZE
from scenemill.runtime.child_process import map_in_subprocesses
from scenemill.runtime.parallel import CORE_COUNT
from scenemill.runtime.progress import console
from workers.context import JobContext
from workers.model_registry import STYLES
from workers.store.collections import find_graph

_REPEAT_COUNT = 7


def write_shards(
    batch_directory: Path, style: str, image_formats: Sequence[ImageFormat]
) -> Generator[tuple[float, float, float], None, None]:
    """Generate the batch again with its stored images in place of the device's. Yield the start, end and CPU time."""
    context = JobContext("cpu")
    batch = open_batch(batch_directory).images
    graphs = [find_graph(context.store, record.graph) for record in batch.iter_records()]
    images = [batch.read_sample(index)[0] for index in range(len(batch))]
    generators = {
        image_format: SampleGenerator(
            STYLES.load_bundled(style),
            GeneratorOptions(backend="neural", image_format=image_format),
            context.device_config,
        )
        for image_format in set(image_formats)
    }
    for image_format in image_formats:
        replay_images = staticmethod(partial(_replay_images, iter(images)))
        with (
            tempfile.TemporaryDirectory() as directory,
            patch.object(UNetSynthesizer, "synthesize_images", replay_images),
        ):
            start_time, start_cpu_time = time.time(), time.process_time()
            samples = generators[image_format].generate_samples("0", enumerate(graphs), DEFAULT_SIZE, 0)
            write_shard(Path(directory), 0, samples)
            yield start_time, time.time(), time.process_time() - start_cpu_time


def _replay_images(images: Iterator[np.ndarray], inputs: Sequence[GeneratorInput]) -> list[GeneratedImage]:
    return [GeneratedImage(next(images), generator_input.layout) for generator_input in inputs]


def main(count: int = 80, style: str = "bdd100k", graphs: Path | None = None) -> None:
    from benchmarks.host_cost import write_shards  # A child process cannot import it from `__main__`.

    cv2.setNumThreads(1)
    console.quiet = True

    def print_cost(title: str, cpu_times: Sequence[float]) -> None:
        print(f"{title:32}{statistics.median(cpu_times) / count * 1000:6.2f} ms", flush=True)

    def time_export(export_samples: Callable[[Path], None]) -> float:
        with tempfile.TemporaryDirectory() as output_directory:
            start_time = time.process_time()
            export_samples(Path(output_directory))
            return time.process_time() - start_time

    with use_temporary_home() as directory:
        fill_collection("streets", count, graphs)
        options = "--style", style, "--size", DEFAULT_SIZE, "--format", "shards", "--out", directory / "out"
        run_command("generate", "streets", *options)
        run_passes = partial(map_in_subprocesses, partial(write_shards, directory / "out", style))
        for image_format in ("png", "jpeg"):
            passes = list(run_passes([image_format] * _REPEAT_COUNT, 1))
            print_cost(f"graph to shard, with {image_format}", [cpu_time for _, _, cpu_time in passes])
        for process_count in sorted({1, CORE_COUNT}):
            # The first two passes of each process warm it up, and let the others start.
            passes = list(run_passes(["png"] * _REPEAT_COUNT * process_count, process_count))[2 * process_count :]
            seconds = max(end for _, end, _ in passes) - min(start for start, _, _ in passes)
            print(f"{f'{process_count} processes':32}{len(passes) * count / seconds:6.0f} images/s", flush=True)
        batch = open_batch(directory / "out").images
        for name, format_spec in EXPORT_FORMATS.items():
            print_cost(f"export as {name}", [time_export(partial(format_spec.export_samples, batch)) for _ in range(3)])


if __name__ == "__main__":
    typer.run(main)
