"""Generating a stored batch from a selection. Any workers may generate its shards, in any order."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import scenemill
from generator.layout.model import LayoutModel
from generator.options import resolve_generator_options
from generator.style.style import Style
from scenemill.batches.exports import CONTACT_SHEET_SAMPLE_COUNT
from scenemill.batches.manifest import (
    IMAGE_HASHES_FILE,
    MANIFEST_FILE,
    BatchPlan,
    GeneratorOptions,
    LayoutOrigin,
    Manifest,
    StyleOrigin,
)
from scenemill.batches.samples import Sample, SampleRecord
from scenemill.batches.shards import get_shard_file_names, write_shard
from scenemill.config.generation import LayoutKind
from scenemill.config.recipe import Recipe
from scenemill.core.contact_sheet import write_contact_sheet
from scenemill.core.graph import PackedGraph
from scenemill.core.images import decode_image
from scenemill.core.perceptual_hash import write_image_hashes
from scenemill.core.size import Size
from scenemill.errors import JobError
from scenemill.runtime.progress import get_progress_callback
from workers.context import JobContext
from workers.jobs.batch.graph_validation import needs_layout_model, resolve_sample_count
from workers.jobs.object_banks import attach_object_bank
from workers.jobs.sample.recounting import get_selection_filters
from workers.jobs.style.lazy_filter import attach_consistency_filter
from workers.model_cache import get_cached_model
from workers.model_registry import LAYOUT_MODELS, STYLES
from workers.store.batches import begin_batch, finish_batch, get_batch_directory
from workers.store.models import BatchRow, SelectionRow
from workers.store.sample_index import RecordIndexBuilder, write_member_spans
from workers.store.selections import compute_selection_digest, list_selection_captures, load_selected_graphs
from workers.store.store import Store

if TYPE_CHECKING:
    from generator.samples import SampleGenerator


def plan_batch(
    context: JobContext, recipe: Recipe, selection: SelectionRow, style: Style, layout_model: LayoutModel, size: Size
) -> BatchPlan:
    """Plans a batch of the first `recipe.sample.count` graphs of `selection`."""
    store = context.store
    config = recipe.generate
    count = resolve_sample_count(recipe, selection)
    layout_origin = None
    if needs_layout_model(config.layout, [capture.settings for capture in list_selection_captures(store, selection)]):
        layout_origin = LayoutOrigin(kind=config.layout, model=layout_model.card.name, digest=layout_model.digest)
    options = resolve_generator_options(style, config.apply_format_defaults(), config.check)
    options = options.model_copy(update={"image_format": config.lossy_image_format})
    # Predicted layouts, exemplars, the ego vehicle and the consistency filter change the masks that sampling counted.
    if layout_origin or options.backend != "neural" or style.card.ego_vehicle_fraction or options.check:
        filters = get_selection_filters(context, selection.summary, style.card)
        options = options.model_copy(update={"filters": filters or None})
    attach_object_bank(context, style, options.backend)  # Otherwise every worker of the first shards would build it.
    return store_plan(
        context,
        recipe,
        selection,
        style,
        layout_model if layout_origin else None,
        labels=style.card.labels,
        layout=layout_origin,
        generator_options=options,
        selection=compute_selection_digest(store, selection, count),
        count=count,
        size=size,
    )


def store_plan(
    context: JobContext,
    recipe: Recipe,
    selection_row: SelectionRow,
    style: Style,
    layout_model: LayoutModel | None,
    style_origin: StyleOrigin | None = None,
    **plan_fields: Any,
) -> BatchPlan:
    """Stores the batch's row and its models. `plan_fields` are the remaining fields of the BatchPlan."""
    store = context.store
    plan = BatchPlan(
        style=style_origin or StyleOrigin(name=style.card.name, digest=style.digest, licence=style.card.licence),
        seed=recipe.seed,
        compute=str(context.device_config),
        scenemill=scenemill.__version__,
        shard_samples=recipe.generate.shard_samples,
        **plan_fields,
    )
    style_row = STYLES.store_model(store, style)
    layout_model_row = LAYOUT_MODELS.store_model(store, layout_model) if layout_model else None
    begin_batch(store, plan, recipe.name, selection_row, style_row, layout_model_row)
    return plan


def generate_samples(context: JobContext, plan: BatchPlan, selection: SelectionRow, indices: range) -> Iterator[Sample]:
    options = plan.generator_options or GeneratorOptions()

    def load_generator() -> "SampleGenerator":
        style, layout_model = _load_models(context.store, plan)
        if options.check:
            style = attach_consistency_filter(context, style)
        return _create_generator(context, style, layout_model, options, plan.layout.kind if plan.layout else "exact")

    cache_key = (plan.style.digest, plan.layout, options.model_dump_json(), context.device_config)
    generator = get_cached_model(cache_key, load_generator)
    graphs = load_selected_graphs(context.store, selection, indices)
    if len(graphs) < len(indices):
        raise JobError(f"graphs of batch {plan.batch_id} have been deleted; submit its recipe again")
    return generator.generate_samples(plan.batch_id, zip(indices, graphs, strict=True), plan.size, plan.seed)


