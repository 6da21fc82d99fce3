"""Resumable uploads of dataset archives."""

import os
import uuid
from typing import IO

import pydantic

from scenemill.errors import Conflict, InputError
from scenemill.queue_client import UPLOAD_CHUNK_BYTES
from workers.jobs.registry import parse_job
from workers.registered_names import validate_new_name
from workers.services.jobs import submit_job
from workers.services.views import JobDetail, ServiceResult
from workers.store import uploads as upload_store
from workers.store.jobs import require_no_dependents
from workers.store.models import DatasetRow
from workers.store.store import Store


class UploadView(ServiceResult):
    id: str
    size: int
    received_byte_count: int = pydantic.Field(alias="received")
    """The offset of the next chunk."""


def get_upload(store: Store, upload_id: str) -> UploadView:
    return _describe_upload(upload_id, upload_store.find_upload(store, upload_id))


def append_chunk(store: Store, upload_id: str, size: int, offset: int, chunk: bytes) -> UploadView:
    return _describe_upload(upload_id, upload_store.append_chunk(store, upload_id, size, offset, chunk))


def delete_upload(store: Store, upload_id: str) -> None:
    upload_store.find_upload(store, upload_id)
    require_no_dependents(store, f"upload {upload_id}")
    upload_store.delete_upload(store, upload_id)


def upload_dataset(
    store: Store, name: str, stream: IO[bytes], labels: str | None = None, unlabelled: bool = False
) -> JobDetail:
    """Store a whole archive from a seekable `stream`, and queue the job that registers it."""
    validate_new_name(store, name)
    upload_id = uuid.uuid4().hex
    values = {"kind": "dataset", "name": name, "upload": upload_id, "labels": labels, "unlabelled": unlabelled}
    config = parse_job(values, "the upload")
    size = stream.seek(0, os.SEEK_END)
    if not size:
        raise InputError("the archive is empty; choose a zip or tar file")
    stream.seek(0)
    try:
        for offset in range(0, size, UPLOAD_CHUNK_BYTES):
            upload_store.append_chunk(store, upload_id, size, offset, stream.read(UPLOAD_CHUNK_BYTES))
        return submit_job(store, config, None)[0]
    except BaseException:
        upload_store.delete_upload(store, upload_id)
        raise


def remove_uploaded_dataset(store: Store, name: str) -> None:
    from workers.services.registration import remove_registration

    if "checks" not in store.get_by_name(DatasetRow, name, "scenemill datasets upload").description:
        raise Conflict(f"dataset {name} was registered by an operator; ask them to run `scenemill datasets remove`")
    remove_registration(store, "datasets", name)


def _describe_upload(upload_id: str, upload: upload_store.UploadState) -> UploadView:
    return UploadView(id=upload_id, size=upload.size, received_byte_count=upload.received_byte_count)
