"""`generate` at 512x256 with exemplars and with the consistency filter, against the network alone."""

import shutil
import tempfile

import typer

from benchmarks.runs import measure_cut_baseline, run_command, use_temporary_home
from benchmarks.trials import train_full_style


def main(count: int = 2000, device: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as style:
        run_command("style", "export", train_full_style(), "--with-exemplars", "--out", style)
        with use_temporary_home() as directory:
            run_command("capture", "streets", "--collection", "streets", "--count", count, "--seed", 101)
            baseline = measure_cut_baseline(device)
            for options in (["neural"], ["neural", "--check"], ["exemplars"]):
                out = "--device", device, "--out", directory / "out"
                run = run_command("generate", "streets", "--style", style, "--painter", *options, *out)
                rate, checking = count / run.seconds, run.result["batch"].get("checking", "")
                print(f"{' '.join(options)}: {rate:.1f} images/s, {rate / baseline:.1f} times the baseline,", end=" ")
                print(f"peak {run.peak_gb:.2f} GB", checking, flush=True)
                shutil.rmtree(directory / "out")


if __name__ == "__main__":
    typer.run(main)
