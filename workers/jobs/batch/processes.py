"""Generating the shards of a local job in several processes that share one GPU.

One interpreter cannot prepare and encode samples as fast as a GPU generates them. On the queue, workers do the same.
"""

import math
from collections.abc import Generator, Sequence
from functools import partial

from scenemill.batches.manifest import BatchPlan
from scenemill.runtime.child_process import map_in_subprocesses
from scenemill.runtime.parallel import CORE_COUNT
from workers.context import JobContext
from workers.jobs.batch.generation import generate_samples, store_shard
from workers.jobs.style.lazy_filter import attach_consistency_filter
from workers.model_registry import STYLES
from workers.store.models import SelectionRow

_MIN_BATCH_PIXELS = 4096 * 512 * 256
"""One process generates a smaller batch in about the time that the others take to start."""
_GPU_BYTES_PER_PROCESS = 4 << 30
_THREADS_PER_PROCESS = 2
"""One thread prepares and encodes while the other waits for the GPU."""


def choose_process_count(context: JobContext, plan: BatchPlan) -> int:
    device = context.device_config.device
    if device.type != "cuda" or plan.augmentation or plan.count * math.prod(plan.size) < _MIN_BATCH_PIXELS:
        return 1
    import torch

    free_bytes, _ = torch.cuda.mem_get_info(device)
    return max(1, min(CORE_COUNT, len(plan.shards), free_bytes // _GPU_BYTES_PER_PROCESS))


def store_shards_in_processes(
    context: JobContext, plan: BatchPlan, selection_id: int, process_count: int
) -> Generator[int, None, None]:
    """Yields the index of each shard, in order, when it is stored."""
    if plan.generator_options and plan.generator_options.check:  # Otherwise every process would train the filter.
        attach_consistency_filter(context, STYLES.load_stored(context.store, plan.style.digest))
    store_shards = partial(_store_shards, str(context.device_config.device), plan, selection_id)
    yield from map_in_subprocesses(store_shards, range(len(plan.shards)), process_count, _THREADS_PER_PROCESS)


def _store_shards(
    device: str, plan: BatchPlan, selection_id: int, shard_indices: Sequence[int]
) -> Generator[int, None, None]:
    context = JobContext(device)
    create_samples = partial(generate_samples, context, plan, context.store.get(SelectionRow, selection_id))
    for shard_index in shard_indices:
        store_shard(context.store, plan, shard_index, create_samples)
        yield shard_index
