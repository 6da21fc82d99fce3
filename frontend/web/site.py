"""Registration of the pages, and the error page."""

from urllib.parse import quote

from fastapi import Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from frontend.api.authentication import TOKEN_COOKIE
from frontend.web import batches, catalog, datasets, editor, job_forms, jobs, schedules, scores, sign_in
from frontend.web.pages import render_page, require_same_origin

ROUTERS = [
    module.router for module in (sign_in, jobs, job_forms, batches, scores, schedules, datasets, catalog, editor)
]


def add_pages(app: FastAPI) -> None:
    for router in ROUTERS:
        app.include_router(router, include_in_schema=False, dependencies=[Depends(require_same_origin)])
    app.mount("/static", StaticFiles(packages=[("frontend.web", "static")]))


def render_error_page(request: Request, status_code: int, detail: str) -> Response:
    if status_code != 401:
        return render_page(request, "error", status_code, detail=detail)
    query = request.scope["query_string"].decode("latin-1")
    requested_path = quote(request.scope["path"]) + (f"?{query}" if query else "")
    return_path = requested_path if request.method == "GET" else "/"
    return sign_in.render_sign_in_page(request, status_code, return_path, TOKEN_COOKIE in request.cookies)
