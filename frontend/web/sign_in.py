"""Signing in with a token, and signing out."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Query, Request, Response

from frontend.api.authentication import TOKEN_COOKIE, authenticate_request
from frontend.web.pages import redirect_to, render_page

_COOKIE_MAX_AGE_S = 30 * 24 * 3600
router = APIRouter()


def render_sign_in_page(request: Request, status_code: int, return_path: str, is_token_invalid: bool) -> Response:
    return render_page(request, "sign-in", status_code, return_path=return_path, is_token_invalid=is_token_invalid)


@router.get("/sign-in")
def show_sign_in(request: Request, return_path: Annotated[str, Query(alias="next")] = "/") -> Response:
    return render_sign_in_page(request, 200, return_path, is_token_invalid=False)


@router.post("/sign-in")
def sign_in(
    request: Request,
    token: Annotated[str, Form(max_length=1000)] = "",
    return_path: Annotated[str, Form(alias="next")] = "/",
) -> Response:
    # A blank token must be rejected, and not treated as an anonymous local request.
    token = token.strip() or "none"
    try:
        authenticate_request(request, token)
    except HTTPException as error:
        return render_sign_in_page(request, error.status_code, return_path, is_token_invalid=True)
    # Browsers read "//host" and "/\host" as other sites.
    is_local_path = re.fullmatch(r"/(?![/\\])[!-~]*", return_path)
    response = redirect_to(return_path if is_local_path else "/")
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(TOKEN_COOKIE, token, _COOKIE_MAX_AGE_S, secure=is_secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = redirect_to("/")
    response.delete_cookie(TOKEN_COOKIE)
    return response
