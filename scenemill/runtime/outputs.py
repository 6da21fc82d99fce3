"""Output writing that never overwrites existing files and never exposes partial ones."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from scenemill.errors import InputError

_IGNORED_SYSTEM_FILES = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"})


class OutputDirectory:
    """The output directory of one job. It must be new or empty, or contain an unfinished run with the same key."""

    def __init__(self, path: str | os.PathLike[str], job_key: str) -> None:
        self.path = Path(path).expanduser().absolute()
        self._state_directory = self.path / f".unfinished-{job_key}"
        self.scratch_directory = self._state_directory / "scratch"
        """Removed when the job succeeds."""
        self._resume_state_path = self._state_directory / "memo"
        self._validate_path()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        self._validate_path()
        self._state_directory.mkdir(parents=True, exist_ok=True)
        busy_message = f"{self.path}: another run is writing here; wait, or choose another directory"
        with acquire_file_lock(self._state_directory / "lock", busy_message):
            try:
                yield
            except BaseException:
                if not self._list_entries() and not self._resume_state_path.exists():
                    shutil.rmtree(self._state_directory)
                raise
        shutil.rmtree(self._state_directory)

    @contextmanager
    def stage_files(self, last: str = "") -> Iterator[Path]:
        """Yield a hidden staging directory. On success, move its entries to `path`, the one named `last` last."""
        staging_directory = self._state_directory / "staging"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        yield staging_directory
        for entry in sorted(staging_directory.iterdir(), key=lambda entry: entry.name == last):
            # An existing entry can only come from an unfinished run of this job.
            shutil.rmtree(self.path / entry.name, ignore_errors=True)
            entry.replace(self.path / entry.name)

    def save_resume_state(self, text: str) -> None:
        """Store `text` for `load_resume_state`, in case the job is interrupted and run again."""
        with write_atomically(self._resume_state_path) as temporary_path:
            temporary_path.write_text(text)

    def load_resume_state(self) -> str | None:
        return self._resume_state_path.read_text() if self._resume_state_path.exists() else None

    def _list_entries(self) -> list[str]:
        names = {entry.name for entry in self.path.iterdir()}
        return sorted(names - _IGNORED_SYSTEM_FILES - {self._state_directory.name})

    def _validate_path(self) -> None:
        existing_path = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not existing_path.is_dir():
            raise InputError(f"{existing_path}: is not a directory; choose another output directory")
        if not os.access(existing_path, os.W_OK | os.X_OK):
            raise InputError(f"{existing_path}: is not writable; choose another output directory")
        if existing_path == self.path and not self._state_directory.exists() and (entries := self._list_entries()):
            raise InputError(f"{self.path}: already contains {entries[-1]}; choose a new or empty output directory")


@contextmanager
def acquire_file_lock(lock_path: Path, busy_message: str) -> Iterator[None]:
    """Hold a lock that is released even if the process is killed. Raise InputError if another process holds it."""
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(busy_message) from None
    with lock:
        yield


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which is renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
