"""Every feature through the command, the API and Python, at a usual size and ten times that, with peak memory.

A row is FEATURE/VARIANT/INTERFACE/SCALE, such as `generate/bdd100k-1024x512/api/x10`.
Commands and Python start a new process, and their times include that. The API's worker is already running.
"""

import itertools
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import httpx
import typer

from benchmarks.runs import (
    BDD100K,
    CAMVID,
    TimedRun,
    fill_collection,
    run_command,
    run_python,
    use_temporary_home,
)
from devtools.servers import SCENEMILL_COMMAND, Process, find_free_port
from scenemill.client import Client
from scenemill.core.size import DEFAULT_SIZE, Size

_RUN_SCRIPT = "import json, sys, scenemill; print(json.dumps(scenemill.run(json.loads(sys.argv[1]), *sys.argv[2:])))"
_RENDER_SCRIPT = "import json, sys, scenemill; print(json.dumps(scenemill.render(*sys.argv[1:])))"
_GRAPH = "examples/two-cars.json"
_DATASETS = {"camvid": CAMVID, "bdd100k": BDD100K}
_ADDITIONS = {"camvid": "person=2,bicyclist=1", "bdd100k": "person=2,rider=1"}
_SIZES = DEFAULT_SIZE, Size(1024, 512), Size(2048, 1024)
_SEEDS = itertools.count(101)
"""Every run has its own seed, so no batch or model is cached."""


class Job(NamedTuple):
    """One job, as a command's arguments and as the values that the API and Python take."""

    arguments: tuple[object, ...]
    values: dict[str, Any]
    unit: str
    count: int


