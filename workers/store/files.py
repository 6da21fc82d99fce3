"""File storage, in a local directory or at any fsspec URL."""

import io
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import filelock
import fsspec
from fsspec.implementations.local import LocalFileSystem

from scenemill.errors import InputError
from scenemill.runtime.outputs import write_atomically

_TEMP_DIRECTORY_PREFIX = "scratch-"
_BUFFER_BYTES = 4096


@dataclass(frozen=True)
class FileStorage:
    _filesystem: fsspec.AbstractFileSystem
    _root: str
    _work_directory: Path

    @classmethod
    def from_url(cls, url: str, work_directory: Path) -> "FileStorage":
        try:
            # Other workers write here too, so a cached listing would be stale.
            filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(
                f"SCENEMILL_STORAGE_URL cannot be used ({error}); set it to a directory or an fsspec URL"
            ) from None
        return cls(filesystem, root.rstrip("/"), work_directory)

    def with_prefix(self, directory: str) -> "FileStorage":
        return replace(self, _root=self._resolve_path(directory))

    def upload(self, directory: str, files: Iterable[Path]) -> None:
        """Upload `files` in order, each atomically."""
        for file in files:
            self._upload_atomically(file, self._resolve_path(f"{directory}/{file.name}"))

    def download(self, path: str, destination: Path) -> None:
        with write_atomically(destination) as temp_path:
            self._filesystem.get_file(self._resolve_path(path), str(temp_path))

    def remove(self, path: str) -> None:
        """Remove a file or a directory tree, if it exists."""
        with suppress(FileNotFoundError):
            self._filesystem.rm(self._resolve_path(path), recursive=True)

    def list_file_sizes(self, directory: str) -> dict[str, int]:
        """Map file name to size in bytes, omitting incomplete uploads."""
        entries = self._filesystem.ls(self._resolve_path(directory), detail=True) if self.exists(directory) else []
        sizes = {Path(entry["name"]).name: entry["size"] for entry in entries}
        return {name: size for name, size in sorted(sizes.items()) if not name.startswith(".")}

    def list_modification_times(self, directory: str) -> dict[str, float]:
        """Map each subdirectory's name to the Unix time at which a file in it was last written."""
        root = self._resolve_path(directory)
        times: dict[str, float] = {}
        for path in self._filesystem.find(root):
            name = path.removeprefix(f"{root}/").partition("/")[0]
            with suppress(FileNotFoundError):
                times[name] = max(times.get(name, 0), self._filesystem.modified(path).timestamp())
        return times

    def check_access(self) -> str:
        """Upload a file and remove it. Returns the URL of the storage root."""
        with self.create_temp_directory() as temp_directory:
            probe_file = temp_directory / f".{uuid.uuid4().hex}"
            probe_file.touch()
            self.upload("checks", [probe_file])
        self.remove(f"checks/{probe_file.name}")
        return self._filesystem.unstrip_protocol(self._root)

    def exists(self, path: str) -> bool:
        return self._filesystem.exists(self._resolve_path(path))

    def require_directory(self, directory: str) -> None:
        if not self.exists(directory):
            raise InputError(
                f"{self._resolve_path(directory)}: is in the database but not in storage; check SCENEMILL_STORAGE_URL"
            )

    def get_size(self, path: str) -> int:
        return self._filesystem.size(self._resolve_path(path))

    def open(self, path: str) -> IO[bytes]:
        """Reads fetch little more than they request; by default, s3fs would read 50 MB ahead."""
        return io.BufferedReader(
            self._filesystem.open(self._resolve_path(path), "rb", cache_type="none"), _BUFFER_BYTES
        )

    def read_bytes(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        """Read a file, or a byte range of it, with one request."""
        return self._filesystem.cat_file(self._resolve_path(path), start=start, end=stop)

    @contextmanager
    def open_local_directory(self, directory: str) -> Iterator[Path]:
        """Yield the directory itself or, for remote storage, a local copy that is removed on exit."""
        self.require_directory(directory)
        if isinstance(self._filesystem, LocalFileSystem):
            yield Path(self._root, directory)
            return
        with self.create_temp_directory() as local_copy:
            self._filesystem.get(f"{self._resolve_path(directory)}/", str(local_copy), recursive=True)
            yield local_copy

    def get_cached_directory(self, directory: str) -> Path:
        """Like `open_local_directory` for an immutable directory: a remote one is downloaded once and cached."""
        self.require_directory(directory)
        if isinstance(self._filesystem, LocalFileSystem):
            return Path(self._root, directory)
        cache_directory = self._work_directory / "cache" / directory
        with filelock.FileLock(cache_directory.parent / "lock"):
            if not cache_directory.exists():
                with self.open_local_directory(directory) as local_copy:
                    local_copy.rename(cache_directory)
        return cache_directory

    @contextmanager
    def create_temp_directory(self) -> Iterator[Path]:
        """Yield a local directory that is removed on exit. Its lock protects it from removal as stale."""
        directory = self._work_directory / f"{_TEMP_DIRECTORY_PREFIX}{uuid.uuid4().hex}"
        try:
            with filelock.FileLock(directory.with_suffix(".lock"), thread_local=False):
                directory.mkdir()
                yield directory
        finally:
            _remove_temp_directory(directory)

    def remove_stale_temp_directories(self) -> None:
        """Remove the temporary directories of processes that were killed."""
        for directory in self._work_directory.glob(f"{_TEMP_DIRECTORY_PREFIX}*/"):
            with suppress(filelock.Timeout), filelock.FileLock(directory.with_suffix(".lock"), timeout=0):
                _remove_temp_directory(directory)

    def _resolve_path(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _upload_atomically(self, file: Path, destination: str) -> None:
        if "s3" in self._filesystem.protocol:  # An S3 upload is atomic, and a move would be a second copy.
            self._filesystem.put_file(str(file), destination)
            return
        directory = destination.rpartition("/")[0]
        self._filesystem.makedirs(directory, exist_ok=True)
        temp_path = f"{directory}/.{uuid.uuid4().hex}.partial"
        try:
            self._filesystem.put_file(str(file), temp_path)
            self._filesystem.mv(temp_path, destination)
        finally:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(temp_path)


def _remove_temp_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.with_suffix(".lock").unlink(missing_ok=True)
