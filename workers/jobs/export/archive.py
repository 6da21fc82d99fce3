"""Writing an exported batch as a reproducible tar archive."""

import shutil
import tarfile

from scenemill.batches.exports import export_batch
from scenemill.config.generation import ExportFormat
from scenemill.runtime.progress import get_progress_callback
from workers.store.artifacts import build_score_filter
from workers.store.batches import get_batch_directory, get_export_directory
from workers.store.models import BatchRow, ScoreRow
from workers.store.store import Store


def store_archive(store: Store, batch: BatchRow, export_format: ExportFormat) -> None:
    """The archive's metadata files describe the batch's latest score, if it has one."""
    scores = store.list_page(ScoreRow, 1, None, build_score_filter([batch.id]))
    with (
        store.files.open_local_directory(get_batch_directory(batch.digest)) as batch_directory,
        store.files.create_temp_directory() as temp_directory,
    ):
        export_directory = temp_directory / batch.digest
        export_directory.mkdir()
        export_batch(batch_directory, export_format, export_directory, scores[0].report if scores else None)
        archive_path = temp_directory / f"{export_format}.tar"
        with tarfile.open(archive_path, "w") as archive:
            archive.add(export_directory, batch.digest, filter=_strip_metadata)
        shutil.rmtree(export_directory)
        get_progress_callback().verify_lease()
        store.files.upload(get_export_directory(batch.digest), [archive_path])


def _strip_metadata(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Without times and owners, every worker writes the same bytes."""
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)
