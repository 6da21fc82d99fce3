"""The first task of the improve job: everything that can be checked and stated before any long work."""

from scenemill.config.recipe import Recipe
from scenemill.config.scoring import ScoreConfig
from scenemill.core.schema import compute_digest
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.jobs.improve.partition import PartitionContext
from workers.jobs.improve.remedies import needs_trials
from workers.jobs.sample.targets import resolve_focus_classes, resolve_scored_classes
from workers.jobs.score.scorer import Scorer
from workers.jobs.tasks import TaskResult
from workers.model_registry import STYLES

_CLASS_NAMING_STYLE = "bdd100k"
"""A job without trials generates nothing. It only resolves its focus in a style's label set."""


def validate_inputs(context: JobContext, partition: PartitionContext, recipe: Recipe) -> TaskResult:
    """Checks the validation images for leakage, but returns nothing about them."""
    config, score_config = recipe.improve, recipe.score or ScoreConfig()
    assert config
    labels = partition.dataset_labels
    has_trials = needs_trials(recipe, len(partition.held_out.images))
    has_style = "style" in recipe.generate.explicit_keys
    source_name = recipe.generate.style if has_style else config.start_from
    source_style = STYLES.find_model(context, source_name) if source_name else None
    source_style = source_style if has_trials else None
    if source_style and has_style:
        source_style.card.labels.make_conversion_table(labels)  # Raises if the dataset's classes are finer.
    if not recipe.focuses_on_lowest_iou:
        resolve_scored_classes(partition, labels, recipe.focus)
        if source_style and has_style:
            resolve_focus_classes(partition, recipe.focus, source_style.card)
    partition.held_out.compute_class_frequencies(labels)  # Raises if no held-out pixel is labelled.
    training_hashes = {f"style {source_style.card.name}": source_style.image_hashes} if source_style else {}
    Scorer(context, score_config, [labels], recipe.seed).validate_inputs(training_hashes)
    licences = [partition.training_images.licence]
    if config.unlabelled:
        licences.append(partition.open_images(config.unlabelled, "train").licence)
    if source_style:
        licences.append(source_style.card.licence)
    logger.info("The batch will be limited by these licences: %s", "; and ".join(dict.fromkeys(licences)))
    digests = [dataset and dataset.digest for dataset in (partition.statistics, partition.unlabelled)]
    style_key = compute_digest(digests, source_style and source_style.digest, config.style_steps)
    style_name = recipe.generate.style if has_style else f"improve-{style_key[:8]}"
    return {
        "style": style_name if has_trials else _CLASS_NAMING_STYLE,
        "has_trials": has_trials,
        "repeats": score_config.run_count if has_trials else 1,
        "compute": str(context.device_config),
        "held_out": len(partition.held_out.images),
        **context.describe_defects(),
    }
