"""Inferring from the names of images which drive (continuous recording) each belongs to.

Where names are ambiguous, drives are merged: one drive on both sides of a split inflates every later score.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

TOP_DIRECTORY_DRIVE = "(top folder)"

_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+$", re.IGNORECASE)
_BDD100K_NAME = re.compile(r"([0-9a-f]{8})-[0-9a-f]{8}(-\d+)?")
_CAMERA_NAME = re.compile(
    r"(?:^|[_ .-]+|(?<=/))(?:left|right|front|rear|back|cent(?:er|re)|cam(?:era)?[_-]?\d\d?|image_0\d)(?=[_ ./-]|$)",
    re.IGNORECASE,
)
_NUMBER_FIELD = re.compile(r"(?<![^\W_])([^\W\d_]*)(\d+)[^\W\d_]*(?![^\W_])")
"""A field such as `000012`, `f00030` or `12L`, but no hexadecimal id."""
_TIMESTAMP = re.compile(r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_ T]| at )?(\d\d)[-_.:h]?(\d\d)")
_MAX_CAMERA_COUNT = 8
_MAX_GAP_WITHIN_DRIVE = timedelta(minutes=10)


def infer_drives(image_names: Sequence[str]) -> list[str]:
    """Return the drive of each image. A name is a relative path without an extension."""
    stems_by_directory: dict[str, dict[int, str]] = defaultdict(dict)
    for index, image_name in enumerate(image_names):
        # The cameras of one rig record the same drive.
        name = _CAMERA_NAME.sub("", _ROBOFLOW_SUFFIX.sub("", image_name))
        directory, _, stem = name.rpartition("/")
        stems_by_directory["".join(f"{part}/" for part in directory.split("/") if part)][index] = stem.strip("_ .-")
    drives = [""] * len(image_names)
    for directory, stems in stems_by_directory.items():
        for index, prefix in zip(stems, _infer_drive_prefixes(list(stems.values())), strict=True):
            drives[index] = directory + prefix or TOP_DIRECTORY_DRIVE
    return drives


def _infer_drive_prefixes(stems: list[str]) -> list[str]:
    prefixes = _group_by_timestamp(stems)
    prefixes |= {stem: match[1] for stem in stems if (match := _BDD100K_NAME.fullmatch(stem))}
    prefixes |= _group_by_frame_number([stem for stem in dict.fromkeys(stems) if stem not in prefixes])
    return [prefixes.get(stem, "") for stem in stems]


def _group_by_timestamp(stems: list[str]) -> dict[str, str]:
    """Name each run of close timestamps after its start."""
    times = {}
    for stem in stems:
        if match := _TIMESTAMP.search(stem):
            try:
                times[stem] = datetime.strptime("".join(match.groups()), "%Y%m%d%H%M")
            except ValueError:
                continue
    # In `20240105_000123`, what looks like a time is a frame number if any other such name has no valid time.
    if len(times) < sum(1 for stem in stems if _TIMESTAMP.search(stem)):
        return {}
    prefixes = {}
    start = previous = datetime.min
    for stem in sorted(times, key=times.__getitem__):
        if times[stem] - previous > _MAX_GAP_WITHIN_DRIVE:
            start = times[stem]
        previous = times[stem]
        prefixes[stem] = f"{start:%Y-%m-%d %H:%M}"
    return prefixes


def _group_by_frame_number(stems: list[str]) -> dict[str, str]:
    """Cut the names at the last number that leaves most images in a group with others. Empty if there is none."""
    fields = {stem: list(_NUMBER_FIELD.finditer(stem)) for stem in stems}
    for position in range(1, max(map(len, fields.values()), default=0) + 1):
        numbered = {stem: matches for stem, matches in fields.items() if len(matches) >= position}
        if _is_camera_index(list(numbered.values()), position):
            continue
        prefixes = {
            stem: re.sub(r"[_ .(-]*(\bf|_f)?$", "", stem[: matches[-position].start(2)])
            for stem, matches in numbered.items()
        }
        if 2 * sum(count for count in Counter(prefixes.values()).values() if count > 1) > len(stems):
            return prefixes
    return {}


def _is_camera_index(fields: list[list[re.Match[str]]], position: int) -> bool:
    """Whether the number at `position` from the end is like the last one of `000012_1`."""
    return len({matches[-position][2] for matches in fields}) <= _MAX_CAMERA_COUNT and all(
        len(matches) > position and len(matches[-position][2]) <= 2 < len(matches[-position - 1][2])
        for matches in fields
    )
