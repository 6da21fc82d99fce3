"""Finding image files, and pairing images with masks by name."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scenemill.datasets.dataset import ImageMaskPair
from scenemill.errors import InputError

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def iter_files(directory: Path, extensions: tuple[str, ...] | None = None) -> Iterator[Path]:
    """Search `directory` recursively, following symlinks and skipping hidden files such as macOS's `._*`."""
    for entry in _list_entries(directory):
        path = directory / entry.name
        if entry.is_dir():
            yield from iter_files(path, extensions)
        elif extensions is None or path.suffix.lower() in extensions:
            yield path


def list_files(directory: Path, extensions: tuple[str, ...]) -> list[Path]:
    return list(iter_files(directory, extensions))


def list_directories(directory: Path) -> list[Path]:
    return (
        [directory / entry.name for entry in _list_entries(directory) if entry.is_dir()] if directory.is_dir() else []
    )


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        visible_entries = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(visible_entries, key=lambda entry: entry.name)


def describe_files(directory: Path) -> str:
    """Return, for an error message, how many files of each extension there are, and an example."""
    paths = list(iter_files(directory))
    counts = Counter(path.suffix.lower() or "extensionless" for path in paths).most_common(4)
    listing = ", ".join(f"{count} {extension}" for extension, count in counts)
    return f"{listing} files, such as {paths[len(paths) // 2].relative_to(directory)}" if paths else "no files"


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def get_relative_name(path: Path, directory: Path) -> str:
    """Return the path below `directory`, without its extension."""
    return normalize_name("/".join((*path.parts[len(directory.parts) : -1], path.stem)))


def get_only_file(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(f"{paths[1]} and {paths[0]} have the same name; remove one")
    return paths[0]


def index_files_by_name(
    directory: Path, suffix_pattern: str = "", extensions: tuple[str, ...] = IMAGE_EXTENSIONS
) -> dict[str, Path]:
    """Return the files whose stem ends in the regex `suffix_pattern`, keyed by relative path without that suffix."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory; check the path, format and split")
    pattern = re.compile(f"(.+?){suffix_pattern}", re.IGNORECASE)
    files: dict[str, list[Path]] = {}
    for path in list_files(directory, extensions):
        if match := pattern.fullmatch(get_relative_name(path, directory)):
            files.setdefault(match[1], []).append(path)
    return {name: get_only_file(paths) for name, paths in files.items()}


def pair_files(
    image_directory: Path, mask_directory: Path, image_suffix_pattern: str = "", mask_suffix_pattern: str = ""
) -> list[ImageMaskPair]:
    """For files that scenemill wrote, of which none may be missing."""
    images = index_files_by_name(image_directory, image_suffix_pattern)
    masks = index_files_by_name(mask_directory, mask_suffix_pattern)
    if names := sorted(images.keys() - masks.keys()):
        raise InputError(f"{images[names[0]]}: has no mask in {mask_directory}; add the mask or remove the image")
    if names := sorted(masks.keys() - images.keys()):
        raise InputError(f"{masks[names[0]]}: has no image in {image_directory}; add the image or remove the mask")
    return [ImageMaskPair(name, image, masks[name]) for name, image in sorted(images.items())]
