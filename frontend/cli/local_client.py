"""The queue client that calls the services directly, for use without a server.

Methods import their service on first use, so that `jobs list` does not load the job kinds.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pydantic

from scenemill.core.fields import Name
from scenemill.core.schema import format_validation_error
from scenemill.errors import InputError
from scenemill.queue_client import ID_PATTERN, JOB_ORIGIN, MAX_PAGE_SIZE, JsonObject, QueueClient, iter_page_items
from workers.services import access

if TYPE_CHECKING:
    from workers.services.views import JobDetail

_CHUNK_BYTES = 1 << 20
_ID_ADAPTER: pydantic.TypeAdapter[str] = pydantic.TypeAdapter(Annotated[str, pydantic.Field(pattern=ID_PATTERN)])
_NAME_ADAPTER: pydantic.TypeAdapter[str] = pydantic.TypeAdapter(Name)


class LocalClient(QueueClient):
    """Uses the database of SCENEMILL_HOME, and validates ids and names as the API's routes do."""

    def __init__(self, retry_timeout_s: float) -> None:
        super().__init__(retry_timeout_s)
        self._store = access.open_store()

    def _submit_job(self, values: JsonObject, idempotency_key: str) -> JsonObject:
        from workers.services import job_configs, jobs

        _validate_name(idempotency_key, "idempotency-key")
        config = job_configs.parse_job(values, JOB_ORIGIN)
        return self._enqueue_job(
            lambda: self._call_with_retry(jobs.submit_job, self._store, config, idempotency_key)[0]
        )

    def get_job(self, job_id: str) -> JsonObject:
        from workers.services import jobs

        return self._call_service(jobs.get_job, self._store, _validate_id(job_id, "job_id"))

    def list_jobs(
        self, state: str | None = None, schedule: str | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[JsonObject]:
        from workers.services import job_lists

        if schedule is not None:
            _validate_name(schedule, "schedule")
        return iter_page_items(
            lambda cursor: self._call_service(job_lists.list_jobs, self._store, page_size, cursor, state, schedule)
        )

    def get_job_log(self, job_id: str, cursor: int | None = None) -> JsonObject:
        from workers.services import jobs

        return self._call_service(jobs.read_job_log, self._store, _validate_id(job_id, "job_id"), MAX_PAGE_SIZE, cursor)

    def cancel_job(self, job_id: str) -> JsonObject:
        from workers.services import jobs

        return jobs.cancel_job(self._store, _validate_id(job_id, "job_id")).model_dump(mode="json")

    def retry_job(self, job_id: str) -> JsonObject:
        from workers.services import jobs

        return self._enqueue_job(lambda: jobs.retry_job(self._store, _validate_id(job_id, "job_id")))

    def delete_job(self, job_id: str) -> None:
        from workers.services import jobs

        jobs.delete_job(self._store, _validate_id(job_id, "job_id"))

    def get_batch(self, batch_id: str) -> JsonObject:
        from workers.services import batches

        return self._call_service(batches.get_batch, self._store, _validate_id(batch_id, "batch_id"))

    def list_batches(
        self, schedule: str | None = None, accepted: bool | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[JsonObject]:
        from workers.services import batches

        if schedule is not None:
            _validate_name(schedule, "schedule")
        return iter_page_items(
            lambda cursor: self._call_service(batches.list_batches, self._store, page_size, cursor, schedule, accepted)
        )

    def set_batch_pinned(self, batch_id: str, is_pinned: bool) -> JsonObject:
        from workers.services import batches

        return self._call_service(batches.pin_batch, self._store, _validate_id(batch_id, "batch_id"), is_pinned)

    def delete_batch(self, batch_id: str) -> None:
        from workers.services import batches

        batches.delete_batch(self._store, _validate_id(batch_id, "batch_id"))

    def _stream_batch_file(self, batch_id: str, name: str, offset: int) -> Iterator[bytes]:
        from workers.services import batches

        with batches.get_batch_file(self._store, batch_id, name).open() as stream:
            stream.seek(offset)
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    def get_report(self, score_id: str) -> JsonObject:
        from workers.services import batches

        return self._call_with_retry(batches.get_score_report, self._store, _validate_id(score_id, "score_id"))

    def get_report_html(self, score_id: str) -> bytes:
        from workers.services import batches

        file = self._call_with_retry(batches.get_report_page, self._store, _validate_id(score_id, "score_id"))
        with file.open() as stream:
            return stream.read()

    def get_schedule(self, name: str) -> JsonObject:
        from workers.services import schedules

        return self._call_service(schedules.get_schedule, self._store, _validate_name(name))

    def list_schedules(self) -> Iterator[JsonObject]:
        from workers.services import schedules

        return iter_page_items(
            lambda cursor: self._call_service(schedules.list_schedules, self._store, MAX_PAGE_SIZE, cursor)
        )

    def put_schedule(self, name: str, values: JsonObject) -> JsonObject:
        from scenemill.config.jobs import ScheduleConfig
        from workers.services import schedules

        config = ScheduleConfig.parse(values, "the schedule")
        return self._call_service(schedules.put_schedule, self._store, _validate_name(name), config)

    def run_schedule(self, name: str) -> JsonObject:
        from workers.services import schedules

        return self._enqueue_job(lambda: schedules.run_schedule_now(self._store, _validate_name(name)))

    def delete_schedule(self, name: str) -> None:
        from workers.services import schedules

        schedules.delete_schedule(self._store, _validate_name(name))

    def set_schedule_paused(self, name: str, is_paused: bool) -> JsonObject:
        from workers.services import schedules

        return self._call_service(schedules.set_schedule_paused, self._store, _validate_name(name), is_paused)

    def list_catalog(self, kind: Literal["selections", "styles", "layout-models"]) -> Iterator[JsonObject]:
        from workers.services import catalog

        def get_page(cursor: int | None) -> JsonObject:
            if kind == "selections":
                return self._call_service(catalog.list_selections, self._store, MAX_PAGE_SIZE, cursor)
            return self._call_service(catalog.list_trained_models, self._store, kind, MAX_PAGE_SIZE, cursor)

        return iter_page_items(get_page)

    def delete_collection(self, name: str) -> None:
        from workers.services import retention

        retention.remove_collection(self._store, _validate_name(name))

    def delete_selection(self, name: str) -> None:
        from workers.services import retention

        retention.remove_selection(self._store, _validate_name(name))

    def delete_style(self, name: str) -> None:
        from workers.services import retention

        retention.remove_style(self._store, _validate_name(name))

    def delete_layout_model(self, name: str) -> None:
        from workers.services import retention

        retention.remove_layout_model(self._store, _validate_name(name))

    def delete_dataset(self, name: str) -> None:
        from workers.services import uploads

        uploads.remove_uploaded_dataset(self._store, _validate_name(name))

    def _get_upload(self, upload_id: str) -> JsonObject:
        from workers.services import uploads

        return self._call_service(uploads.get_upload, self._store, upload_id)

    def _append_chunk(self, upload_id: str, size: int, offset: int, chunk: bytes) -> JsonObject:
        from workers.services import uploads

        return self._call_service(uploads.append_chunk, self._store, upload_id, size, offset, chunk)

    def _call_service[**P](
        self, service: Callable[P, pydantic.BaseModel], *args: P.args, **kwargs: P.kwargs
    ) -> JsonObject:
        """Call an idempotent service, with retries, and serialize its result as the API does."""
        return self._call_with_retry(service, *args, **kwargs).model_dump(mode="json")

    def _enqueue_job(self, create_job: Callable[[], "JobDetail"]) -> JsonObject:
        from workers.services import processes

        # An invalid SCENEMILL_BROKER_URL must fail before the job is stored.
        broker = processes.find_broker(self._store)
        job = create_job()
        processes.notify_workers(self._store, broker)
        return job.model_dump(mode="json")


def _validate_id(value: str, parameter: str) -> str:
    return _validate_parameter(_ID_ADAPTER, value, parameter)


def _validate_name(value: str, parameter: str = "name") -> str:
    return _validate_parameter(_NAME_ADAPTER, value, parameter)


def _validate_parameter(adapter: pydantic.TypeAdapter[str], value: str, parameter: str) -> str:
    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError as error:
        first_error: dict[str, Any] = {**error.errors()[0], "loc": (parameter,)}
        raise InputError(format_validation_error(first_error)) from None
