"""What the values in a dataset's masks mean: the class files that declare it, and the public datasets' conventions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from scenemill.core.class_files import DeclaredClass, build_label_set, read_class_file, read_label_file
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.core.labels import IGNORE, LabelSet, normalize_class_name
from scenemill.core.masks import MaskEncoding
from scenemill.core.schema import read_config_file
from scenemill.core.source_classes import Color
from scenemill.datasets import mask_encodings

LABELS_FILE = "labels.yaml"
CLASS_FILES = (LABELS_FILE, "labelmap.txt", "label_colors.txt", "_classes.csv", "class_names.txt", "class_dict.csv")
"""In order of precedence."""
ANY_SUFFIX = ".*"

_MANIFEST_FILE = "manifest.json"
_MAX_MANIFEST_BYTES = 64 << 20
_VOC_CLASS_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


@dataclass(frozen=True)
class Declaration:
    labels: LabelSet
    encodings: Mapping[str, MaskEncoding]
    """By a regex for the suffix of the masks' names, in order of preference."""
    path: Path | None = None
    licence: str | None = None

    @classmethod
    def from_label_set(cls, labels: LabelSet) -> "Declaration":
        return cls(labels, {ANY_SUFFIX: MaskEncoding.from_label_set(labels)})


def _get_voc_color(value: int) -> Color:
    """Pascal VOC deals the bits of a value out to the three channels, from their highest bit down."""
    r, g, b = (sum((value >> 3 * bit + channel & 1) << 7 - bit for bit in range(3)) for channel in range(3))
    return r, g, b


def _declare_classes(classes: list[DeclaredClass], path: Path | None) -> Declaration:
    labels = build_label_set(classes, path)
    encoding = MaskEncoding.from_label_set(labels)
    # Roboflow lists `background` twice if a project has a class of that name.
    repeated_ids = {declared.id: labels.get_class_index(normalize_class_name(declared.name)) for declared in classes}
    encoding = replace(encoding, values={**repeated_ids, **encoding.values})
    if any(declared.color for declared in classes):
        colors = {declared.color: encoding.values[declared.id] for declared in reversed(classes) if declared.color}
        colors = {(0, 0, 0): IGNORE, _get_voc_color(IGNORE): IGNORE} | colors
    elif path and path.suffix == ".csv":
        colors = dict(encoding.colors)
    else:
        colors = {_get_voc_color(value): class_index for value, class_index in encoding.values.items()}
    name = path.name if path else "Pascal VOC's classes"
    remedy = f"correct the mask, or list it in {path.name if path else LABELS_FILE}"
    return Declaration(labels, {ANY_SUFFIX: MaskEncoding(name, encoding.values, colors, remedy)}, path)


CAMVID = Declaration(CAMVID11, {ANY_SUFFIX: mask_encodings.CAMVID})
CITYSCAPES = Declaration(
    CITYSCAPES19,
    {
        "_gtFine_labelIds": mask_encodings.CITYSCAPES_LABEL_IDS,
        "_gtFine_labelTrainIds": mask_encodings.CITYSCAPES_TRAIN_IDS,
    },
)
BDD100K = Declaration(CITYSCAPES19, {"(_train_id)?": mask_encodings.CITYSCAPES_TRAIN_IDS})
_VOC = _declare_classes([DeclaredClass(name, index) for index, name in enumerate(_VOC_CLASS_NAMES.split())], None)
VOC = replace(_VOC, labels=_VOC.labels.model_copy(update={"name": "voc21"}))


def find_declaration(directories: Iterable[Path]) -> Declaration | None:
    """Read the first class file in any of `directories`, or else the manifest of an exported batch."""
    directories = list(directories)
    for path in (directory / name for name in CLASS_FILES for directory in directories):
        if not path.is_file():
            continue
        if path.name == LABELS_FILE:
            return replace(Declaration.from_label_set(read_label_file(path)), path=path)
        classes = read_class_file(path)
        # CamVid's own list of 32 classes comes with some of its copies.
        is_camvid = {declared.color for declared in classes} == mask_encodings.CAMVID.colors.keys()
        return replace(CAMVID, path=path) if is_camvid else _declare_classes(classes, path)
    if declaration := _read_manifest(directories[0] / _MANIFEST_FILE):
        return declaration
    # Pulled batches in a built-in label set have Cityscapes' ids, and may lie beside the real Cityscapes.
    pulled = next(map(_read_manifest, directories[0].glob(f"scenemill/*/{_MANIFEST_FILE}")), None)
    return pulled if pulled and not mask_encodings.has_cityscapes_ids(pulled.labels) else None


def _read_manifest(path: Path) -> Declaration | None:
    manifest = read_config_file(path, _MAX_MANIFEST_BYTES) if path.is_file() else None
    if not isinstance(manifest, dict) or not {"labels", "style", "seed"} <= manifest.keys():
        return None
    labels = LabelSet.parse(manifest["labels"], path)
    train_ids = manifest["train_ids"] if isinstance(manifest.get("train_ids"), dict) else {}
    values = {train_ids.get(name, index): index for index, name in enumerate(labels.names)} | {IGNORE: IGNORE}
    encoding = MaskEncoding(f"the train ids of {path}", values, {}, "export the batch again")
    origins = (manifest.get(key) for key in ("style", "augmentation"))
    licence = "; and ".join(dict.fromkeys(str(origin.get("licence")) for origin in origins if isinstance(origin, dict)))
    return Declaration(labels, {"(_gtFine_labelTrainIds)?": encoding}, path, licence)