@dataclass
class SpeedBenchmark:
    """Creates the inputs of a row when it is first run, outside its time."""

    directory: Path
    device: str
    usual_count: int
    graph_directory: Path | None
    exit_stack: ExitStack
    _inputs: dict[object, Any] = field(default_factory=dict)

    @property
    def output_directory(self) -> Path:
        shutil.rmtree(output_directory := self.directory / "out", ignore_errors=True)
        return output_directory

    @cached_property
    def collection(self) -> str:
        fill_collection("town", 10 * self.usual_count, self.graph_directory)
        return "town"

    @cached_property
    def server(self) -> tuple[Process, str]:
        port = find_free_port()
        process = Process(*SCENEMILL_COMMAND, "serve", "--port", port, "--device", self.device, port=port)
        self.exit_stack.enter_context(process)
        url = f"http://127.0.0.1:{port}"
        client = Client(url)
        client.wait(client.submit({"collection": self.collection, "sample": {"count": 1}})["id"])
        return process, url

    def register_dataset(self, name: str) -> str:
        if name not in self._inputs:
            self._inputs[name] = run_command("datasets", "add", name, _DATASETS[name], "--in-place")
        return name

    def get_batch_id(self, style: str, size: Size, count: int) -> str:
        key = style, size, count
        if key not in self._inputs:
            self._inputs[key] = self.time_command(self.make_generation(style, size, count)).result["batch"]["id"]
        return self._inputs[key]

    def time_command(self, job: Job) -> TimedRun:
        return run_command(*job.arguments)

    def time_python_job(self, job: Job) -> TimedRun:
        return run_python(_RUN_SCRIPT, json.dumps(job.values), self.output_directory, self.device)

    def time_queued_job(self, job: Job) -> TimedRun:
        """From submission to success. The memory is the worker's."""
        server, url = self.server
        worker, client = Path(f"/proc/{server.list_children()[0]}"), Client(url)
        (worker / "clear_refs").write_text("5")
        started = time.perf_counter()
        finished_job = client.wait(client.submit(job.values)["id"])
        peak_kb = int((worker / "status").read_text().partition("VmHWM:")[2].split()[0])
        return TimedRun(finished_job["result"], time.perf_counter() - started, peak_kb * 1024 / 1e9)

    def make_capture(self, source: str, size: Size | None, count: int) -> Job:
        seed = next(_SEEDS)
        source = self.register_dataset(source) if source in _DATASETS else source
        config = {"source": source, "count": count} | ({"size": str(size)} if size else {})
        arguments = "capture", source, "--collection", f"timed-{seed}", "--count", count, "--seed", seed
        values = {"kind": "capture", "collection": f"timed-{seed}", "capture": config, "seed": seed}
        return Job((*arguments, *(("--size", size) if size else ())), values, "frames", count)

    def make_sampling(self, count: int) -> Job:
        seed = next(_SEEDS)
        values = {"kind": "sample", "collections": self.collection, "count": count, "seed": seed}
        return Job(("sample", self.collection, "--count", count, "--seed", seed), values, "graphs", count)

    def make_generation(self, style: str, size: Size, count: int, layout: str = "exact") -> Job:
        config = {"style": style, "size": str(size), "layout": layout}
        arguments = "generate", self.collection, "--count", count, *(f"--{key}={config[key]}" for key in config)
        values = {"collection": self.collection, "sample": {"count": count}, "generate": config}
        return self._add_common_options(Job((*arguments, "--out", self.output_directory), values, "images", count))

    def make_augmentation(self, dataset: str, count: int) -> Job:
        config = {"dataset": self.register_dataset(dataset), "add": _ADDITIONS[dataset], "count": count}
        arguments = "augment", dataset, "--add", config["add"], "--count", count, "--out", self.output_directory
        return self._add_common_options(Job(arguments, {"augment": config}, "images", count))

    def make_export(self, size: Size, count: int) -> Job:
        batch_id = self.get_batch_id("bdd100k", size, count)
        arguments = "batches", "export", batch_id, "--format", "coco", "--out", self.output_directory
        return Job(arguments, {"kind": "export", "batch": batch_id, "format": "coco"}, "images", count)

    def make_score(self, dataset: str, steps: int) -> Job:
        batch_id = self.get_batch_id(self.register_dataset(dataset), DEFAULT_SIZE, self.usual_count)
        settings = {"preset": "quick", "steps": steps, "realism": 0}
        arguments = "score", batch_id, "--val", dataset, *(f"--set={key}={settings[key]}" for key in settings)
        values = {"kind": "score", "batches": batch_id, "score": {"val": dataset, **settings}}
        return self._add_common_options(Job((*arguments, "--out", self.output_directory), values, "steps", steps))

    def make_improvement(self, dataset: str, steps: int) -> Job:
        settings = {"preset": "quick", "steps": steps, "realism": 0}
        options = "--style", dataset, "--count", self.usual_count, *(f"--set={key}={settings[key]}" for key in settings)
        values = {
            "kind": "improve",
            "improve": {"dataset": self.register_dataset(dataset), "count": self.usual_count},
            "generate": {"style": dataset},
            "score": settings,
        }
        arguments = "improve", dataset, *options, "--out", self.output_directory
        return self._add_common_options(Job(arguments, values, "steps", steps))

    def make_style_training(self, dataset: str, steps: int) -> Job:
        name = f"timed-{next(_SEEDS)}"
        values = {"kind": "style", "name": name, "labelled": self.register_dataset(dataset), "steps": steps}
        arguments = "style", "train", name, "--labelled", dataset, "--steps", steps
        return self._add_common_options(Job(arguments, values, "steps", steps))

    def make_layout_training(self, steps: int) -> Job:
        name = f"timed-{next(_SEEDS)}"
        values = {"kind": "layout", "name": name, "collections": self.collection, "steps": steps}
        arguments = "layout", "train", self.collection, "--name", name, "--steps", steps
        return self._add_common_options(Job(arguments, values, "steps", steps))

    def _add_common_options(self, job: Job) -> Job:
        seed = next(_SEEDS)
        arguments = *job.arguments, "--seed", seed, "--device", self.device
        return job._replace(arguments=arguments, values=job.values | {"seed": seed})


