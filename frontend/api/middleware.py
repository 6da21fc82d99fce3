"""The limit on the size of request bodies."""

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scenemill.queue_client import UPLOAD_CHUNK_BYTES

MAX_BODY_BYTES = 1 << 20


def limit_body_size(app: ASGIApp, max_upload_bytes: int) -> ASGIApp:
    """Starlette has such a middleware, but its error does not state the limit."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        content_length = int(dict(scope.get("headers", ())).get(b"content-length") or 0)
        max_bytes = _get_body_limit(scope, max_upload_bytes)
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            if content_length <= max_bytes:
                message = await receive()
                received_bytes += len(message.get("body", b""))
                if received_bytes <= max_bytes:
                    return message
            limit = f"{max_bytes} bytes ({max_bytes >> 20} MB)"
            raise HTTPException(413, f"the body exceeds the limit of {limit}; send a smaller one")

        await app(scope, receive_within_limit, send)

    return handle_request


def _get_body_limit(scope: Scope, max_upload_bytes: int) -> int:
    if scope.get("path") == "/datasets/upload":  # The form of the web pages, which sends a whole archive.
        return max_upload_bytes + MAX_BODY_BYTES
    return UPLOAD_CHUNK_BYTES if scope.get("path", "").startswith("/v1/uploads/") else MAX_BODY_BYTES
