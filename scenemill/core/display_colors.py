"""The colours in which pages and reports show classes. Stored label sets and exported masks keep their own."""

from scenemill.core.labels import LabelSet
from scenemill.core.source_classes import CITYSCAPES

_RIDER_DISPLAY_COLOR = (0, 229, 255)


def apply_display_colors(labels: LabelSet) -> LabelSet:
    """Return a copy with riders in cyan, because Cityscapes has both people and riders in red."""
    if any(label_class.color == _RIDER_DISPLAY_COLOR for label_class in labels.classes):
        return labels
    classes = tuple(
        label_class.model_copy(update={"color": _RIDER_DISPLAY_COLOR})
        if label_class.color == CITYSCAPES["rider"].color
        else label_class
        for label_class in labels.classes
    )
    return labels.model_copy(update={"classes": classes})
