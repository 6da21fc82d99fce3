"""Generating a large batch while its graphs are still being captured.

A recipe that takes every captured frame needs no sampling. Its selection starts empty and grows with each capture step,
and a shard is generated once its step is done.
"""

from itertools import batched

from scenemill.core.schema import compute_digest
from scenemill.core.seeds import make_rng
from sim_bridge.source import SimulatedSource
from workers.jobs.batch.pipeline import BatchPipeline
from workers.jobs.capture import parts
from workers.store.collections import find_collection, list_graph_row_ids
from workers.store.models import SelectionRow
from workers.store.selections import FRAMES_DIGEST_KEY, add_selection, append_selected_graphs, count_selected_graphs

_MAX_UNSPLIT_STEP_COUNT = 8
"""Each step of a live capture populates the town again."""


def plan_capture_steps(pipeline: BatchPipeline, split_parts: list[list[int]], is_local: bool) -> list[int]:
    """Returns the frame count after each step, or nothing if sampling must wait for the whole capture."""
    recipe, source = pipeline.recipe, pipeline.source
    # A recording can repeat a frame, which sampling drops.
    if not isinstance(source, SimulatedSource) or source.frame_count < 2 * parts.FRAMES_PER_PART:
        return []
    sampling = recipe.sample
    if recipe.collection or sampling.require or sampling.unused or sampling.count not in (None, source.frame_count):
        return []
    if split_parts:
        return [stop for _, stop in split_parts]
    if is_local or not source.exclusive_resource:
        return [source.frame_count]
    step_size = parts.compute_part_size(source.frame_count, _MAX_UNSPLIT_STEP_COUNT)
    return [*range(step_size, source.frame_count, step_size), source.frame_count]


def create_empty_selection(pipeline: BatchPipeline) -> SelectionRow:
    store, source = pipeline.context.store, pipeline.source
    assert source
    summary = {
        "collections": pipeline.collections,
        FRAMES_DIGEST_KEY: compute_digest(pipeline.collections, source.settings, source.frame_count),
    }
    return store.find_from_previous_attempt(SelectionRow) or add_selection(store, None, [], source.frame_count, summary)


def extend_selection(pipeline: BatchPipeline, selection: SelectionRow, stop: int) -> None:
    """Adds the frames before `stop`. The order depends only on the seed, not on the steps."""
    store, seed = pipeline.context.store, pipeline.recipe.seed
    start = count_selected_graphs(store, selection)
    if start >= stop:
        return
    row_ids = list_graph_row_ids(store, find_collection(store, pipeline.collections[0]), stop - start, start)
    # Shuffled, so that the first samples are not all of one street.
    shuffled_ids = [
        row_id
        for index, block in enumerate(batched(row_ids, parts.FRAMES_PER_PART), start // parts.FRAMES_PER_PART)
        for row_id in make_rng("capture order", seed, index).permutation(block).tolist()
    ]
    summary = None
    if stop == selection.count:
        summary = pipeline.sampler.sample_graphs(pipeline.collections, seed).summary | selection.summary
    append_selected_graphs(store, selection, start, shuffled_ids, summary)
