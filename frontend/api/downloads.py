"""Resumable responses for stored files, whether they are in a local directory or on S3."""

import mimetypes
import re
from collections.abc import Iterator

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse

from workers.services.batches import StoredFile

_CHUNK_BYTES = 8 << 20
"""On S3, each chunk is one request."""


def make_file_response(request: Request, file: StoredFile) -> StreamingResponse:
    """Supports a single byte range. Any other Range header gets the whole file, as HTTP allows."""
    start, stop = 0, file.size
    status_code = 200
    etag = f'"{file.size:x}"'
    # The sandbox keeps an HTML report out of this site's origin.
    headers = {
        "Accept-Ranges": "bytes",
        "ETag": etag,
        "Content-Security-Policy": "sandbox",
        "Cache-Control": "no-store",
    }
    match = re.fullmatch(r"bytes=([0-9]{0,18})-([0-9]{0,18})", request.headers.get("range", ""))
    if match and any(match.groups()) and request.headers.get("if-range", etag) == etag:
        first_byte, last_byte = match.groups()
        start = int(first_byte) if first_byte else max(0, file.size - int(last_byte))
        stop = min(file.size, int(last_byte) + 1) if first_byte and last_byte else file.size
        if start >= stop:
            raise HTTPException(416, f"the file has {file.size} bytes", {"Content-Range": f"bytes */{file.size}"})
        status_code = 206
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{file.size}"
    headers["Content-Length"] = str(stop - start)

    def iter_chunks() -> Iterator[bytes]:
        with file.open() as stream:
            stream.seek(start)
            for offset in range(start, stop, _CHUNK_BYTES):
                yield stream.read(min(_CHUNK_BYTES, stop - offset))

    media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    return StreamingResponse(iter_chunks(), status_code, headers, media_type)
