"""Converting a source's frames to graphs, and storing them in a collection."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing

from graphgen.graphs import build_packed_graph, build_scene_graph
from scenemill.batches.exports import CONTACT_SHEET_SAMPLE_COUNT
from scenemill.config.recipe import CaptureConfig
from scenemill.core.class_counts import GraphCounts
from scenemill.core.graph import PackedGraph, SceneGraph
from scenemill.errors import InputError
from scenemill.runtime.progress import get_progress_callback, logger, track_progress
from sim_bridge.registry import open_source
from sim_bridge.source import FrameSource
from workers.context import JobContext
from workers.jobs.capture.result import CaptureResult
from workers.registered_sources import resolve_source_config
from workers.store.collections import add_graphs, open_capture

_MAX_GRAPHS_PER_COMMIT = 160
_COMMIT_INTERVAL_S = 10


def open_frame_source(context: JobContext, config: CaptureConfig, seed: int) -> FrameSource:
    return open_source(resolve_source_config(context.store, config, seed, context.labels, required=context.is_queued))


def get_capture_resource(context: JobContext, source: FrameSource, collection: str) -> str:
    """The resource that a capture task uses exclusively."""
    return source.exclusive_resource or f"capture {context.store.team_id} {collection}"


def capture_frames(
    context: JobContext,
    source: FrameSource,
    collection: str,
    on_first_commit: Callable[[list[PackedGraph]], None] | None = None,
    is_temporary: bool = False,
    stop: int | None = None,
) -> CaptureResult:
    """Stores the frames of `source` that `collection` does not have yet, up to the index `stop`."""
    capture_row = open_capture(context.store, collection, source.settings, is_temporary)
    missing_indices = range(capture_row.frame_count, stop or source.frame_count)
    if capture_row.frame_count:
        logger.info("Collection %s already has %d frames of this capture", collection, capture_row.frame_count)
    added_count = empty_count = 0
    pending: list[tuple[PackedGraph, GraphCounts]] = []
    try:
        with closing(source.map_frames(build_packed_graph, missing_indices)) as graphs:
            commit_deadline = time.monotonic() + _COMMIT_INTERVAL_S
            tracked_graphs = track_progress(graphs, "Capturing", len(missing_indices), transient=True)
            for frame_count, (graph, counts) in enumerate(tracked_graphs, start=1):
                get_progress_callback().report_progress((missing_indices.start + frame_count) / source.frame_count)
                pending.append((graph, counts))
                empty_count += not counts.classes
                is_overdue = time.monotonic() > commit_deadline and len(pending) >= CONTACT_SHEET_SAMPLE_COUNT
                is_last_frame = frame_count == len(missing_indices)
                if is_overdue or is_last_frame or len(pending) == _MAX_GRAPHS_PER_COMMIT:
                    chunk, pending = pending, []
                    # A street without objects has no boxes, but its mask is never entirely unlabelled.
                    is_misread = (
                        2 * empty_count > frame_count if graph.regions else is_last_frame and empty_count == frame_count
                    )
                    if is_misread and not missing_indices.start:
                        raise InputError(
                            f"{source.capture.source}: {empty_count} of {frame_count} graphs have no node, "
                            "so their labels are misread; check the source's format, version and --labels"
                        )
                    commit_deadline = time.monotonic() + _COMMIT_INTERVAL_S
                    added_count += add_graphs(context.store, capture_row, chunk)
                    if on_first_commit and len(chunk) == frame_count:
                        on_first_commit([packed_graph for packed_graph, _ in chunk])
                    if not is_last_frame:
                        get_progress_callback().allow_preemption()
    finally:
        if pending:  # Store the frames captured before a crash or Ctrl-C.
            add_graphs(context.store, capture_row, pending)
    diagnostics = source.diagnostics + Counter({"graphs without nodes": empty_count})
    diagnostics_text = "".join(f"; {name}: {count}" for name, count in diagnostics.items())
    logger.info("Captured %d frames%s", len(missing_indices), diagnostics_text)
    return CaptureResult(
        collection=collection, added_count=added_count, captured_count=capture_row.frame_count, diagnostics=diagnostics
    )


def capture_street_graphs(context: JobContext, config: CaptureConfig, seed: int) -> list[SceneGraph]:
    """Returns the graphs without storing them."""
    source = open_frame_source(context, config, seed)
    with closing(source.map_frames(build_scene_graph, range(source.frame_count))) as graphs:
        return list(track_progress(graphs, "Capturing streets", source.frame_count, transient=True))
