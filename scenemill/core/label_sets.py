"""The built-in label sets, and lookup of a label set by name or file."""

from pathlib import Path

from scenemill.core.class_files import read_label_file
from scenemill.core.labels import IGNORE, LabelClass, LabelSet, normalize_class_name
from scenemill.core.schema import suggest_choice
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES
from scenemill.errors import InputError


def _make_label_set(
    name: str, source_classes: dict[str, tuple[str, ...]], ignore: tuple[int, ...] = (IGNORE,)
) -> LabelSet:
    """Give every class the Cityscapes label id and colour of its first source class."""
    classes = []
    for class_name, source_names in source_classes.items():
        label_id, color = CITYSCAPES[source_names[0]]
        classes.append(LabelClass(name=class_name, covers=source_names, export_id=label_id, color=color))
    return LabelSet(name=name, classes=tuple(classes), ignore=ignore)


_ROAD = ("road", "road line")

CITYSCAPES19 = _make_label_set("cityscapes19", {name: (name,) for name in CITYSCAPES} | {"road": _ROAD})
PAPER8 = _make_label_set(
    "paper8",
    {"sky": ("sky",), "road": _ROAD, "tree": ("vegetation",)}
    | {name: (name,) for name in ("building", "person", "car", "bus", "truck")},
)
CAMVID11 = _make_label_set(
    "camvid11",
    {
        "sky": ("sky",),
        "building": ("building", "wall"),
        "pole": ("pole",),
        "road": _ROAD,
        "sidewalk": ("sidewalk",),
        "tree": ("vegetation", "terrain"),
        "sign": ("traffic sign", "traffic light"),
        "fence": ("fence",),
        "car": ("car", "truck", "bus"),
        "pedestrian": ("person",),
        "bicyclist": ("rider", "bicycle"),
    },
    ignore=(11, IGNORE),
)
BUILT_IN_LABEL_SETS = {labels.name: labels for labels in (CITYSCAPES19, PAPER8, CAMVID11)}
_CLASS_ALIASES = {
    label_class.name: label_class.source_name
    for labels in BUILT_IN_LABEL_SETS.values()
    for label_class in labels.classes
}
_SOURCE_NAMES = _CLASS_ALIASES | {"cyclist": "rider"} | {name: name for name in SOURCE_CLASSES}


def resolve_source_class(raw_name: str, labels: LabelSet | None, origin: object) -> str:
    """Return the class name that graphs use for a source class, a class of `labels` or a class of a built-in set."""
    source_names = _SOURCE_NAMES
    if labels:
        source_names = source_names | {label_class.name: label_class.source_name for label_class in labels.classes}
    name = normalize_class_name(raw_name)
    if name not in source_names:
        raise InputError(f"{origin}: unknown class {raw_name!r:.70}; {suggest_choice(name, list(source_names))}")
    return name if name in SOURCE_CLASSES else source_names[name]


def load_label_set(name_or_file: str | Path) -> LabelSet:
    name = str(name_or_file).lower()
    if name in BUILT_IN_LABEL_SETS:
        return BUILT_IN_LABEL_SETS[name]
    if not Path(name_or_file).expanduser().exists():
        raise InputError(
            f"{name_or_file}: neither a label set nor a file; {suggest_choice(name, list(BUILT_IN_LABEL_SETS))}"
        )
    return read_label_file(Path(name_or_file).expanduser())
