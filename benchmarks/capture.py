"""`capture` at 512x256, from source to stored graph."""

import typer

from benchmarks.runs import DATA_DIRECTORY, run_command, use_temporary_home
from devtools.carla_standin.control import start_stand_in


def main(count: list[int] = [1000], source: list[str] = ["streets", "town03", "live"]) -> None:  # noqa: B006
    for name in source:
        for frame_count in count:
            with use_temporary_home(), start_stand_in(spawn_points=50) as server:
                source_spec = {
                    "town03": f"opendrive:{DATA_DIRECTORY}/opendrive/carla/Town03.xodr.gz",
                    "live": server.url,
                }.get(name, name)
                run = run_command(
                    "capture", source_spec, "--collection", "timed", "--count", frame_count, "--seed", 102
                )
                stored = run_command("graphs", "stats", "timed").result
                line = f"{name}, {stored['graphs']} frames: {frame_count / run.seconds:.1f} frames/s, "
                line += f"{stored['bytes_a_graph'] / 1000:.1f} KB per graph, peak {run.peak_gb:.2f} GB"
                if name == "live":
                    render_seconds = server.get_state()["render_seconds"]
                    capture_ms, render_ms = (
                        1000 * (run.seconds - render_seconds) / frame_count,
                        1000 * render_seconds / frame_count,
                    )
                    line += f", {capture_ms:.1f} ms per frame on top of the stand-in's {render_ms:.1f}"
                print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
