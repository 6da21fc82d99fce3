"""Checkpoints of queued jobs. They are mirrored in storage, so that any worker can resume from them."""

from dataclasses import dataclass
from pathlib import Path

from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.runtime.progress import get_progress_callback
from workers.store.files import FileStorage


@dataclass(frozen=True, kw_only=True)
class SharedCheckpointPath(CheckpointPath):
    files: FileStorage
    local_root: Path

    def download_if_exists(self) -> bool:
        storage_path = self._to_storage_path(self.path)
        if not self.path.exists() and self.files.exists(storage_path):
            self.files.download(storage_path, self.path)
        return self.path.exists()

    def upload(self) -> None:
        get_progress_callback().verify_lease()
        self.files.upload(self._to_storage_path(self.path.parent), [self.path])

    def remove(self) -> None:
        super().remove()
        self.files.remove(self._to_storage_path(self.path))

    def _to_storage_path(self, path: Path) -> str:
        return path.relative_to(self.local_root).as_posix()
