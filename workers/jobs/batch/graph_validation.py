"""Validating a recipe's graphs against its style, before capture and generation."""

from collections.abc import Iterable
from typing import Any

from generator.layout.model import LayoutModel
from generator.style.card import StyleCard
from generator.style.style import Style
from scenemill.config.generation import LayoutKind
from scenemill.config.recipe import Recipe
from scenemill.core.labels import LabelSet
from scenemill.core.source_classes import OBJECTS
from scenemill.errors import InputError
from sim_bridge.source import FrameSource
from workers.jobs.sample.targets import get_style_target
from workers.store.collections import find_collection, list_captures
from workers.store.models import CollectionRow, SelectionRow
from workers.store.store import Store


def needs_layout_model(layout_kind: LayoutKind, capture_settings: Iterable[dict[str, Any]]) -> bool:
    return layout_kind == "predicted" or not all(settings.get("masks", True) for settings in capture_settings)


def resolve_sample_count(recipe: Recipe, selection: SelectionRow) -> int:
    count = recipe.sample.count or selection.count
    if count > selection.count:
        raise InputError(
            f"selection {recipe.selection!r} has {selection.count} graphs, not {count}; lower the count or sample more"
        )
    return count


def validate_source_labels(source: str, labels: LabelSet, card: StyleCard) -> None:
    if split_classes := labels.find_split_classes(card.labels):
        raise InputError(
            f"{source}: style {card.name} distinguishes classes that these labels merge into "
            f"{', '.join(split_classes)}; use a style with the same or coarser labels"
        )


def validate_graphs(
    store: Store,
    recipe: Recipe,
    source: FrameSource | None,
    selection: SelectionRow | None,
    style: Style,
    layout_model: LayoutModel,
) -> dict[str, list[str]]:
    """Rejects graphs that `style` cannot generate images for, and warns of classes that no graph contains.

    Returns the perceptual hashes of the training images of the batch's models, by model.
    """
    card = style.card
    collection_names = selection.summary["collections"] if selection else recipe.collections
    if source and not collection_names and (recipe.sample.count or 0) > source.frame_count:
        raise InputError(
            f"sample.count {recipe.sample.count} is more than the {source.frame_count} frames captured; capture more"
        )
    if selection:
        resolve_sample_count(recipe, selection)
    class_names = [*source.class_names] if source else []
    capture_settings = [source.settings] if source else []
    for name in collection_names:
        if source and name == collection_names[0] and not store.find(CollectionRow, name=name):
            continue  # The capture creates this collection.
        collection = find_collection(store, name)
        class_names += collection.classes
        capture_settings += [capture.settings for capture in list_captures(store, collection) if capture.frame_count]
    for settings in capture_settings:
        if "labels" in settings:
            validate_source_labels(settings["source"], LabelSet(**settings["labels"]), card)
    training_hashes = {f"style {card.name}": style.image_hashes}
    if recipe.generate.layout == "predicted":
        layout_model.card.validate_classes(class_names)
    if needs_layout_model(recipe.generate.layout, capture_settings):
        class_names += set(layout_model.card.classes) - OBJECTS
        training_hashes[f"layout model {layout_model.card.name}"] = layout_model.image_hashes
    get_style_target(card).warn_missing_classes(class_names)
    return training_hashes
