"""Training a layout model and storing it."""

from graphgen.samplers import sample_uniform
from scenemill.config.generation import DEFAULT_LAYOUT_MODEL
from scenemill.config.training import LayoutTrainingConfig
from scenemill.core.labels import IGNORE
from scenemill.core.schema import compute_digest
from scenemill.core.seeds import make_rng
from scenemill.runtime.outputs import acquire_file_lock
from scenemill.runtime.progress import track_progress
from workers.context import JobContext
from workers.jobs.layout.result import LayoutResult
from workers.model_registry import LAYOUT_MODELS, describe_model_row
from workers.store.collections import find_collection, load_graphs
from workers.store.counts import load_pool
from workers.store.models import LayoutModelRow

DEFAULT_MINUTES = 10
MAX_GRAPHS = 20_000
"""Training holds its graphs in memory, at about 12 KB per graph."""


def train_layout(context: JobContext, config: LayoutTrainingConfig) -> LayoutResult:
    store = context.store
    name = config.model_name
    if existing_row := store.find_from_previous_attempt(LayoutModelRow):
        return LayoutResult.model_validate(describe_model_row(existing_row))
    collections = [find_collection(store, collection_name) for collection_name in config.collections]
    store.require_unused_name(LayoutModelRow, name)
    initial_model = None if config.from_scratch else LAYOUT_MODELS.load_bundled(DEFAULT_LAYOUT_MODEL)
    device_config = context.device_config
    pool = load_pool(store, collections, lambda _: IGNORE, 0)
    graph_indices = sample_uniform(pool, make_rng("layout graphs", config.seed))[:MAX_GRAPHS]
    row_ids = pool.row_ids_N[graph_indices].tolist()

    from generator.layout.model_training import train_layout_model
    from scenemill.training.loop import TrainingBudget

    budget = TrainingBudget(config.steps, config.minutes or (None if config.steps else DEFAULT_MINUTES))
    training_key = compute_digest(store.team_id, name, row_ids, config.seed, initial_model and initial_model.digest)
    work_directory = context.checkpoint_path / "layout-models" / training_key
    checkpoint = work_directory / "checkpoint.safetensors"
    busy_message = f"layout model {name!r} is being trained by another run; wait for that run to finish"
    with acquire_file_lock(work_directory.path / "lock", busy_message):
        packed_graphs = track_progress(load_graphs(store, row_ids), "Reading graphs", len(row_ids), transient=True)
        graphs = (packed_graph.unpack() for packed_graph in packed_graphs)
        model = train_layout_model(config, graphs, initial_model, budget, device_config, checkpoint)
        store.require_unused_name(LayoutModelRow, name)
        row = LAYOUT_MODELS.store_model(store, model, name)
        checkpoint.remove()
    return LayoutResult.model_validate(describe_model_row(row))
