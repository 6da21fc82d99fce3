"""The location of a job's checkpoints, from which an interrupted job resumes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class CheckpointPath:
    """A local file or directory. For a queued job, a subclass mirrors it to the storage that all workers share."""

    path: Path
    save_interval_s: float = 60

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def download_if_exists(self) -> bool:
        """Return whether the file exists. If it does, it is then available at `path`."""
        return self.path.exists()

    def upload(self) -> None:
        """Called after the file at `path` is completely written."""

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
