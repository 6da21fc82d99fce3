"""The base class of recordings: a fixed list of frames, prefetched in threads and resized to the requested size."""

import textwrap
import zipfile
from abc import abstractmethod
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from scenemill.core.frame import Frame
from scenemill.core.schema import compute_digest
from scenemill.core.size import MAX_SIDE, MIN_SIDE, Size
from scenemill.datasets.files import IMAGE_EXTENSIONS, index_files_by_name, list_files
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import logger
from sim_bridge.source import FrameSource, SourceConfig

MAX_INCOMPLETE_FRAME_FRACTION = 0.1


class RecordingSource(FrameSource):
    def __init__(
        self,
        config: SourceConfig,
        kind: str,
        directory: Path,
        frame_names: list[str],
        expected_contents: str,
        incomplete_count: int = 0,
    ) -> None:
        """`expected_contents` completes the error message for a `directory` without frames."""
        super().__init__(config)
        self.frame_names = frame_names
        if incomplete_count:
            self.diagnostics["skipped incomplete frames"] = incomplete_count
        self._source_id = f"{kind}:{directory.resolve()}"
        if not frame_names:
            raise InputError(f"{directory}: contains no {kind} frames; expected {expected_contents}")
        self.frame_count = self.capture.count or len(frame_names)
        if self.frame_count > len(frame_names):
            raise InputError(
                f"{directory}: has {len(frame_names)} frames, not {self.frame_count}; request fewer, or omit the count"
            )
        paths = list_files(directory, (*IMAGE_EXTENSIONS, ".exr", ".json", ".txt", ".zip"))
        self._files_digest = compute_digest(
            [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        )

    @property
    def settings(self) -> dict[str, Any]:
        # A directory whose files have changed counts as a new capture, and is read again from its first frame.
        options = self.capture.model_dump(mode="json", include={"size", *self.supported_options})
        return {"source": self._source_id, "files": self._files_digest, **options}

    @abstractmethod
    def read_frame(self, index: int) -> Frame: ...

    def iter_frames(self, indices: range) -> Generator[Frame, None, None]:
        return map_with_prefetch(self._read_resized_frame, indices, prefetch_count=2)

    def _read_resized_frame(self, index: int) -> Frame:
        frame = self.read_frame(index)
        capped_width = frame.size.width * MAX_SIDE // max(MAX_SIDE, *frame.size)
        size = self.capture.size or frame.size.scale_to_width(capped_width)
        if min(size) < MIN_SIDE:
            raise InputError(
                f"{self.frame_names[index]}: is {frame.size}; each side must be at least {MIN_SIDE} pixels"
            )
        return frame.fit_to_size(size)


def require_equal_sizes(images_by_path: Mapping[Any, np.ndarray]) -> None:
    (first_path, first_image), *others = images_by_path.items()
    expected_size = Size.from_array(first_image)
    for path, image in others:
        size = Size.from_array(image)
        if size != expected_size:
            raise InputError(f"{path}: is {size} but {first_path} is {expected_size}; record all at one size")


def drop_incomplete_frames(
    frame_names: list[str], files_by_directory: Mapping[Path, Collection[str]]
) -> tuple[list[str], int]:
    """Return the frames that no recorded camera dropped, and the number of the others.

    Raise InputError if those are too many to be accidental.
    """
    missing_names = {
        directory: [name for name in frame_names if name not in files]
        for directory, files in files_by_directory.items()
        if files
    }
    incomplete_names = set().union(*missing_names.values())
    summary = "; ".join(
        f"{directory}: has no file for frame {textwrap.shorten(', '.join(names), 400)}"
        for directory, names in missing_names.items()
        if names
    )
    if len(incomplete_names) > min(len(frame_names) - 1, max(2, MAX_INCOMPLETE_FRAME_FRACTION * len(frame_names))) >= 0:
        raise InputError(
            f"{summary}; more than {MAX_INCOMPLETE_FRAME_FRACTION:.0%} of the frames are incomplete, "
            "so check that every directory uses the same file names"
        )
    if incomplete_names:
        logger.warning("Skipping incomplete frames. %s", summary)
    return [name for name in frame_names if name not in incomplete_names], len(incomplete_names)


def index_frame_files(directory: Path, extensions: tuple[str, ...] = IMAGE_EXTENSIONS) -> dict[str, Path]:
    """Return the files of an optional `directory` by frame name."""
    return index_files_by_name(directory, extensions=extensions) if directory.is_dir() else {}


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions from parsing `path` into an InputError that names it."""
    try:
        yield
    except (LookupError, OSError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(
            f"{path}: is not in the dataset's format ({cause:.200}); correct it or download it again"
        ) from None
