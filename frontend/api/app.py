"""The FastAPI application factory, and the mapping of errors to responses."""

import json
from collections.abc import Mapping
from typing import Any

import pydantic
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import scenemill
from frontend.api import batches, catalog, jobs, monitoring, uploads
from frontend.api.middleware import limit_body_size
from scenemill.core.schema import format_validation_error
from scenemill.errors import Conflict, InputError, JobError, NotFound
from workers.services.access import open_store
from workers.services.processes import find_broker, service_logger

_STATUS_CODES = {NotFound: 404, Conflict: 409, InputError: 422}
"""Subclasses come before InputError."""


class ErrorResponse(pydantic.BaseModel):
    detail: str
    """The cause and the remedy."""


def create_app(is_private: bool = False) -> FastAPI:
    """With `is_private`, the app serves in-process callers, who have database access: no authentication, no pages."""
    # FastAPI's documentation pages load scripts from third-party hosts.
    app = FastAPI(
        title="scenemill", version=scenemill.__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.store = open_store()
    app.state.is_private = is_private
    app.state.broker = find_broker(app.state.store)
    app.add_middleware(limit_body_size, max_upload_bytes=app.state.store.settings.max_upload_bytes)

    error_responses: dict[int | str, dict[str, Any]] = {
        status_code: {"model": ErrorResponse} for status_code in (400, 401, 404, 409, 413, 422)
    }
    modules = (jobs, batches, catalog, uploads, monitoring)
    for router in (jobs.create_submission_router(), *(module.router for module in modules)):
        app.include_router(router, prefix="/v1", responses=error_responses)
    app.include_router(monitoring.router, include_in_schema=False)

    if not is_private:
        from frontend.web.site import add_pages

        add_pages(app)

    for error_class in (HTTPException, RequestValidationError, InputError, JobError, OSError):
        app.add_exception_handler(error_class, _handle_error)
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _make_error_response(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        return _make_error_response(request, 422, _format_request_error(error))
    if isinstance(error, InputError):
        status_code = next(code for error_class, code in _STATUS_CODES.items() if isinstance(error, error_class))
        return _make_error_response(request, status_code, str(error))
    # The message contains the operator's hosts and paths, and the caller may be unauthenticated.
    service_logger.warning("%s", error)
    public_detail = "the server cannot reach its database or storage; try again soon"
    return _make_error_response(request, 503, str(error) if request.app.state.is_private else public_detail)


def _format_request_error(error: RequestValidationError) -> str:
    first_error = error.errors()[0]
    if first_error["type"] == "json_invalid" or isinstance(first_error["input"], bytes):
        return "the body must be JSON, sent as application/json"
    return format_validation_error(first_error | {"loc": first_error["loc"][1:]})


def _make_error_response(
    request: Request, status_code: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    if not request.url.path.startswith(("/v1/", "/health", "/metrics")):
        from frontend.web.site import render_error_page

        return render_error_page(request, status_code, detail)
    # Encoded as ASCII, because `detail` may quote a lone surrogate.
    return Response(json.dumps({"detail": detail}), status_code, headers, media_type="application/json")
