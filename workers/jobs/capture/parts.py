"""Splitting a queued capture across workers.

Parts are rendered concurrently into the job's storage. They are added to the collection in frame order, so the
collection equals that of a single worker.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import batched
from typing import Any

import pydantic

from graphgen.graphs import build_packed_graph
from scenemill.core.class_counts import GraphCounts
from scenemill.core.graph import PackedGraph
from scenemill.core.schema import compute_digest
from scenemill.runtime.progress import get_progress_callback, logger
from sim_bridge.source import FrameSource
from workers.jobs.base import JobExecution
from workers.jobs.capture.frames import capture_frames
from workers.jobs.capture.result import CaptureResult
from workers.store.collections import add_graphs, list_captures, open_capture
from workers.store.jobs import get_job_work_directory
from workers.store.models import CollectionRow

FRAMES_PER_PART = 400
"""A multiple of the frames in one procedural town, so that no town is built twice."""
_MAX_PART_COUNT = 2000
_GRAPHS_PER_COMMIT = 1000


class _CapturePart(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")

    graphs: list[tuple[PackedGraph, GraphCounts]]
    diagnostics: dict[str, int]


def compute_part_size(frame_count: int, max_part_count: int) -> int:
    """The smallest multiple of FRAMES_PER_PART that gives at most `max_part_count` parts."""
    return FRAMES_PER_PART * math.ceil(frame_count / (FRAMES_PER_PART * max_part_count))


def plan_parts(job: JobExecution[Any], source: FrameSource, collection: str) -> list[list[int]]:
    """Returns the [start, stop] of each part of the missing frames, or nothing if one task should capture them."""
    if job.is_local or source.exclusive_resource or not source.supports_random_access:
        return []
    stored_count = _get_stored_frame_count(job, source, collection)
    if source.frame_count - stored_count < 2 * FRAMES_PER_PART:
        return []
    part_size = compute_part_size(source.frame_count, _MAX_PART_COUNT)
    starts = range(stored_count - stored_count % part_size, source.frame_count, part_size)
    return [[max(start, stored_count), min(start + part_size, source.frame_count)] for start in starts]


def render_part(job: JobExecution[Any], source: FrameSource, collection: str, start: int, stop: int) -> None:
    if _get_stored_frame_count(job, source, collection) >= stop:  # Another job has captured the same frames.
        return
    graphs: list[tuple[PackedGraph, GraphCounts]] = []
    with closing(source.map_frames(build_packed_graph, range(start, stop))) as packed_graphs:
        for graph in packed_graphs:
            get_progress_callback().report_progress(len(graphs) / (stop - start))
            graphs.append(graph)
    files = job.context.store.files
    directory, _, filename = _get_part_path(job, source, start).rpartition("/")
    with files.create_temp_directory() as temp_directory:
        part = _CapturePart(graphs=graphs, diagnostics=+source.diagnostics)
        (temp_directory / filename).write_text(part.model_dump_json(), encoding="utf-8")
        get_progress_callback().verify_lease()
        files.upload(directory, [temp_directory / filename])


def complete_capture(
    job: JobExecution[Any],
    source: FrameSource,
    collection: str,
    parts: list[list[int]],
    on_first_commit: Callable[[list[PackedGraph]], None] | None = None,
    is_temporary: bool = False,
    frame_count: int | None = None,
) -> CaptureResult:
    """Adds the rendered `parts` to the collection, and captures whatever else it lacks of `frame_count` frames."""
    frame_count = frame_count or source.frame_count
    parts = [part for part in parts if part[1] <= frame_count]
    store = job.context.store
    capture_row = open_capture(store, collection, source.settings, is_temporary)
    added_count = 0
    diagnostics = Counter[str]()
    for start, stop in parts:
        path = _get_part_path(job, source, start)
        if not (start <= capture_row.frame_count < stop and store.files.exists(path)):
            continue
        part = _CapturePart.model_validate_json(store.files.read_bytes(path))
        diagnostics.update(part.diagnostics)
        for graphs in batched(part.graphs[capture_row.frame_count - start :], _GRAPHS_PER_COMMIT):
            added_count += add_graphs(store, capture_row, list(graphs))
        store.files.remove(path)
        get_progress_callback().report_progress(stop / source.frame_count)
    if parts and capture_row.frame_count >= frame_count:
        logger.info("Captured %d frames in %d parts", frame_count - parts[0][0], len(parts))
        return CaptureResult(
            collection=collection,
            added_count=added_count,
            captured_count=capture_row.frame_count,
            diagnostics=diagnostics,
        )
    result = capture_frames(job.context, source, collection, on_first_commit, is_temporary, frame_count)
    diagnostics.update(result.diagnostics)
    return result.model_copy(update={"added_count": added_count + result.added_count, "diagnostics": dict(diagnostics)})


def _get_stored_frame_count(job: JobExecution[Any], source: FrameSource, collection: str) -> int:
    store = job.context.store
    row = store.find(CollectionRow, name=collection)
    digest = compute_digest(source.settings)
    return sum(capture.frame_count for capture in list_captures(store, row) if capture.digest == digest) if row else 0


def _get_part_path(job: JobExecution[Any], source: FrameSource, start: int) -> str:
    assert job.row
    return f"{get_job_work_directory(job.row)}/captures/{compute_digest(source.settings)}-{start}.json"
