"""Reading the text and CSV files that users and their tools write."""

import codecs
import csv
import itertools
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from scenemill.core.labels import normalize_class_name
from scenemill.errors import InputError

_MAX_LINES_ABOVE_HEADER = 10


class CsvRow(NamedTuple):
    cells: dict[str, str]
    """By column name. The key of any cells beyond the header is empty."""
    origin: str
    """The path, line number and text of the row, with which an error message starts."""


def read_text_lines(path: Path, max_bytes: int) -> list[str]:
    """Return the stripped, non-empty lines of a UTF-8 or UTF-16 file."""
    return [line for line in map(str.strip, _read_text(path, max_bytes).splitlines()) if line]


def read_csv_rows(path: Path, max_bytes: int, required: Collection[str], aliases: Mapping[str, str]) -> list[CsvRow]:
    """Return the non-empty rows below the header, which is the first line that has each `required` column once."""
    lines = _read_text(path, max_bytes).splitlines(keepends=True)
    try:
        for index, delimiter in itertools.product(range(min(len(lines), _MAX_LINES_ABOVE_HEADER)), ",;\t"):
            names = map(normalize_class_name, next(csv.reader([lines[index]], delimiter=delimiter), []))
            header = [aliases.get(name, name) for name in names]
            if all(header.count(name) == 1 for name in required):
                reader = csv.reader(lines[index + 1 :], delimiter=delimiter, skipinitialspace=True)
                rows = ((index + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader)
                return [
                    CsvRow(
                        dict(zip(header, row, strict=False)) | {"": "".join(row[len(header) :])},
                        f"{path}, line {line_number}: {delimiter.join(row)!r:.80}",
                    )
                    for line_number, row in rows
                    if any(row) and not row[0].startswith(("```", "# "))
                ]
    except csv.Error as error:
        raise InputError(f"{path}: cannot be read ({error}); save it as UTF-8 CSV") from None
    columns = " and ".join(f"one `{name}`" for name in required)
    raise InputError(f"{path}: the header is {''.join(lines[:1]).strip()!r:.80}; it needs {columns} column")


def _read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MB; is it the right file?")
        data = path.read_bytes()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read ({error}); check the path, and save it as UTF-8") from None
    return unicodedata.normalize("NFC", text)
