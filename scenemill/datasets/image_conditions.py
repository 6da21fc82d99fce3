"""The condition (domain attribute) under which each image was captured, such as dusk or rain."""

import json
import unicodedata
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from scenemill.core.labels import normalize_class_name
from scenemill.core.schema import suggest_choice
from scenemill.core.text_files import read_csv_rows
from scenemill.datasets.dataset import Dataset, ImageMaskPair
from scenemill.datasets.files import IMAGE_EXTENSIONS
from scenemill.datasets.layouts import SPLITS
from scenemill.errors import InputError

CONDITIONS_FILE = "conditions.csv"
_BDD100K_ATTRIBUTES = "timeofday", "weather", "scene"
CONDITION_KEYWORDS = "folders", "csv", *_BDD100K_ATTRIBUTES
"""The condition sources that need no path, and are therefore valid in a queued job."""
_BDD100K_LABEL_FILES = "labels/det_20/det_{}.json", "labels/bdd100k_labels_images_{}.json"
_BDD100K_LABEL_DIRECTORIES = "100k", "labels/100k", "images/100k"
_MAX_CSV_BYTES = 64 << 20
_MAX_PATTERN_COUNT = 1000
_MAX_CONDITION_LENGTH = 100

ConditionLookup = Callable[[ImageMaskPair], str | None]


def read_image_conditions(dataset: Dataset, source: str) -> list[str | None]:
    """`source` is one of CONDITION_KEYWORDS or the path of a CSV file. An image without a condition gets None."""
    keyword = source.lower()
    if keyword == "folders":
        return [_get_directory_condition(pair) for pair in dataset.pairs]
    if keyword in _BDD100K_ATTRIBUTES:
        return list(map(_load_bdd100k_lookup(dataset, keyword), dataset.pairs))
    path = dataset.root / CONDITIONS_FILE if keyword == "csv" else Path(source).expanduser()
    if not path.is_file():
        remedy = suggest_choice(keyword, list(CONDITION_KEYWORDS))
        raise InputError(f"{path}: no such conditions file; add it, or {remedy}")
    return list(map(_load_csv_lookup(path), dataset.pairs))


def find_condition_files(dataset: Dataset) -> list[Path]:
    """Return the files under the dataset's root that CONDITION_KEYWORDS may read."""
    return [*filter(Path.is_file, [dataset.root / CONDITIONS_FILE]), *find_bdd100k_label_files(dataset)]


def find_bdd100k_label_files(dataset: Dataset) -> list[Path]:
    """Return the file that lists the split's frames, or else one file per image.

    An image of the 10k set can be in any split of the 100k set.
    """
    if path := next(
        filter(Path.is_file, (dataset.root / name.format(dataset.split) for name in _BDD100K_LABEL_FILES)), None
    ):
        return [path]
    directories = [dataset.root / name / split for name in _BDD100K_LABEL_DIRECTORIES for split in SPLITS]
    paths = (
        directory / f"{pair.image.stem}.json"
        for directory in filter(Path.is_dir, directories)
        for pair in dataset.pairs
    )
    return list(filter(Path.is_file, paths))


def _get_directory_condition(pair: ImageMaskPair) -> str | None:
    top_directory = pair.name.rpartition("/")[0].partition("/")[0]
    return normalize_class_name(top_directory)[:_MAX_CONDITION_LENGTH] or None


def _load_bdd100k_lookup(dataset: Dataset, attribute: str) -> ConditionLookup:
    conditions = {}
    for path in find_bdd100k_label_files(dataset):
        conditions.update(_read_bdd100k_attribute(path, attribute))
    return lambda pair: conditions.get(_normalize_key(pair.image.name))


def _read_bdd100k_attribute(path: Path, attribute: str) -> dict[str, str]:
    def drop_boxes(entry: dict[str, Any]) -> dict[str, Any] | None:
        return None if "category" in entry else entry  # Boxes are the bulk of a multi-gigabyte file.

    try:
        frames = json.loads(path.read_bytes(), object_hook=drop_boxes)
        if isinstance(frames, dict):
            frames = [frames | {"name": path.stem}] if "attributes" in frames else frames["frames"]
        values = {
            _normalize_key(frame.get("name", path.stem)): normalize_class_name(
                (frame.get("attributes") or {}).get(attribute, "undefined")
            )
            for frame in frames
        }
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is not a list of BDD100K frames ({error!r:.100}); download it again") from None
    return {key: value[:_MAX_CONDITION_LENGTH] for key, value in values.items() if value != "undefined"}


def _load_csv_lookup(path: Path) -> ConditionLookup:
    """An exact match takes precedence over patterns, and the first matching pattern over later ones."""
    conditions = _read_csv(path)
    patterns = [(key, condition) for key, condition in conditions.items() if "*" in key]
    if len(patterns) > _MAX_PATTERN_COUNT:
        raise InputError(
            f"{path}: has {len(patterns)} patterns, more than the limit of {_MAX_PATTERN_COUNT}; list images by name"
        )

    def find_condition(pair: ImageMaskPair) -> str | None:
        parts = _normalize_key(pair.image.as_posix()).split("/")
        path_suffixes = ["/".join(parts[start:]) for start in range(len(parts))]
        relative_name = _normalize_key(pair.name)
        names = [relative_name, relative_name.rpartition("/")[2], parts[-1]]
        exact_matches = (conditions[key] for key in (*path_suffixes, *names) if key in conditions)
        pattern_matches = (
            condition for pattern, condition in patterns if any(fnmatchcase(name, pattern) for name in names)
        )
        return next(exact_matches, None) or next(pattern_matches, None)

    return find_condition


def _read_csv(path: Path) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for cells, origin in read_csv_rows(path, _MAX_CSV_BYTES, ["photo", "condition"], {}):
        image_name = cells.get("photo")
        condition = normalize_class_name(cells.get("condition", ""))
        if not condition:
            continue
        has_control_character = min(condition) < " "
        if not image_name or has_control_character or len(condition) > _MAX_CONDITION_LENGTH or cells[""]:
            raise InputError(f"{origin} is not an image name and a condition; correct it")
        first_condition = conditions.setdefault(_normalize_key(image_name), condition)
        if first_condition != condition:
            raise InputError(f"{origin} contradicts an earlier row, which says {first_condition}; remove one")
    return conditions


def _normalize_key(image_name: str) -> str:
    path = PurePosixPath(unicodedata.normalize("NFC", image_name).replace("\\", "/").lower())
    return str(path.with_suffix("") if path.suffix in IMAGE_EXTENSIONS else path)
