"""Registering an uploaded archive as a dataset."""

from pathlib import Path
from typing import Any

from scenemill.datasets import Dataset
from scenemill.datasets.formats import locate_dataset
from scenemill.errors import InputError
from scenemill.runtime.progress import get_progress_callback
from workers.jobs.dataset.archives import extract_archive
from workers.registered_names import validate_new_name
from workers.services.datasets import summarize_dataset
from workers.services.registration import add_dataset
from workers.store.jobs import count_dependent_jobs
from workers.store.models import DatasetRow
from workers.store.store import Store
from workers.store.uploads import delete_upload, download_upload

_MAX_EXTRACTED_FACTOR = 4
"""An archive may expand to this multiple of the upload limit."""


def register_upload(store: Store, name: str, upload_id: str, labels: str | None, unlabelled: bool) -> DatasetRow:
    """If the archive is rejected, the upload remains, so that it can be registered with other options."""
    if not store.find_from_previous_attempt(DatasetRow):
        validate_new_name(store, name)
        with store.files.create_temp_directory() as temp_directory:
            archive_path, content_directory = temp_directory / "archive", temp_directory / "content"
            download_upload(store, upload_id, archive_path)
            content_directory.mkdir()
            extract_archive(archive_path, content_directory, _MAX_EXTRACTED_FACTOR * store.settings.max_upload_bytes)
            archive_path.unlink()
            # The name of the root directory becomes the dataset's title.
            root = temp_directory / "root" / name
            root.parent.mkdir()
            _, dataset_directory, _ = locate_dataset(str(content_directory))
            dataset_directory.rename(root)
            try:
                add_dataset(store, name, str(root), labels, False, unlabelled, _check_splits)
            except InputError as error:
                raise InputError(str(error).replace(f"{root.parent}/", "")) from None
    if count_dependent_jobs(store, f"upload {upload_id}") <= 1:  # The running job is one of them.
        delete_upload(store, upload_id)
    return store.get_by_name(DatasetRow, name, "scenemill datasets upload")


def _check_splits(datasets: dict[str, Dataset]) -> dict[str, Any]:
    checks_by_title = {}
    for dataset in datasets.values():
        root = dataset.root.resolve()
        # An annotation file may name any path as its image.
        for path in (file for pair in dataset.pairs for file in (pair.image, pair.mask) if isinstance(file, Path)):
            if not path.resolve().is_relative_to(root):
                raise InputError(f"the annotations refer to {path.name!r} outside the archive; use paths within it")
        if dataset.title not in checks_by_title:  # A dataset without splits serves as each of them.
            checks_by_title[dataset.title] = summarize_dataset(dataset).model_dump(mode="json")
    get_progress_callback().verify_lease()
    return {"checks": {split: checks_by_title[dataset.title] for split, dataset in datasets.items()}, "url": "upload"}