def iter_features(benchmark: SpeedBenchmark) -> Iterator[tuple[str, Callable[[int], Job], int]]:
    """Yield FEATURE/VARIANT, the job for a count, and the usual count. Larger images come in smaller counts."""
    count, steps = benchmark.usual_count, max(1, benchmark.usual_count // 10)
    for size in _SIZES:
        image_count = math.ceil(count * math.prod(DEFAULT_SIZE) / math.prod(size))
        yield f"capture/streets-{size}", partial(benchmark.make_capture, "streets", size), image_count
        for style in _DATASETS:
            yield f"generate/{style}-{size}", partial(benchmark.make_generation, style, size), image_count
        yield f"export/coco-{size}", partial(benchmark.make_export, size), image_count
    yield "generate/predicted", partial(benchmark.make_generation, "bdd100k", DEFAULT_SIZE, layout="predicted"), count
    yield "sample/match", benchmark.make_sampling, count
    yield "layout/streets", benchmark.make_layout_training, steps
    for dataset in _DATASETS:
        # Ten times this count does not exceed CamVid's 367 images.
        yield f"capture/{dataset}", partial(benchmark.make_capture, dataset, None), min(count, 36)
        yield f"augment/{dataset}", partial(benchmark.make_augmentation, dataset), count
        yield f"score/{dataset}", partial(benchmark.make_score, dataset), steps
        yield f"style/{dataset}", partial(benchmark.make_style_training, dataset), steps
        yield f"improve/{dataset}", partial(benchmark.make_improvement, dataset), steps


def list_interactive_calls(benchmark: SpeedBenchmark) -> dict[str, Callable[[], object]]:
    def list_remote_jobs() -> None:
        os.environ["SCENEMILL_URL"] = benchmark.server[1]
        run_command("jobs", "list")
        del os.environ["SCENEMILL_URL"]

    def add_car_in_editor() -> None:
        url = benchmark.server[1]
        form = {"graph": Path(_GRAPH).read_text(), "action": "add", "class_name": "car", "seed": next(_SEEDS)}
        http.post(f"{url}/editor", data=form, headers={"origin": url}).raise_for_status()

    def get_gallery_page() -> None:
        batch_id = benchmark.get_batch_id("bdd100k", DEFAULT_SIZE, benchmark.usual_count)
        http.get(f"{benchmark.server[1]}/batches/{batch_id}").raise_for_status()

    http = httpx.Client(timeout=60)
    device = benchmark.device
    return {
        "help/command": lambda: subprocess.run([*SCENEMILL_COMMAND, "--help"], capture_output=True, check=True),
        "jobs/command": lambda: run_command("jobs", "list"),
        "jobs/api": list_remote_jobs,
        "render/command": lambda: run_command(
            "render", _GRAPH, "--device", device, "--out", benchmark.output_directory
        ),
        "render/python": lambda: run_python(_RENDER_SCRIPT, _GRAPH, benchmark.output_directory, device),
        "editor/api": add_car_in_editor,
        "gallery/api": get_gallery_page,
    }


def iter_rows(benchmark: SpeedBenchmark) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each row's name, and a function that runs it and returns its result."""

    def time_job(time_interface: Callable[[Job], TimedRun], make_job: Callable[[int], Job], count: int) -> str:
        job = make_job(count)
        run = time_interface(job)
        cpu_time = f", {run.cpu_seconds:.1f} s of CPU" if run.cpu_seconds else ""
        return f"{count} {job.unit} in {run.seconds:.1f} s{cpu_time}, peak {run.peak_gb:.2f} GB"

    def time_latency(call: Callable[[], object]) -> str:
        end_times = [(call(), time.perf_counter())[1] for _ in range(6)]
        return f"{statistics.median(end - start for start, end in itertools.pairwise(end_times)):.2f} s, median of 5"

    def run_script(module: str, *arguments: object) -> str:
        script = f"from benchmarks.{module} import main; main{arguments}"
        return subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout

    interfaces = {
        "command": benchmark.time_command,
        "api": benchmark.time_queued_job,
        "python": benchmark.time_python_job,
    }
    for feature, make_job, count in iter_features(benchmark):
        for (interface, time_interface), scale in itertools.product(interfaces.items(), (1, 10)):
            yield f"{feature}/{interface}/x{scale}", partial(time_job, time_interface, make_job, scale * count)
    for name, call in list_interactive_calls(benchmark).items():
        yield f"latency/{name}/x1", partial(time_latency, call)
    for scale in (1, 10):
        count = max(1, scale * benchmark.usual_count // 10)
        yield f"evaluate/2048x1024/command/x{scale}", partial(run_script, "evaluation", count)


def main(
    patterns: Annotated[list[str] | None, typer.Argument(help="Prefixes of row names, with * as a wildcard.")] = None,
    usual: int = 200,
    device: str = "auto",
    graphs: Annotated[Path | None, typer.Option(help="Graph files to repeat, where Open3D is missing.")] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Print the rows' names without running them.")] = False,
) -> None:
    with use_temporary_home() as directory, ExitStack() as exit_stack:
        for name, run_row in iter_rows(SpeedBenchmark(directory, device, usual, graphs, exit_stack)):
            if any(fnmatch(f"{name}/", f"{pattern}/*") for pattern in patterns or ["*"]):
                print(name if list_only else f"{name}: {run_row().strip()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
