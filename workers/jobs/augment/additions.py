"""Resolving the class names in `augment.add`."""

from generator.insertion.scene_encoding import INSERTABLE_CLASSES
from scenemill.core.label_sets import resolve_source_class
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.errors import InputError


def resolve_insertable_class(raw_name: str, labels: LabelSet, origin: str) -> str:
    """Returns the source class. It may be finer than its class in `labels`: a bus is labelled as CamVid's car."""
    name = resolve_source_class(raw_name, labels, "add")
    if name not in INSERTABLE_CLASSES:
        raise InputError(f"add: {raw_name!r} does not stand on a road or sidewalk; use {', '.join(INSERTABLE_CLASSES)}")
    if labels.get_class_index(name) == IGNORE:
        raise InputError(f"add: the labels of {origin}, {labels.name}, have no class for {raw_name!r}; remove it")
    return name
