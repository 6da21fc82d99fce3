"""Validating a style's inputs, training it and storing it."""

from dataclasses import replace

from generator.style.daylight import DAYLIGHT_KEYWORD, classify_daylight
from generator.style.label_mapping import merge_label_sets, narrow_label_set
from generator.style.style import Style
from scenemill.config.recipe import CaptureConfig
from scenemill.config.training import GeneratorTrainingConfig, StyleTrainingConfig
from scenemill.core.graph import PackedGraph
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.datasets import Dataset
from scenemill.datasets.image_conditions import find_bdd100k_label_files
from scenemill.errors import InputError
from scenemill.runtime.outputs import acquire_file_lock
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.jobs.capture.frames import capture_street_graphs
from workers.jobs.pseudo_labels import TEACHER_LAYOUT_COUNT, create_pseudo_labels
from workers.jobs.style.results import StyleResult
from workers.jobs.style.training_images import StyleTrainingImages, collect_training_images
from workers.model_registry import STYLES, describe_model_row
from workers.store.collections import find_collection, list_graph_row_ids, load_graphs
from workers.store.models import StyleRow

_UNPAIRED_LAYOUT_COUNT = 1000
_MAX_SIMULATED_FRAMES = 2000
_MAX_FRAMES_PER_SIMULATED_CROP = 5


def train_style(context: JobContext, config: StyleTrainingConfig) -> StyleResult:
    store = context.store
    if existing_row := store.find_from_previous_attempt(StyleRow):
        return StyleResult.model_validate(describe_model_row(existing_row))
    store.require_unused_name(StyleRow, config.name)
    initial_style = STYLES.find_model(context, config.start_from) if config.start_from else None
    initial_size = initial_style.card.generator_size if initial_style else None
    generator_config = config.resolve_generator_config(context.device_config.device.type, initial_size)
    layout_count = _get_layout_count(config, generator_config)
    has_teacher = bool(config.unlabelled) and config.method == "labels"
    stored_graphs = _load_stored_graphs(context, config, max(layout_count, TEACHER_LAYOUT_COUNT * has_teacher))
    graphs = [graph.unpack() for graph in stored_graphs]
    images = _collect_images(context, config)
    labels = context.labels or _get_default_labels(images, initial_style)
    if images.labelled and images.labelled.images.labels.find_split_classes(labels):
        images = _narrow_labels(images, labels)
        config = config.model_copy(update={"exemplars": False})
    if images.labelled:
        images.labelled.compute_class_frequencies(labels)  # Raises if no pixel has one of the labels.
    if initial_style:
        _validate_initial_style(initial_style, images)

    from generator.style.training import PREVIEW_DIRECTORY
    from workers.jobs.style.pipeline import StyleTrainingPipeline

    # The key omits the budget, so that an interrupted training can resume with a different one.
    settings = config.model_dump(include={"name", "seed", "layouts", "width", "method", "start_from"})
    dataset_digests = [dataset.digest for dataset in images.datasets]
    training_key = compute_digest(store.team_id, settings, generator_config, dataset_digests, labels)
    work_directory = context.checkpoint_path / "styles" / training_key
    busy_message = f"style {config.name!r} is being trained by another run; wait for that run to finish"
    with acquire_file_lock(work_directory.path / "lock", busy_message):
        if layout_count and not graphs:
            capture_config = CaptureConfig(count=layout_count, roads=config.roads)
            graphs = capture_street_graphs(context, capture_config, config.seed)
        pseudo_labelled = None
        if has_teacher and images.unlabelled:
            (pseudo_labelled,) = create_pseudo_labels(
                context, images.unlabelled, [images.labelled], labels, config.width, config.seed, stored_graphs
            )
        pipeline = StyleTrainingPipeline(
            config,
            generator_config,
            images,
            pseudo_labelled,
            graphs,
            initial_style,
            labels,
            context.device_config,
            work_directory,
        )
        style = pipeline.train_style()
        store.require_unused_name(StyleRow, config.name)
        row = STYLES.store_model(store, style, config.name)
        pipeline.remove_checkpoints()
    result_json = describe_model_row(row)
    if not context.is_queued:
        result_json["previews"] = str(work_directory.path / PREVIEW_DIRECTORY)
    return StyleResult.model_validate(result_json)


def _collect_images(context: JobContext, config: StyleTrainingConfig) -> StyleTrainingImages:
    keyword = (config.conditions or "").lower()
    if keyword == "timeofday" and not _has_bdd100k_attributes(context, config):
        # The segmentation downloads of BDD100K have no attributes.
        logger.warning("conditions: found no BDD100K attributes, so `%s` replaces `timeofday`", DAYLIGHT_KEYWORD)
    elif keyword != DAYLIGHT_KEYWORD:
        return collect_training_images(context, config)
    images = collect_training_images(context, config.model_copy(update={"conditions": None}))
    conditions = [condition for dataset in images.datasets for condition in classify_daylight(dataset.images)]
    return replace(images, conditions=conditions)


def _has_bdd100k_attributes(context: JobContext, config: StyleTrainingConfig) -> bool:
    specs = filter(None, (config.labelled, config.unlabelled))
    return any(find_bdd100k_label_files(context.open_images(spec, "train")) for spec in specs)


def _get_default_labels(images: StyleTrainingImages, initial_style: Style | None) -> LabelSet:
    if images.labelled:
        labels = images.labelled.images.labels
        return merge_label_sets(labels, initial_style.card.labels) if initial_style else labels
    return initial_style.card.labels if initial_style else CITYSCAPES19


def _narrow_labels(images: StyleTrainingImages, labels: LabelSet) -> StyleTrainingImages:
    """Such masks train the generator, but must not be pasted as exemplars: a `car` in them may be a bus."""
    assert images.labelled
    dataset = images.labelled.images
    assert isinstance(dataset, Dataset)
    logger.info(
        "The style has the classes of %s and no exemplars; for exemplars, add --labels %s",
        labels.name,
        dataset.labels.name,
    )
    narrowed_dataset = replace(dataset, labels=narrow_label_set(dataset.labels, labels))
    return replace(images, labelled=replace(images.labelled, images=narrowed_dataset))


def _validate_initial_style(style: Style, images: StyleTrainingImages) -> None:
    if any(holdout.match_hashes(style.image_hashes) for holdout in images.holdouts):
        raise InputError(
            f"start_from: style {style.card.name} was trained on images of the holdout; start from another style"
        )


def _get_layout_count(config: StyleTrainingConfig, generator_config: GeneratorTrainingConfig) -> int:
    if config.method == "paper":
        return _UNPAIRED_LAYOUT_COUNT
    crop_count = generator_config.simulated_batch_size * (config.steps or _MAX_SIMULATED_FRAMES)
    return min(_MAX_SIMULATED_FRAMES, _MAX_FRAMES_PER_SIMULATED_CROP * crop_count)


def _load_stored_graphs(context: JobContext, config: StyleTrainingConfig, count: int) -> list[PackedGraph]:
    if not (config.layouts and count):
        return []
    row_ids = list_graph_row_ids(context.store, find_collection(context.store, config.layouts))
    indices = get_evenly_spaced_indices(len(row_ids), count)
    packed_graphs = load_graphs(context.store, [row_ids[index] for index in indices])
    graphs = [graph for graph in packed_graphs if graph.unpack().is_laid_out]
    if not graphs:
        raise InputError(f"layouts: the graphs of {config.layouts!r} have no masks; give a captured collection")
    return graphs
