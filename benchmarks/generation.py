"""`generate` at 512x256 as a command, start-up and export included, against the CUT-style forward pass."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.runs import fill_collection, measure_cut_baseline, run_command, run_python, use_temporary_home
from scenemill.core.size import DEFAULT_SIZE

_STYLE_SCRIPT = "import sys; from benchmarks.generation import write_untrained_style as w; w(*sys.argv[1:]); print({})"


def write_untrained_style(size: str, directory: str) -> None:
    """The `bdd100k` style with a random network of another size, which is as fast as a trained one."""
    from generator.backends.unet.conditioning import InputFormat
    from generator.backends.unet.network import GeneratorUNet
    from scenemill.training.checkpoint import export_weights
    from workers.model_registry import STYLES

    style = STYLES.load_bundled("bdd100k")
    card = style.card.model_copy(update={"generator": style.card.generator.model_copy(update={"size": size})})
    weights = export_weights(GeneratorUNet(InputFormat(len(card.labels)), size))
    Path(directory).mkdir()
    replace(style, card=card, generator_weights=weights).save(Path(directory))


def main(
    count: int = 600,
    size: Annotated[list[str], typer.Option(help="Of the network.")] = ["small"],  # noqa: B006
    export_format: Annotated[str, typer.Option("--format")] = "cityscapes",
    device: str = "auto",
    graphs: Annotated[Path | None, typer.Option(help="Graph files to repeat, where Open3D is missing.")] = None,
) -> None:
    with use_temporary_home() as directory:
        fill_collection("streets", count, graphs)
        baseline = measure_cut_baseline(device)
        for network_size in size:
            style = "bdd100k" if network_size == "small" else directory / network_size
            if network_size != "small":
                run_python(_STYLE_SCRIPT, network_size, style)
            options = "--style", style, "--size", DEFAULT_SIZE, "--format", export_format, "--device", device
            start_time = time.time()
            run = run_command("generate", "streets", "--count", count, *options, "--out", directory / "out")
            rate = count / run.seconds
            print(f"{network_size}, {count} images: {run.seconds:.1f} s, {rate:.1f} images/s,", end=" ")
            print(f"{rate / baseline:.1f} times CUT, {run.cpu_seconds / count * 1000:.1f} ms of CPU an image,", end=" ")
            print(f"peak {run.peak_gb:.2f} GB")
            (batch_directory,) = directory.glob(f"home/files/*/batches/{run.result['batch']['id']}")
            end_times = sorted(path.stat().st_mtime - start_time for path in batch_directory.glob("shard-*.jsonl"))
            print(f"  Shards were stored from {end_times[0]:.1f} s to {end_times[-1]:.1f} s", flush=True)
            # Concurrent shards end in waves, so only many waves give a rate.
            if len(end_times) >= 64:
                first, last = len(end_times) // 5, 4 * len(end_times) // 5
                shard_rate = (last - first) / (end_times[last] - end_times[first])
                print(f"  Middle shards: {shard_rate * run.result['batch']['shard_samples']:.0f} images/s", flush=True)
            shutil.rmtree(directory / "out")
            shutil.rmtree(batch_directory)


if __name__ == "__main__":
    typer.run(main)
