"""Code common to the formats that store shapes in JSON instead of masks."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scenemill.core.class_files import UNLABELLED_NAMES, DeclaredClass, build_label_set, read_label_file
from scenemill.core.labels import IGNORE, LabelSet, normalize_class_name
from scenemill.datasets.files import IMAGE_EXTENSIONS, list_files, normalize_name
from scenemill.errors import InputError

_MAX_JSON_BYTES = 1 << 30


class ImageIndex:
    """The images under a root. A path from an annotation is looked up here, so it cannot lead outside the root."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.paths = list_files(root, IMAGE_EXTENSIONS)
        self._by_path = {normalize_name(path.relative_to(root).as_posix()): path for path in self.paths}
        self._by_file_name: dict[str, list[Path]] = {}
        for path in self.paths:
            self._by_file_name.setdefault(normalize_name(path.name), []).append(path)

    def find_image(self, raw_path: str, directories: Iterable[Path]) -> Path | None:
        """Try `raw_path` relative to each of `directories`, and then its last part, if only one file has that name."""
        relative_path = normalize_name(raw_path.replace("\\", "/"))
        for directory in directories:
            key = posixpath.normpath(posixpath.join(directory.relative_to(self._root).as_posix(), relative_path))
            if path := self._by_path.get(normalize_name(key)):
                return path
        namesakes = self._by_file_name.get(posixpath.basename(relative_path), [])
        return namesakes[0] if len(namesakes) == 1 else None


@contextmanager
def wrap_annotation_errors(path: Path, format_name: str) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is not valid {format_name} ({error!r:.150}); export it again") from None


def read_json(path: Path) -> Any:
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise InputError(f"{path}: larger than the limit of {_MAX_JSON_BYTES >> 30} GB; divide it into splits")
    return json.loads(path.read_bytes())


def choose_labels(
    names: Iterable[str], class_file: Path | None, labels: LabelSet | None, origin: Path
) -> tuple[LabelSet, dict[str, int]]:
    """Return the label set of shapes that have the class `names`, and the class index of each name.

    `class_file` must know every name, `labels` is used if it does, and otherwise each name is a class.
    """
    normalized = {name: normalize_class_name(name) for name in names}
    class_names = [name for name in dict.fromkeys(normalized.values()) if name not in UNLABELLED_NAMES]
    if class_file:
        labels = read_label_file(class_file)
    unknown_names = [name for name in class_names if not labels or labels.get_class_index(name) == IGNORE]
    if class_file and unknown_names:
        raise InputError(f"{class_file}: lacks the class {unknown_names[0]!r} of {origin}; add it")
    if not labels or unknown_names:
        labels = build_label_set((DeclaredClass(name, index) for index, name in enumerate(class_names)), origin)
    return labels, {name: labels.get_class_index(class_name) for name, class_name in normalized.items()}
