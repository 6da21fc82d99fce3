"""Runs and times scenemill as a user would: in a new process, start-up included."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scenemill.core.schema import compute_digest

DATA_DIRECTORY = Path(os.environ.get("SCENEMILL_TEST_DATA", "../shared/data")).absolute()
CAMVID = f"camvid:{DATA_DIRECTORY / 'camvid'}"
BDD100K = f"bdd100k:{DATA_DIRECTORY / 'bdd100k_seg'}"


@dataclass(frozen=True)
class TimedRun:
    result: dict[str, Any]
    seconds: float
    peak_gb: float
    cpu_seconds: float = 0


def run_python(script: str, *arguments: object) -> TimedRun:
    """`script` prints one JSON document."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, arguments))}")
    seconds = time.perf_counter() - started
    return TimedRun(json.loads(output), seconds, usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime)


def run_command(*arguments: object) -> TimedRun:
    return run_python("import sys; from frontend.cli import main; sys.exit(main())", *arguments, "--json")


def fill_collection(name: str, count: int, graph_directory: Path | None = None) -> None:
    """Store `count` graphs: copies, under new ids, of up to 200 captured ones or of those in `graph_directory`."""
    from graphgen.graphs import count_classes
    from workers.context import JobContext
    from workers.store import collections

    source_name = f"{name}-originals"
    if graph_directory:
        run_command("graphs", "import", graph_directory, "--collection", source_name)
    else:
        options = "--style", "bdd100k", "--size", "512x256", "--count", min(count, 200), "--seed", 101
        run_command("capture", "streets", "--collection", source_name, *options)
    store = JobContext().store
    source = collections.find_collection(store, source_name)
    graphs = collections.load_graphs(store, collections.list_graph_row_ids(store, source))
    originals = itertools.cycle([(graph, count_classes(graph.unpack())) for graph in graphs])
    copies = (
        (replace(graph, id=compute_digest(graph.id, index)[:15]), counts)
        for index, (graph, counts) in enumerate(itertools.islice(originals, count))
    )
    capture = collections.open_capture(store, name, collections.list_captures(store, source)[0].settings)
    for chunk in itertools.batched(copies, 1000):
        collections.add_graphs(store, capture, list(chunk))


def measure_cut_baseline(device: str) -> float:
    """Returns images per second in the faster precision."""
    rates = run_python("import runpy; runpy.run_module('benchmarks.cut', run_name='__main__')", device).result
    print("CUT-style forward pass:", ", ".join(f"{rate:.2f} images/s in {name}" for name, rate in rates.items()))
    return max(rates.values())


@contextmanager
def use_temporary_home() -> Iterator[Path]:
    """An empty home, so that no batch or trained model is cached."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(SCENEMILL_HOME=f"{directory}/home", SCENEMILL_DATABASE_URL="", SCENEMILL_STORAGE_URL="")
        yield Path(directory)
