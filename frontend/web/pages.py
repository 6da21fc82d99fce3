"""What all pages share: template rendering, security headers, CSRF protection and authentication."""

from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

import jinja2
from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from frontend.api.authentication import TOKEN_COOKIE, authenticate_request
from frontend.web.formatting import TEMPLATE_FILTERS
from scenemill.core.images import get_image_format
from workers.services.access import Store
from workers.services.references import get_team_name

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src 'self' data:; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
PRIVATE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
"""A browser must not keep a team's data, which it could show again after sign-out."""
_NAVIGATION = {
    "Jobs": ("/jobs", "/new/"),
    "Batches": ("/batches", "/compare"),
    "Scores": ("/scores",),
    "Schedules": ("/schedules", "/schedule-form"),
    "Datasets": ("/datasets", "/new-dataset"),
    "Styles": ("/styles",),
    "Graphs": ("/collections", "/selections"),
    "Editor": ("/editor",),
}
"""The path prefixes of each section. The first is its link."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("frontend.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= TEMPLATE_FILTERS


def render_page(request: Request, template_name: str, status_code: int = 200, **context: Any) -> HTMLResponse:
    path = "/jobs" if request.url.path == "/" else request.url.path
    context |= {
        "url": request.url,
        "server_url": str(request.base_url).rstrip("/"),
        "team": getattr(request.state, "team", None),
        "is_signed_in": TOKEN_COOKIE in request.cookies,
        "navigation": [(title, prefixes[0], path.startswith(prefixes)) for title, prefixes in _NAVIGATION.items()],
    }
    html = _TEMPLATES.get_template(f"{template_name}.html").render(context)
    headers = PRIVATE_HEADERS | {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
    return HTMLResponse(html.encode(errors="replace"), status_code, headers)


def make_image_response(content: bytes) -> Response:
    return Response(content, media_type=f"image/{get_image_format(content)}", headers=PRIVATE_HEADERS)


def make_url(path: str, parameters: dict[str, Any]) -> str:
    """Parameters that are None or empty are omitted."""
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def redirect_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)


def require_same_origin(request: Request) -> None:
    """CSRF protection: browsers attach the cookie to forms from other sites too."""
    if request.method == "GET":
        return
    origin = urlsplit(request.headers.get("origin", "").replace("[", "").replace("]", "")).netloc
    is_same_host = origin == request.headers.get("host", "?").replace("[", "").replace("]", "")
    if request.headers.get("sec-fetch-site", "same-origin" if is_same_host else "") != "same-origin":
        raise HTTPException(403, "the form came from another site; submit it from these pages")


def _authenticate_session(request: Request) -> Store:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    store = authenticate_request(request, token if scheme.lower() == "bearer" else request.cookies.get(TOKEN_COOKIE))
    request.state.team = get_team_name(store)
    return store


SessionStore = Annotated[Store, Depends(_authenticate_session)]
"""The store of the team that the bearer token or the cookie identifies."""


async def _read_form_inputs(request: Request, _store: SessionStore) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


FormInputs = Annotated[dict[str, str], Depends(_read_form_inputs)]
"""The text fields of a submitted form. Of several with one name, the last counts."""