def store_shard(
    store: Store, plan: BatchPlan, shard_index: int, create_samples: Callable[[range], Iterator[Sample]]
) -> None:
    """Does nothing if the shard is already stored."""
    if store.files.exists(_get_records_path(plan, shard_index)):
        return
    indices = plan.shards[shard_index]

    def iter_samples() -> Iterator[Sample]:
        for finished_count, sample in enumerate(create_samples(indices)):
            get_progress_callback().report_progress(finished_count / len(indices))
            yield sample

    with store.files.create_temp_directory() as directory:
        write_shard(directory, shard_index, iter_samples())
        get_progress_callback().verify_lease()
        if not store.files.exists(_get_records_path(plan, shard_index)):
            shard_paths = [directory / name for name in get_shard_file_names(shard_index)]
            with shard_paths[0].open("rb") as tar_file:
                write_member_spans(store.files, plan.batch_id, shard_index, tar_file)
            store.files.upload(get_batch_directory(plan.batch_id), shard_paths)


def finalize_batch(
    store: Store,
    plan: BatchPlan,
    selection: SelectionRow,
    shard_indices: Iterable[int] | None = None,
    indirect_hashes: Iterable[str] = (),
) -> Manifest:
    """Writes the manifest and marks the batch as ready.

    Every shard must be stored, or else `shard_indices` must yield each one once it is stored.
    """
    if ready_batch := store.find(BatchRow, digest=plan.batch_id, state="ready"):
        return Manifest.model_validate(ready_batch.manifest)
    models = _load_models(store, plan) if plan.style.digest else ()
    image_hashes = dict.fromkeys(image_hash for model in models if model for image_hash in model.image_hashes)
    image_hashes.update(dict.fromkeys(indirect_hashes))
    index_builder = RecordIndexBuilder(store.files, plan.batch_id, plan)

    def iter_records() -> Iterator[SampleRecord]:
        for shard_index in shard_indices or range(len(plan.shards)):
            for sample_index, line in index_builder.iter_lines(shard_index):
                record = SampleRecord.model_validate_json(line)
                index_builder.set_counts(sample_index, record.agreement.score if record.agreement else 1, record.pixels)
                image_hashes.update(dict.fromkeys(record.training_image_hashes))
                yield record

    manifest = Manifest.from_records(plan.batch_id, plan, iter_records())
    manifest = manifest.model_copy(update={"sources": _list_source_names(store, selection) or None})
    with store.files.create_temp_directory() as directory:
        write_image_hashes(directory / IMAGE_HASHES_FILE, list(image_hashes))
        manifest.write_file(directory)
        get_progress_callback().verify_lease()
        store.files.upload(get_batch_directory(manifest.id), [directory / IMAGE_HASHES_FILE, directory / MANIFEST_FILE])
    index_builder.write_index()
    finish_batch(store, manifest, selection)
    return manifest


def write_preview(
    context: JobContext, recipe: Recipe, style: Style, layout_model: LayoutModel, graphs: list[PackedGraph], path: Path
) -> None:
    stride = max(1, len(graphs) // CONTACT_SHEET_SAMPLE_COUNT)
    preview_graphs = graphs[::stride][:CONTACT_SHEET_SAMPLE_COUNT]
    options = resolve_generator_options(style, recipe.generate.apply_format_defaults())
    generator = _create_generator(context, style, layout_model, options, recipe.generate.layout)
    size = recipe.generate.size or style.card.default_size
    samples = generator.generate_samples("preview", enumerate(preview_graphs), size, recipe.seed)
    image_mask_pairs = [(decode_image(sample.image), decode_image(sample.labels)) for sample in samples]
    write_contact_sheet(path, image_mask_pairs, style.card.labels)


def _list_source_names(store: Store, selection: SelectionRow) -> list[str]:
    """Omits paths and server addresses, because manifests are distributed with their batches."""
    names = (capture.settings["source"] for capture in list_selection_captures(store, selection))
    return sorted({name if name.startswith("opendrive:") else name.partition(":")[0] for name in names})


def _get_records_path(plan: BatchPlan, shard_index: int) -> str:
    """The records file is uploaded last, so it exists only for a complete shard."""
    return f"{get_batch_directory(plan.batch_id)}/{get_shard_file_names(shard_index)[-1]}"


def _load_models(store: Store, plan: BatchPlan) -> tuple[Style, LayoutModel | None]:
    layout_model = LAYOUT_MODELS.load_stored(store, plan.layout.digest) if plan.layout else None
    return STYLES.load_stored(store, plan.style.digest), layout_model


def _create_generator(
    context: JobContext,
    style: Style,
    layout_model: LayoutModel | None,
    options: GeneratorOptions,
    layout_kind: LayoutKind,
) -> "SampleGenerator":
    from generator.samples import SampleGenerator

    style = attach_object_bank(context, style, options.backend)
    return SampleGenerator(style, options, context.device_config, layout_model, layout_kind)
