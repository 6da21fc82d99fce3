"""CPU time of `augment` and of the `exemplars` back end, against a checkout of another release.

Start-up is included. Building the object bank is not.
"""

import os
from contextlib import chdir
from pathlib import Path

import typer

from benchmarks.runs import CAMVID, run_command, use_temporary_home
from workers.jobs.object_banks import OBJECT_CACHE_DIRECTORY
from workers.store.settings import read_settings


def main(
    baseline_directory: Path, style_directory: Path, generated_count: int = 300, augmented_count: int = 500
) -> None:
    """Both releases must be able to open the style in STYLE_DIRECTORY, which needs exemplars."""
    commands = {
        "exemplars": ("generate", "streets", "--style", style_directory.absolute(), "--painter", "exemplars"),
        "augment": ("augment", CAMVID, "--add", "person=2,bicyclist=1"),
    }
    counts = {"exemplars": generated_count, "augment": augmented_count}
    bank_cache = read_settings().home / "work" / OBJECT_CACHE_DIRECTORY
    bank_cache.mkdir(parents=True, exist_ok=True)
    for checkout in (baseline_directory.absolute(), Path.cwd()):
        os.environ["PYTHONPATH"] = str(checkout)
        with use_temporary_home() as directory, chdir(checkout):
            (directory / "home/work").mkdir(parents=True)
            (directory / "home/work" / OBJECT_CACHE_DIRECTORY).symlink_to(bank_cache)
            run_command("capture", "streets", "--collection", "streets", "--count", generated_count, "--seed", 101)
            for name, command in commands.items():
                # The first run fills the caches of bytecode and of the object bank.
                for count in (1, counts[name]):
                    run = run_command(
                        *command, "--count", count, "--device", "cpu", "--out", directory / f"{name}{count}"
                    )
                print(f"{checkout}: {name}, {count} images in {run.cpu_seconds:.1f} s of CPU time", flush=True)


if __name__ == "__main__":
    typer.run(main)
