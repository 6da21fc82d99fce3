"""Validating a recipe at submission, with the checks of its tasks."""

from typing import Any

from generator.backends.registry import validate_insertion_backend
from scenemill.config.recipe import Recipe
from scenemill.errors import InputError
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.augment.additions import resolve_insertable_class
from workers.jobs.batch.graph_validation import validate_source_labels
from workers.jobs.batch.pipeline import BatchPipeline
from workers.jobs.capture.request_validation import validate_file_capture
from workers.jobs.score.request_validation import validate_score_request
from workers.registered_sources import find_source_row, get_dataset_labels
from workers.store.collections import list_captures
from workers.store.models import CollectionRow, DatasetRow


def validate_recipe_request(context: JobContext, recipe: Recipe, is_scheduled: bool) -> None:
    if recipe.augment:
        labels = admission.require_labelled_split(context.store, recipe.augment.dataset, "train")
        if recipe.generate.backend:
            validate_insertion_backend(recipe.generate.backend)
        for raw_name in recipe.augment.add:
            resolve_insertable_class(raw_name, labels, recipe.augment.dataset)
        training_hashes = {
            "augment.dataset": admission.get_sampled_hashes(context.store, recipe.augment.dataset, "train")
        }
    else:
        pipeline = BatchPipeline(context, _drop_deferred_sections(context, recipe, is_scheduled))
        _validate_generation(pipeline, recipe, is_scheduled)
        labels = pipeline.labels
        training_hashes = {f"style {pipeline.style.card.name}": pipeline.style.image_hashes}
    if recipe.score:
        validate_score_request(context, recipe.score, [labels], training_hashes)


def _validate_generation(pipeline: BatchPipeline, recipe: Recipe, is_scheduled: bool) -> None:
    """`pipeline` has `recipe` without its deferred sections."""
    store = pipeline.context.store
    pipeline.validate_recipe()
    frame_count = pipeline.source.frame_count if pipeline.source else None
    if recipe.capture and not pipeline.source:
        frame_count = validate_file_capture(store, recipe.capture)
        if isinstance(find_source_row(store, recipe.capture.source, required=True), DatasetRow):
            source = recipe.capture.source
            validate_source_labels(source, get_dataset_labels(store, source), pipeline.style.card)
    if recipe.selection or admission.has_pending_capture(store, recipe.collections):
        return
    if is_scheduled and admission.has_scheduled_capture(store, recipe.collections):
        return
    if not recipe.capture:
        pipeline.sampler.validate_pool(recipe.collections)
    elif frame_count and recipe.sample.count:
        rows = filter(None, (store.find(CollectionRow, name=name) for name in recipe.collections))
        stored_count = sum(capture.frame_count for row in rows for capture in list_captures(store, row))
        if recipe.sample.count > stored_count + frame_count:
            raise InputError(
                f"sample.count {recipe.sample.count} is more than the {frame_count} frames captured "
                f"and the {stored_count} stored; capture more"
            )


def _drop_deferred_sections(context: JobContext, recipe: Recipe, is_scheduled: bool) -> Recipe:
    """Removes the parts that only a worker can check, because they need registered files or the latest score."""
    update: dict[str, Any] = {"score": None, "gate": None, "sample": admission.drop_dataset_target(recipe.sample)}
    if is_scheduled:  # A schedule that has used up its graphs can still be edited.
        update["sample"] = update["sample"].model_copy(update={"unused": False})
    if recipe.focuses_on_lowest_iou:
        update["focus"] = []
    if recipe.capture and admission.is_source_file_based(context.store, recipe.capture):
        collections = [name for name in recipe.collections if context.store.find(CollectionRow, name=name)]
        update |= {"capture": None, "collection": collections}
    return recipe.model_copy(update=update)
