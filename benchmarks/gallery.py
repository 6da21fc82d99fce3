"""The gallery page of a large batch, whose samples are copies of a few generated ones."""

import itertools
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import typer
from fastapi.testclient import TestClient

from benchmarks.runs import use_temporary_home
from frontend.api.app import create_app
from scenemill.batches.manifest import BatchPlan, Manifest
from scenemill.batches.samples import Sample
from scenemill.batches.shards import ShardedBatch
from workers.jobs.batch.generation import finalize_batch, store_shard
from workers.services.access import open_store
from workers.services.local_jobs import run_job
from workers.store import sample_index
from workers.store.batches import begin_batch, find_batch, get_batch_directory
from workers.store.models import SelectionRow, StyleRow

_DISTINCT_SAMPLE_COUNT = 16
_WARM_REQUEST_COUNT = 9
app = typer.Typer(add_completion=False)


def _synthesize_batch(sample_count: int, size: str) -> str:
    recipe = {"capture": {"count": _DISTINCT_SAMPLE_COUNT, "size": "512x256"}, "generate": {"size": size}}
    manifest = Manifest.model_validate(run_job(recipe, None, "cpu").to_json()["batch"])
    store = open_store()
    row = find_batch(store, manifest.id)
    directory = store.files.get_cached_directory(get_batch_directory(manifest.id))
    samples = itertools.cycle(ShardedBatch(directory, manifest).iter_samples())

    def copy_samples(indices: range) -> Iterator[Sample]:
        for index, sample in zip(indices, samples, strict=False):
            yield replace(sample, record=sample.record.model_copy(update={"index": index, "name": f"copy_{index}"}))

    plan = BatchPlan(**{name: getattr(manifest, name) for name in BatchPlan.model_fields} | {"count": sample_count})
    selection = store.get(SelectionRow, row.selection_id)
    begin_batch(store, plan, "large", selection, store.get(StyleRow, row.style_id), None)
    for shard_index in range(len(plan.shards)):
        store_shard(store, plan, shard_index, copy_samples)
    return finalize_batch(store, plan, selection).id


def _print_times(title: str, send_request: Callable[[], object], request_count: int = 1) -> None:
    cpu_times, wall_times = [], []
    for _ in range(request_count):
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        send_request()
        cpu_times.append(time.process_time() - cpu_start)
        wall_times.append(time.perf_counter() - wall_start)
    print(f"{title}: {statistics.median(cpu_times):.3f} s of CPU, {statistics.median(wall_times):.3f} s elapsed")


@app.command()
def measure_gallery(sample_count: int = 10_000, size: str = "128x64") -> None:
    """The page's HTML does not depend on `size`, which is small to limit the disk space."""
    with use_temporary_home() as directory:
        batch_id = _synthesize_batch(sample_count, size)
        with TestClient(create_app(), "http://127.0.0.1", client=("127.0.0.1", 50000)) as http:

            def request_page() -> object:
                return http.get(f"/batches/{batch_id}?class=pedestrian").raise_for_status()

            _print_times("First request of the server", request_page)
            sample_index.clear_cache()
            _print_times("Cold, with the index read from storage", request_page)
            _print_times("Warm", request_page, _WARM_REQUEST_COUNT)
            (index_directory,) = directory.glob(f"home/files/*/batches/{batch_id}/.index")
            shutil.rmtree(index_directory)
            sample_index.clear_cache()
            _print_times("Once for a batch of an earlier release, which has no index", request_page)


if __name__ == "__main__":
    app()
