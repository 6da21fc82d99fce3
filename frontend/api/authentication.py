"""Resolving a request to the store of the caller's team."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from workers.services import access
from workers.services.access import Store

TOKEN_COOKIE = "scenemill_token"
_BEARER_SCHEME = HTTPBearer(auto_error=False, description="From `scenemill tokens create`.")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _is_local_request(request: Request) -> bool:
    """From a loopback address, and neither forwarded by a proxy nor sent cross-origin by a local browser."""
    host = request.headers.get("host", "")
    try:
        is_local = is_loopback(request.client and request.client.host) and is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
    is_forwarded = any(name.startswith(("forwarded", "x-forwarded", "x-real-ip")) for name in request.headers)
    is_same_origin = request.headers.get("origin", f"http://{host}") == f"http://{host}"
    return is_local and not is_forwarded and is_same_origin


def authenticate_request(request: Request, token: str | None) -> Store:
    """Returns the store of the caller's team, or raises a 401."""
    default_store: Store = request.app.state.store
    if request.app.state.is_private:
        return default_store
    if token:
        if team_store := access.authenticate_token(default_store, token):
            return team_store
    elif not access.is_token_required(default_store) and _is_local_request(request):
        return default_store
    cause = "the token is unknown or revoked" if token else "a token is required"
    raise HTTPException(
        401,
        f"{cause}; get one from `scenemill tokens create`, and set SCENEMILL_TOKEN",
        {"WWW-Authenticate": "Bearer"},
    )


def _authenticate_bearer(
    request: Request, authorization: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER_SCHEME)]
) -> Store:
    # The pages' cookie authorises only reads, so that links to downloads work and the API needs no CSRF protection.
    cookie_token = request.cookies.get(TOKEN_COOKIE) if request.method == "GET" else None
    return authenticate_request(request, authorization.credentials if authorization else cookie_token)


TeamStore = Annotated[Store, Depends(_authenticate_bearer)]
"""The store of the caller's team. Routes only pass it on to the services."""
