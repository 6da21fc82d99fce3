"""The Python client of a scenemill server."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self, cast

import httpx

from scenemill.errors import Conflict, InputError, JobError, NotFound, TransientError
from scenemill.queue_client import MAX_PAGE_SIZE, JsonObject, QueueClient, iter_page_items, quote_path_segment

__all__ = ["Client"]

_ERROR_CLASSES_BY_STATUS = {404: NotFound, 409: Conflict, 500: JobError}
_REQUEST_TIMEOUT_S = 120


class Client(QueueClient):
    """`url` and `token` default to SCENEMILL_URL and SCENEMILL_TOKEN.

    An idempotent request is retried for up to `retry_timeout_s` seconds while the server is unavailable.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        retry_timeout_s: float = 30,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        super().__init__(retry_timeout_s)
        url = url or os.environ.get("SCENEMILL_URL", "")
        token = (token or os.environ.get("SCENEMILL_TOKEN", "")).strip()
        if not url.lower().startswith(("http://", "https://")):
            raise InputError(f"SCENEMILL_URL is {url!r}; give the server's address, such as http://127.0.0.1:8000")
        if not (token.isascii() and token.isprintable()):
            raise InputError("SCENEMILL_TOKEN contains non-ASCII or control characters; copy it again")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._http_client = httpx.Client(
                base_url=f"{url.rstrip('/')}/v1", headers=headers, timeout=_REQUEST_TIMEOUT_S, transport=transport
            )
        except httpx.InvalidURL as error:
            raise InputError(f"SCENEMILL_URL is {url!r}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http_client.close()

    def call(
        self, method: str, *path: str, body: Any = None, headers: dict[str, str] | None = None, **query: Any
    ) -> Any:
        """Call any route under /v1, such as `call("POST", "jobs", job_id, "cancel")`."""
        options: dict[str, Any] = {"params": {key: value for key, value in query.items() if value is not None}}
        headers = dict(headers or {})
        if body is not None:
            # httpx's encoder raises on NaN and lone surrogates; the server's error names the key.
            options["content"] = json.dumps(body, separators=(",", ":"))
            headers["Content-Type"] = "application/json"
        response = self._send_request(method, path, headers=headers, **options)
        return response.json() if response.content else None

    def items(self, *path: str, **query: Any) -> Iterator[Any]:
        """Iterate over all pages of a list, such as `items("batches", schedule="nightly")`."""
        return iter_page_items(lambda cursor: self.call("GET", *path, cursor=cursor, **query))

    def _submit_job(self, values: JsonObject, idempotency_key: str) -> JsonObject:
        return self._request_object("POST", "jobs", body=values, headers={"Idempotency-Key": idempotency_key})

    def get_job(self, job_id: str) -> JsonObject:
        return self._request_object("GET", "jobs", job_id)

    def list_jobs(
        self, state: str | None = None, schedule: str | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[JsonObject]:
        return self.items("jobs", state=state, schedule=schedule, limit=min(page_size, MAX_PAGE_SIZE))

    def get_job_log(self, job_id: str, cursor: int | None = None) -> JsonObject:
        return self._request_object("GET", "jobs", job_id, "logs", cursor=cursor)

    def cancel_job(self, job_id: str) -> JsonObject:
        return self._request_object("POST", "jobs", job_id, "cancel")

    def retry_job(self, job_id: str) -> JsonObject:
        return self._request_object("POST", "jobs", job_id, "retry")

    def delete_job(self, job_id: str) -> None:
        self.call("DELETE", "jobs", job_id)

    def get_batch(self, batch_id: str) -> JsonObject:
        return self._request_object("GET", "batches", batch_id)

    def list_batches(
        self, schedule: str | None = None, accepted: bool | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[JsonObject]:
        return self.items("batches", schedule=schedule, accepted=accepted, limit=min(page_size, MAX_PAGE_SIZE))

    def set_batch_pinned(self, batch_id: str, is_pinned: bool) -> JsonObject:
        return self._request_object("PUT" if is_pinned else "DELETE", "batches", batch_id, "pin")

    def delete_batch(self, batch_id: str) -> None:
        self.call("DELETE", "batches", batch_id)

    def _stream_batch_file(self, batch_id: str, name: str, offset: int) -> Iterator[bytes]:
        path = ("batches", batch_id, "files", name)
        with self._open_response("GET", path, headers={"Range": f"bytes={offset}-"}) as response:
            # A proxy may ignore the Range header and send the whole file.
            skip_count = 0 if response.status_code == 206 else offset
            for chunk in response.iter_bytes():
                yield chunk[skip_count:]
                skip_count = max(0, skip_count - len(chunk))

    def get_report(self, score_id: str) -> JsonObject:
        return self._request_object("GET", "scores", score_id)

    def get_report_html(self, score_id: str) -> bytes:
        return self._send_request("GET", ("scores", score_id, "report.html")).content

    def get_schedule(self, name: str) -> JsonObject:
        return self._request_object("GET", "schedules", name)

    def list_schedules(self) -> Iterator[JsonObject]:
        return self.items("schedules")

    def put_schedule(self, name: str, values: JsonObject) -> JsonObject:
        return self._request_object("PUT", "schedules", name, body=values)

    def run_schedule(self, name: str) -> JsonObject:
        return self._request_object("POST", "schedules", name, "runs")

    def delete_schedule(self, name: str) -> None:
        self.call("DELETE", "schedules", name)

    def set_schedule_paused(self, name: str, is_paused: bool) -> JsonObject:
        return self._request_object("POST", "schedules", name, "pause" if is_paused else "resume")

    def list_catalog(self, kind: Literal["selections", "styles", "layout-models"]) -> Iterator[JsonObject]:
        return self.items(kind)

    def delete_collection(self, name: str) -> None:
        self.call("DELETE", "collections", name)

    def delete_selection(self, name: str) -> None:
        self.call("DELETE", "selections", name)

    def delete_style(self, name: str) -> None:
        self.call("DELETE", "styles", name)

    def delete_layout_model(self, name: str) -> None:
        self.call("DELETE", "layout-models", name)

    def delete_dataset(self, name: str) -> None:
        self.call("DELETE", "datasets", name)

    def _get_upload(self, upload_id: str) -> JsonObject:
        return self._request_object("GET", "uploads", upload_id)

    def _append_chunk(self, upload_id: str, size: int, offset: int, chunk: bytes) -> JsonObject:
        options = {"params": {"size": size, "offset": offset}, "headers": {"Content-Type": "application/octet-stream"}}
        return cast(JsonObject, self._send_request("PUT", ("uploads", upload_id), content=chunk, **options).json())

    def _request_object(self, method: str, *path: str, **options: Any) -> JsonObject:
        return cast(JsonObject, self.call(method, *path, **options))

    def _send_request(self, method: str, path: tuple[str, ...], **options: Any) -> httpx.Response:
        def send_once() -> httpx.Response:
            with self._open_response(method, path, **options) as response:
                response.read()
                return response

        is_idempotent = method in ("GET", "PUT") or "Idempotency-Key" in options.get("headers", {})
        return self._call_with_retry(send_once) if is_idempotent else send_once()

    @contextmanager
    def _open_response(self, method: str, path: tuple[str, ...], **options: Any) -> Iterator[httpx.Response]:
        address = self._http_client.base_url.netloc.decode()
        try:
            with self._http_client.stream(method, "/".join(map(quote_path_segment, path)), **options) as response:
                if not response.is_success:
                    response.read()
                    is_json = response.headers.get("content-type") == "application/json"
                    detail = response.json().get("detail") if is_json else f"{address} returned {response.status_code}"
                    default_class = TransientError if response.is_server_error else InputError
                    raise _ERROR_CLASSES_BY_STATUS.get(response.status_code, default_class)(detail)
                yield response
        except httpx.TransportError as error:
            raise TransientError(
                f"the server {address} is unreachable ({error}); check the server and SCENEMILL_URL"
            ) from None
