"""Reading the class lists that annotation tools write as label sets."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from scenemill.core.labels import IGNORE, LabelSet, normalize_class_name
from scenemill.core.schema import MAX_CONFIG_BYTES
from scenemill.core.source_classes import Color
from scenemill.core.text_files import CsvRow, read_csv_rows, read_text_lines
from scenemill.errors import InputError

UNLABELLED_NAMES = frozenset({"ignore", "ignored", "unlabeled", "unlabelled", "void"})

_COLOR = r"(?P<r>\d{1,3})[,\s]+(?P<g>\d{1,3})[,\s]+(?P<b>\d{1,3})"
_LINE_PATTERNS = (
    re.compile(rf"{_COLOR}\s+(?P<name>.+)"),  # CVAT's label_colors.txt
    re.compile(r"(?P<id>\d{1,5})[,:\s]+(?P<name>[^\d,:\s][^:]*)"),
    re.compile(rf"(?P<name>[^:]+):\s*(?:{_COLOR}\s*)?(?::[^:]*){{0,2}}"),  # CVAT's labelmap.txt
    re.compile(r"(?P<name>[^:]+)"),  # labelme's class_names.txt
)
_CSV_COLUMNS = {"pixel value": "id", "class": "name", "red": "r", "green": "g", "blue": "b"}


class DeclaredClass(NamedTuple):
    name: str
    id: int
    color: Color | None = None


def read_label_file(path: Path) -> LabelSet:
    """Read a label set in YAML or JSON, or a tool's `.txt` or `.csv` class file."""
    if path.suffix.lower() in (".txt", ".csv"):
        return build_label_set(read_class_file(path), path)
    return LabelSet.from_yaml(path)


def read_class_file(path: Path) -> list[DeclaredClass]:
    """A class without a stated id has its index in the file."""
    if path.suffix.lower() == ".csv":
        rows = read_csv_rows(path, MAX_CONFIG_BYTES, ["name"], _CSV_COLUMNS)
        return [_parse_csv_row(row, index) for index, row in enumerate(rows)]
    lines = [line for line in read_text_lines(path, MAX_CONFIG_BYTES) if not line.startswith(("#", "```"))]
    fields = _parse_lines(lines, path)
    if fields and fields[0]["name"] == "__ignore__":  # labelme numbers this line -1.
        del fields[0]
    return [_make_class(values, index) for index, values in enumerate(fields)]


def build_label_set(classes: Iterable[DeclaredClass], origin: object) -> LabelSet:
    """Classes with a name such as `void` become unlabelled. Of classes that share a colour, the first keeps it.

    A repeated name is one class, with the first id.
    """
    entries: dict[str, dict[str, Any]] = {}
    ignored_ids, class_ids, used_colors = {IGNORE}, set(), set()
    for name, class_id, color in classes:
        if normalize_class_name(name) in UNLABELLED_NAMES:
            ignored_ids.add(class_id)
        else:
            class_ids.add(class_id)
            entries.setdefault(
                normalize_class_name(name),
                {"name": name, "id": class_id, "color": None if color in used_colors else color},
            )
        used_colors.add(color)
    return LabelSet.parse({"classes": list(entries.values()), "ignore": sorted(ignored_ids - class_ids)}, origin)


def _parse_lines(lines: list[str], path: Path) -> list[dict[str, str]]:
    """All lines must have one syntax, so that a faulty line never passes for a class name."""
    for pattern in _LINE_PATTERNS:
        matches = list(map(pattern.fullmatch, lines))
        if all(matches):
            return [match.groupdict() for match in matches if match]
        if 2 * matches.count(None) <= len(lines):
            break
    raise InputError(
        f"{path}: {lines[matches.index(None)]!r:.80} is not a class; "
        "write every line as `name`, `id name`, `r g b name` or `name:r,g,b::`"
    )


def _parse_csv_row(row: CsvRow, index: int) -> DeclaredClass:
    try:
        return _make_class(row.cells, index)
    except (KeyError, ValueError):
        raise InputError(
            f"{row.origin} is not a class; give it a name, and whole numbers under `Pixel Value` or `r,g,b`"
        ) from None


def _make_class(values: dict[str, str], index: int) -> DeclaredClass:
    r, g, b = (_parse_integer(values[channel]) if values.get("r") else 0 for channel in "rgb")
    class_id = _parse_integer(values["id"]) if "id" in values else index
    return DeclaredClass(values["name"], class_id, (r, g, b) if values.get("r") else None)


def _parse_integer(text: str) -> int:
    """Spreadsheets and pandas write 12 as 12.0."""
    if not (number := float(text)).is_integer():
        raise ValueError(text)
    return int(number)
