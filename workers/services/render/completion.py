"""Rendering that starts from a labelled image and inserts the graph's objects that the image lacks."""

from pathlib import Path

import numpy as np

from generator.insertion.completion import GraphCompletion
from generator.insertion.inpainting import ObjectInpainter
from generator.insertion.inserter import InsertionStep, ObjectInserter
from generator.insertion.model import PlacementModel
from generator.insertion.placement import PlacementPredictor
from generator.insertion.scene_encoding import can_generate_class
from generator.style.image_regions import find_connected_regions
from generator.style.style import Style
from graphgen.graphs import build_scene_graph
from scenemill.config.generation import MaskIdKind, RenderConfig
from scenemill.core.frame import Frame
from scenemill.core.graph import SceneGraph
from scenemill.core.images import read_image
from scenemill.core.label_sets import CAMVID11
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.masks import MaskEncoding, read_mask
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.datasets.mask_encodings import CAMVID, make_export_id_encoding
from scenemill.errors import InputError, JobError
from workers.context import JobContext
from workers.jobs.augment.additions import resolve_insertable_class
from workers.jobs.object_banks import load_style_bank
from workers.services.render.in_memory import Rendering, RenderNotes, RenderStep

_MIN_LABELLED_FRACTION = 0.5
_MIN_LABELLED_FRACTION_MARGIN = 0.05


def complete_image(context: JobContext, graph: SceneGraph, style: Style, config: RenderConfig) -> Rendering:
    assert config.start and config.start_mask
    labels = context.labels or style.card.labels
    image_HW3 = read_image(Path(config.start).expanduser())
    size = Size.from_array(image_HW3)
    size.validate_limits(config.start)
    mask_HW = _read_start_mask(Path(config.start_mask).expanduser(), labels, config.ids)
    mask_size = Size.from_array(mask_HW)
    if mask_size != size:
        raise InputError(f"{config.start_mask}: is {mask_size} but the image is {size}; save both at one size")

    completion = GraphCompletion.from_mask(graph, mask_HW, labels)
    class_names = [
        resolve_insertable_class(node.class_name, labels, config.start_mask) for node in completion.missing_nodes
    ]
    insertions: list[InsertionStep] = []
    if class_names:
        backend = config.backend or "exemplars"
        inserter = _create_inserter(context, style, labels, class_names, backend)
        rng = make_rng("complete", config.seed)
        insertions = inserter.insert_objects(image_HW3, mask_HW, completion.requests, backend, rng) or []
        if not insertions:
            raise JobError(f"{config.start}: has no plausible position for {', '.join(class_names)}; add fewer objects")

    steps = [RenderStep(image_HW3, mask_HW)]
    steps += [RenderStep(insertion.image_HW3, insertion.layout.mask_HW) for insertion in insertions]
    notes = RenderNotes(
        added=[node.id for node in completion.missing_nodes],
        existing=sorted(completion.existing_boxes),
        absent=completion.unsupported_node_ids,
        unmet=completion.find_unmet_constraints([insertion.proposal for insertion in insertions]),
    )
    layout = insertions[-1].layout if insertions else find_connected_regions(mask_HW, 1, label_small_components=True)
    frame = Frame(
        size,
        steps[-1].mask_HW,
        layout.regions_HW + 1 if insertions else None,
        class_names=tuple(label_class.source_name for label_class in labels.classes),
    )
    return Rendering(steps, _compute_instance_mask(layout, labels), build_scene_graph(frame), notes)


def _create_inserter(
    context: JobContext, style: Style, labels: LabelSet, class_names: list[str], backend: str
) -> ObjectInserter:
    object_bank = None
    if backend != "neural" and style.get_exemplars(labels):
        object_bank = load_style_bank(context, style, set(class_names))
    for name in class_names:
        if not (can_generate_class(style.card, name, labels) or (object_bank and object_bank.count_entries(name))):
            raise InputError(
                f"style {style.card.name} cannot generate a {name} alone; use a style with exemplars of that class"
            )
    predictor = PlacementPredictor(PlacementModel.load(), labels)
    return ObjectInserter(predictor, labels, ObjectInpainter(style, labels, context.device_config), object_bank)


def _compute_instance_mask(layout: Layout, labels: LabelSet) -> np.ndarray:
    """Number the visible people and vehicles from 1, as in a batch's instance masks."""
    areas_R = np.bincount(layout.regions_HW.ravel(), minlength=len(layout.classes_R))
    is_object_R = labels.is_thing[layout.classes_R] & (areas_R > 0)
    return (np.cumsum(is_object_R) * is_object_R).astype(np.uint16).take(layout.regions_HW)


def _read_start_mask(path: Path, labels: LabelSet, ids: MaskIdKind | None) -> np.ndarray:
    """Without `ids`, use the encoding (label ids or train ids) under which more of the pixels are labelled."""
    encodings = {
        "label": make_export_id_encoding(labels),
        "train": CAMVID if labels == CAMVID11 else MaskEncoding.from_label_set(labels),
    }
    if ids:
        return read_mask(path, encodings[ids])
    masks = []
    error_message = ""
    for encoding in encodings.values():
        try:
            masks.append(read_mask(path, encoding))
        except InputError as error:
            error_message = str(error)
    if not masks:
        raise InputError(error_message)
    # Under the wrong encoding, a street mask is mostly unlabelled or has invalid values.
    labelled_fractions = [(mask != IGNORE).mean() for mask in masks]
    margin = max(labelled_fractions) - min(labelled_fractions)
    if max(labelled_fractions) < _MIN_LABELLED_FRACTION or 0 < margin < _MIN_LABELLED_FRACTION_MARGIN:
        raise InputError(
            f"{path}: cannot be identified as label ids or train ids of {labels.name}; give --ids and --labels"
        )
    return masks[int(np.argmax(labelled_fractions))]
