"""Runs the API and a worker inside the test's process."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx

from frontend.api.app import create_app
from graphgen.graphs import build_scene_graph
from scenemill.client import Client
from tests.fakes import make_flat_frame
from workers.jobs.tasks import QUEUES
from workers.queue.runner import TaskRunner
from workers.services.access import open_store
from workers.services.graph_files import store_graph

TINY_GENERATION = {"size": "64x32", "shard_samples": 2}
QUICK_SCORE = {
    "preset": "quick",
    "steps": 2,
    "minibatch": 2,
    "width": 64,
    "crop": "32x32",
    "model": "fpn-14",
    "realism": 0,
}


def make_client(retry_timeout_s=0):
    asgi_transport = httpx.ASGITransport(create_app(is_private=True))

    async def handle_request(request):
        response = await asgi_transport.handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

    # In another thread, because Playwright runs an event loop in the test's.
    executor = ThreadPoolExecutor()
    transport = httpx.MockTransport(lambda request: executor.submit(asyncio.run, handle_request(request)).result())
    return Client("http://localhost", retry_timeout_s=retry_timeout_s, transport=transport)


def add_test_graphs(count=8, context=None):
    """Fill the collection `town` with graphs of one car each."""
    store = context.store if context else open_store()
    for index in range(count):
        store_graph(build_scene_graph(make_flat_frame(("car", 1, (0, 40, 8 + 2 * index, 70), 9.0))), "town", store)


def make_recipe(count=4, **overrides):
    return {"collection": "town", "sample": {"count": count}, "generate": TINY_GENERATION, **overrides}


def make_runner(queues=QUEUES):
    return TaskRunner(open_store(), queues, "cpu")


def run_queued_job(client, job):
    """Submit the job, drain the queues, and return the job's final state."""
    job_id = client.submit(job)["id"]
    make_runner().drain_queues()
    return client.call("GET", "jobs", job_id)


def fetch_batch_files(client, batch_id, directory):
    shutil.rmtree(directory, ignore_errors=True)
    client.download_batch_files(client.call("GET", "batches", batch_id), directory)
    return {file.name: file.read_bytes() for file in directory.iterdir()}
