"""The service on real Redis and PostgreSQL: submissions, listing, the cost of queueing, and a second worker."""

import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import sqlalchemy as sa
import typer

from benchmarks.runs import run_command, use_temporary_home
from devtools import servers
from devtools.servers import SCENEMILL_COMMAND, Process
from scenemill.client import Client
from workers.services.access import open_store
from workers.store.models import JobRow

app = typer.Typer(add_completion=False)


@contextmanager
def _start_service() -> Iterator[str]:
    redis_port, port = servers.find_free_port(), servers.find_free_port()
    with use_temporary_home(), servers.start_postgres() as database, servers.start_redis(redis_port):
        os.environ["SCENEMILL_DATABASE_URL"] = database.create_database()
        os.environ["SCENEMILL_BROKER_URL"] = f"redis://127.0.0.1:{redis_port}"
        os.environ["SCENEMILL_TOKEN"] = run_command("tokens", "create").result["token"]
        with Process(*SCENEMILL_COMMAND, "serve", "--port", port, port=port):
            yield f"http://127.0.0.1:{port}"


def _measure_listing(http: httpx.Client) -> str:
    oldest_page = {"cursor": 60}
    queries = {"newest": {}, "oldest": oldest_page, "queued": {"state": "queued"}, "failed": {"state": "failed"}}
    times = {
        name: [http.get("jobs", params=query).raise_for_status().elapsed for _ in range(30)]
        for name, query in queries.items()
    }
    return ", ".join(f"{name} {np.median(elapsed).total_seconds() * 1000:.0f} ms" for name, elapsed in times.items())


@app.command("api")
def measure_api(submissions: int = 1000, clients: int = 16, jobs: int = 100_000) -> None:
    """The clients share the machine with the server and its database."""
    with _start_service() as url:
        headers = {"Authorization": f"Bearer {os.environ['SCENEMILL_TOKEN']}"}
        connections = [httpx.Client(base_url=f"{url}/v1", headers=headers) for _ in range(clients)]

        def submit_jobs(first: int) -> list[httpx.Response]:
            return [
                connections[first].post(
                    "jobs", json={"capture": {}, "seed": seed}, headers={"Idempotency-Key": str(seed)}
                )
                for seed in range(first, submissions, clients)
            ]

        with ThreadPoolExecutor(clients) as threads:
            responses = [
                response.raise_for_status() for chunk in threads.map(submit_jobs, range(clients)) for response in chunk
            ]
        seeds = sorted(job["seed"] for job in Client(url).items("jobs", limit=500))
        median, p99 = np.percentile([response.elapsed.total_seconds() * 1000 for response in responses], (50, 99))
        print(
            f"{submissions} submissions: median {median:.0f} ms, p99 {p99:.0f} ms;",
            f"each stored once: {seeds == list(range(submissions))}",
        )
        print(f"Listing at {submissions} jobs: {_measure_listing(connections[0])}")

        store = open_store()
        values = {"team_id": store.team_id, "kind": "batch", "name": "old", "request": {"capture": {}}, "uses": []}
        with store.begin_write() as session:
            session.execute(
                sa.insert(JobRow),
                [values | {"uid": uuid.uuid4().hex, "state": "cancelled"} for _ in range(jobs - submissions)],
            )
        print(f"Listing at {jobs} jobs: {_measure_listing(connections[0])}")


def _time_batch_job(client: Client, count: int, seed: int, **generate: object) -> float:
    started = time.perf_counter()
    client.wait(
        client.submit({"collection": "town", "seed": seed, "sample": {"count": count}, "generate": generate})["id"]
    )
    return time.perf_counter() - started


@app.command("workers")
def measure_workers(count: int = 2000, count_on_one_core: int = 1024) -> None:
    """The first comparison includes start-up on both sides. The one-core workers generate a small batch first."""
    with _start_service() as url, Client(url) as client:
        run_command("capture", "streets", "--collection", "town", "--count", count)
        with tempfile.TemporaryDirectory() as out:
            local_seconds = run_command(
                "generate", "town", "--count", count, "--format", "shards", "--out", out
            ).seconds
        with Process(*SCENEMILL_COMMAND, "worker"):
            queued_seconds = _time_batch_job(client, count, seed=1)
        print(
            f"{count} images: {local_seconds:.1f} s by `generate`,",
            f"{queued_seconds:.1f} s queued ({queued_seconds / local_seconds - 1:+.1%})",
            flush=True,
        )

        seconds = []
        with ExitStack() as stack:
            for index, core in enumerate(sorted(os.sched_getaffinity(0))[:2]):
                stack.enter_context(Process("taskset", "--cpu-list", core, *SCENEMILL_COMMAND, "worker"))
                _time_batch_job(client, 128, seed=10 + index, shard_samples=8)
                seconds.append(_time_batch_job(client, count_on_one_core, seed=20 + index))
        print(
            f"{count_on_one_core} images: {seconds[0]:.1f} s on one one-core worker,",
            f"{seconds[1]:.1f} s on two ({seconds[0] / seconds[1]:.2f} times)",
        )


if __name__ == "__main__":
    app()
