"""Uploaded archives. Each chunk is one file in storage, so any server can continue an upload."""

from dataclasses import dataclass
from pathlib import Path

from scenemill.errors import Conflict, InputError, NotFound
from workers.store.store import Store

UPLOADS_DIRECTORY = "uploads"
MAX_OPEN_UPLOADS = 8


@dataclass(frozen=True)
class UploadState:
    size: int
    received_byte_count: int
    chunk_names: list[str]
    """Each is `OFFSET-of-SIZE`."""


def find_upload(store: Store, upload_id: str) -> UploadState:
    if upload := _read_state(store, upload_id):
        return upload
    raise NotFound(f"there is no upload {upload_id!r}; send the archive again")


def find_complete_upload(store: Store, upload_id: str) -> UploadState:
    upload = find_upload(store, upload_id)
    if upload.received_byte_count < upload.size:
        raise InputError(f"upload {upload_id} has {upload.received_byte_count} of {upload.size} bytes; send the rest")
    return upload


def append_chunk(store: Store, upload_id: str, size: int, offset: int, chunk: bytes) -> UploadState:
    """`size` is that of the whole archive. A chunk that was already received is ignored."""
    if size > (max_size := store.settings.max_upload_bytes):
        raise InputError(f"the archive has {size} bytes, and the limit is {max_size}; upload it as several datasets")
    if not chunk or offset + len(chunk) > size:
        raise InputError(f"a chunk of {len(chunk)} bytes at offset {offset} is empty or ends after size {size}")
    upload = _read_state(store, upload_id)
    if not upload:
        open_ids = list(store.files.list_file_sizes(UPLOADS_DIRECTORY))
        if len(open_ids) >= MAX_OPEN_UPLOADS:
            raise Conflict(f"the team has the limit of {MAX_OPEN_UPLOADS} uploads; delete one of {', '.join(open_ids)}")
        upload = UploadState(size, 0, [])
    if size != upload.size:
        raise Conflict(f"upload {upload_id} has size {upload.size}, not {size}; use another id")
    if offset > upload.received_byte_count:
        raise Conflict(f"upload {upload_id} has {upload.received_byte_count} bytes; continue at that offset")
    new_bytes = chunk[upload.received_byte_count - offset :]
    if not new_bytes:
        return upload
    name = _get_chunk_name(upload.received_byte_count, size)
    with store.files.create_temp_directory() as directory:
        (directory / name).write_bytes(new_bytes)
        store.files.upload(_get_upload_directory(upload_id), [directory / name])
    return UploadState(size, upload.received_byte_count + len(new_bytes), [*upload.chunk_names, name])


def download_upload(store: Store, upload_id: str, destination: Path) -> None:
    with destination.open("wb") as archive_file:
        for name in find_complete_upload(store, upload_id).chunk_names:
            archive_file.write(store.files.read_bytes(f"{_get_upload_directory(upload_id)}/{name}"))


def delete_upload(store: Store, upload_id: str) -> None:
    store.files.remove(_get_upload_directory(upload_id))


def _read_state(store: Store, upload_id: str) -> UploadState | None:
    """Follows the chunks from offset 0, so those that a concurrent request superseded do not count."""
    chunk_sizes = store.files.list_file_sizes(_get_upload_directory(upload_id))
    if not chunk_sizes:
        return None
    size = int(next(iter(chunk_sizes)).rpartition("-")[2])
    offset = 0
    names = []
    while (name := _get_chunk_name(offset, size)) in chunk_sizes:
        names.append(name)
        offset += chunk_sizes[name]
    return UploadState(size, offset, names)


def _get_chunk_name(offset: int, size: int) -> str:
    return f"{offset}-of-{size}"


def _get_upload_directory(upload_id: str) -> str:
    return f"{UPLOADS_DIRECTORY}/{upload_id}"
