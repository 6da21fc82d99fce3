"""The label set of a fine-tuned style, which retains the classes of the style that it starts from."""

from scenemill.core.labels import IGNORE, LabelClass, LabelSet


def merge_label_sets(image_labels: LabelSet, initial_labels: LabelSet) -> LabelSet:
    """Return `initial_labels` if it subdivides `image_labels`, and otherwise `image_labels` with what it lacks."""
    has_every_class = all(
        initial_labels.get_class_index(label_class.source_name) != IGNORE for label_class in image_labels.classes
    )
    is_finer = image_labels.find_split_classes(initial_labels) and not initial_labels.find_split_classes(image_labels)
    if has_every_class and is_finer:
        return initial_labels
    classes = list(image_labels.classes)
    for label_class in initial_labels.classes:
        names = {label_class.name, *label_class.source_classes}
        if all(image_labels.get_class_index(name) == IGNORE for name in names):
            classes.append(_assign_unused_values(label_class, classes, image_labels.ignore))
    if len(classes) == len(image_labels):
        return image_labels
    name = f"{image_labels.name}+{initial_labels.name}"
    return LabelSet(name=name, classes=tuple(classes), ignore=image_labels.ignore)


def narrow_label_set(image_labels: LabelSet, target: LabelSet) -> LabelSet:
    """Make every class that `target` subdivides stand for its first source class, so that masks can be converted."""
    split_names = image_labels.find_split_classes(target)
    classes = [
        label_class.model_copy(update={"covers": (label_class.source_name,)})
        if label_class.name in split_names
        else label_class
        for label_class in image_labels.classes
    ]
    return LabelSet(name=image_labels.name, classes=tuple(classes), ignore=image_labels.ignore)


def _assign_unused_values(
    label_class: LabelClass, others: list[LabelClass], ignored_ids: tuple[int, ...]
) -> LabelClass:
    """Retain the class's id, export id and colour unless another class has them."""
    assert label_class.color
    red, green, _ = label_class.color
    candidates = {
        "id": [value for value in (label_class.id, *range(1 << 10)) if value not in ignored_ids],
        "export_id": [label_class.export_id, *range(IGNORE)],
        "color": [label_class.color, *((red, green, blue) for blue in range(256))],
    }
    return label_class.model_copy(
        update={
            field: next(value for value in values if all(getattr(other, field) != value for other in others))
            for field, values in candidates.items()
        }
    )
