"""The interface to the job queue, and the logic that its implementations share: waiting and downloading."""

import hashlib
import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast
from urllib.parse import quote

import tenacity

from scenemill.core.schema import MAX_CONFIG_BYTES, StrictModel, parse_choice
from scenemill.errors import InputError, JobError, NotFound, TransientError

if TYPE_CHECKING:
    from scenemill.batches.tensors import BatchDataset
    from scenemill.config.generation import ExportFormat
    from scenemill.config.jobs import JobInput

JsonObject = dict[str, Any]
ID_PATTERN = "^[0-9A-Za-z]{1,32}$"
MAX_PAGE_SIZE = 500
UPLOAD_CHUNK_BYTES = 16 << 20
JOB_ORIGIN = "the job"
"""The prefix of a submitted job's validation errors. `submit` replaces it with the job's file name."""
_MIN_POLL_INTERVAL_S = 0.1
_MAX_POLL_INTERVAL_S = 2


class QueueClient(ABC):
    """Results are the JSON documents of the HTTP API, whichever implementation produces them."""

    def __init__(self, retry_timeout_s: float) -> None:
        self._retry_timeout_s = retry_timeout_s

    @abstractmethod
    def _submit_job(self, values: JsonObject, idempotency_key: str) -> JsonObject: ...

    @abstractmethod
    def get_job(self, job_id: str) -> JsonObject: ...

    @abstractmethod
    def list_jobs(
        self, state: str | None = None, schedule: str | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[JsonObject]: ...

    @abstractmethod
    def get_job_log(self, job_id: str, cursor: int | None = None) -> JsonObject:
        """One page, oldest line first. Its `next` is set on the last page too, to follow a running job."""

    @abstractmethod
    def cancel_job(self, job_id: str) -> JsonObject: ...

    @abstractmethod
    def retry_job(self, job_id: str) -> JsonObject: ...

    @abstractmethod
    def delete_job(self, job_id: str) -> None: ...

    @abstractmethod
    def get_batch(self, batch_id: str) -> JsonObject: ...

    @abstractmethod
    def list_batches(
        self, schedule: str | None = None, accepted: bool | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[JsonObject]: ...

    @abstractmethod
    def set_batch_pinned(self, batch_id: str, is_pinned: bool) -> JsonObject: ...

    @abstractmethod
    def delete_batch(self, batch_id: str) -> None: ...

    @abstractmethod
    def _stream_batch_file(self, batch_id: str, name: str, offset: int) -> Iterator[bytes]:
        """The file's content from byte `offset` on."""

    @abstractmethod
    def get_report(self, score_id: str) -> JsonObject: ...

    @abstractmethod
    def get_report_html(self, score_id: str) -> bytes: ...

    @abstractmethod
    def get_schedule(self, name: str) -> JsonObject: ...

    @abstractmethod
    def list_schedules(self) -> Iterator[JsonObject]: ...

    @abstractmethod
    def put_schedule(self, name: str, values: JsonObject) -> JsonObject: ...

    @abstractmethod
    def run_schedule(self, name: str) -> JsonObject: ...

    @abstractmethod
    def delete_schedule(self, name: str) -> None: ...

    @abstractmethod
    def set_schedule_paused(self, name: str, is_paused: bool) -> JsonObject: ...

    @abstractmethod
    def list_catalog(self, kind: Literal["selections", "styles", "layout-models"]) -> Iterator[JsonObject]: ...

    @abstractmethod
    def delete_collection(self, name: str) -> None: ...

    @abstractmethod
    def delete_selection(self, name: str) -> None: ...

    @abstractmethod
    def delete_style(self, name: str) -> None: ...

    @abstractmethod
    def delete_layout_model(self, name: str) -> None: ...

    @abstractmethod
    def delete_dataset(self, name: str) -> None:
        """Only a dataset that the team uploaded."""

    @abstractmethod
    def _get_upload(self, upload_id: str) -> JsonObject: ...

    @abstractmethod
    def _append_chunk(self, upload_id: str, size: int, offset: int, chunk: bytes) -> JsonObject: ...

    def upload_dataset(
        self, name: str, archive: str | PathLike[str], labels: str | None = None, unlabelled: bool = False
    ) -> JsonObject:
        """Send a zip or tar file, and return the job that checks and registers it. An interrupted call resumes."""
        from scenemill.runtime.progress import open_progress_bar

        path = Path(archive).expanduser()
        if not (path.is_file() and (size := path.stat().st_size)):
            raise InputError(f"{path}: is not a file, or is empty; pack the dataset as a zip or tar archive")
        with path.open("rb") as file, open_progress_bar(f"Uploading {path.name}", size, transient=True) as advance:
            # The id depends on the content, so only the same archive resumes an upload.
            upload_id = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            try:
                offset = self._get_upload(upload_id)["received"]
            except NotFound:
                offset = 0
            advance(offset)
            while offset < size:
                file.seek(offset)
                received = self._append_chunk(upload_id, size, offset, file.read(UPLOAD_CHUNK_BYTES))["received"]
                advance(received - offset)
                offset = received
        values = {"kind": "dataset", "name": name, "upload": upload_id, "labels": labels, "unlabelled": unlabelled}
        return self.submit(values)

    def submit(self, job: "JobInput", idempotency_key: str | None = None) -> JsonObject:
        """Queue a job of any kind, given as a file, a mapping or a config. The server validates it."""
        from scenemill.config.jobs import read_job_values

        raw_values, origin = read_job_values(job)
        values = _convert_to_json(raw_values, origin)
        # The key travels in an HTTP header, which must be ASCII.
        encoded_key = quote(idempotency_key or uuid.uuid4().hex, safe=" :/@=+,", errors="replace")
        try:
            return self._submit_job(values, encoded_key)
        except InputError as error:
            prefix, _, detail = str(error).partition(": ")
            if prefix == JOB_ORIGIN:
                raise InputError(f"{origin}: {detail}") from None
            raise

    def wait(self, job_id: str, timeout_s: float | None = None) -> JsonObject:
        """Show the job's progress and log until it ends. Returns the job if it succeeds, else raises JobError."""
        from scenemill.runtime.progress import logger, open_remote_progress_bar

        start_time = time.monotonic()
        cursor = None
        with open_remote_progress_bar() as update_progress:
            while True:
                job = self.get_job(job_id)
                while (page := self.get_job_log(job_id, cursor))["items"]:
                    cursor = page["next"]
                    for line in page["items"]:
                        logger.info("%s", line["text"])
                if job["state"] == "succeeded":
                    return job
                if job["state"] in ("failed", "cancelled"):
                    outcome = f"failed: {job['error']}" if job["error"] else "was cancelled"
                    raise JobError(f"job {job_id} {outcome}")
                elapsed_s = time.monotonic() - start_time
                if timeout_s is not None and elapsed_s > timeout_s:
                    raise JobError(f"job {job_id} is still {job['state']} after {timeout_s:g} s; it was not cancelled")
                if progress := job["progress"]:
                    description = progress["stage"] if job["state"] == "running" else "waiting for a worker"
                    update_progress(description, progress["part"])
                time.sleep(min(_MAX_POLL_INTERVAL_S, _MIN_POLL_INTERVAL_S + elapsed_s / 100))

    def download(
        self, batch_id: str, out: str | PathLike[str], format: str = "cityscapes", with_validation_images: bool = False
    ) -> Path:
        """Export a batch and its latest report to `out`, a new or empty directory. An interrupted call resumes.

        The report's page shows real validation images only if `with_validation_images` is true.
        """
        from scenemill.batches.exports import EXPORT_FORMATS, export_batch
        from scenemill.batches.manifest import MANIFEST_FILE
        from scenemill.batches.report_redaction import remove_validation_images
        from scenemill.runtime.outputs import OutputDirectory

        try:
            export_format = cast("ExportFormat", parse_choice(format, EXPORT_FORMATS))
        except ValueError as error:
            raise InputError(f"format {error}") from None
        batch = self.get_batch(batch_id)
        output_directory = OutputDirectory(out, f"{batch['id']}-{export_format}")
        with output_directory.acquire_lock():
            output_directory.save_resume_state(batch["id"])
            self.download_batch_files(batch, output_directory.scratch_directory)
            with output_directory.stage_files(MANIFEST_FILE) as staging_directory:
                report = self.get_latest_report(batch)
                export_batch(output_directory.scratch_directory, export_format, staging_directory, report)
                if report:
                    (staging_directory / "report.json").write_text(json.dumps(report, indent=2))
                    page = self.get_report_html(report["id"])
                    if report["kind"] == "real" and not with_validation_images:
                        page = remove_validation_images(page)
                    (staging_directory / "report.html").write_bytes(page)
        return output_directory.path

    def dataset(self, batch_id: str, directory: str | PathLike[str]) -> "BatchDataset":
        """Open the batch as a torch Dataset. It is downloaded to `directory`/ID unless it is already there."""
        from scenemill.batches.manifest import MANIFEST_FILE
        from scenemill.batches.tensors import BatchDataset

        batch_directory = Path(directory, quote_path_segment(batch_id)).expanduser()
        if not (batch_directory / MANIFEST_FILE).exists():
            batch_directory = self.download(batch_id, batch_directory, "shards")
        return BatchDataset(batch_directory)

    def get_latest_report(self, batch: JsonObject) -> JsonObject | None:
        return self.get_report(batch["scores"][0]) if batch["scores"] else None

    def download_batch_files(self, batch: JsonObject, directory: Path) -> None:
        """Download the batch's stored files, resuming after the bytes that `directory` already has."""
        from scenemill.runtime.progress import open_progress_bar

        directory.mkdir(parents=True, exist_ok=True)
        with open_progress_bar(f"Downloading {batch['id']}", sum(batch["files"].values()), transient=True) as advance:
            for name, byte_count in batch["files"].items():
                path = directory / quote_path_segment(name)
                path.touch()
                self._call_with_retry(self._resume_download, batch["id"], name, path, byte_count)
                advance(byte_count)

    def _resume_download(self, batch_id: str, name: str, path: Path, expected_size: int) -> None:
        local_size = path.stat().st_size
        if local_size == expected_size:
            return
        offset = local_size if local_size < expected_size else 0
        with path.open("ab" if offset else "wb") as file:
            file.writelines(self._stream_batch_file(batch_id, name, offset))
        local_size = path.stat().st_size
        if local_size != expected_size:
            raise TransientError(f"{path.name}: received {local_size} of {expected_size} bytes; run again to resume")

    def _call_with_retry[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`function` must be idempotent. TransientError is retried for up to `retry_timeout_s`."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_before_delay(self._retry_timeout_s),
            wait=tenacity.wait_exponential(0.2, max=5),
            reraise=True,
        )
        return retrying(function, *args, **kwargs)


def iter_page_items(get_page: Callable[[int | None], JsonObject]) -> Iterator[Any]:
    """The items of all pages. `get_page` takes the cursor, which is None for the first page."""
    cursor = None
    while True:
        page = get_page(cursor)
        yield from page["items"]
        cursor = page["next"]
        if not (page["items"] and cursor):
            return


def quote_path_segment(text: str) -> str:
    """Escape `text` for use as one segment of a URL path, or as a file name."""
    return quote(text, safe="", errors="replace") if text.strip(".") else text.replace(".", "%2E")


def _convert_to_json(values: Any, origin: object) -> JsonObject:
    """Encodes incrementally, because YAML aliases can expand a small file exponentially."""
    chunks = []
    byte_count = 0
    try:
        for chunk in json.JSONEncoder(default=_encode_value, separators=(",", ":")).iterencode(values):
            chunks.append(chunk)
            byte_count += len(chunk)
            if byte_count > MAX_CONFIG_BYTES:
                raise InputError(f"{origin}: exceeds the limit of {MAX_CONFIG_BYTES} bytes as JSON; shorten it")
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{origin}: cannot be encoded as JSON ({error}); use plain keys and values") from None
    json_values = json.loads("".join(chunks))
    if not isinstance(json_values, dict):
        raise InputError(f"{origin}: expected 'key: value' entries, not {json_values!r:.60}")
    return json_values


def _encode_value(value: object) -> object:
    from scenemill.config.jobs import dump_explicit_fields

    if isinstance(value, StrictModel):
        return dump_explicit_fields(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    return str(value)
