"""Removing the real validation images from a report page, so that it can be distributed with its batch."""

import re

_IMAGE_ELEMENT = re.compile(rb"<img\b[^>]*>")
_IMAGE_TABLE_HEADER = re.compile(rb'(<table id="worst">)\s*<thead>.*?</thead>', re.DOTALL)
_NOTE = (
    b'<p class="note">The validation images are omitted from this copy. '
    b"<code>scenemill batches export ID --with-validation-images</code> includes them.</p>\n"
)


def remove_validation_images(page: bytes) -> bytes:
    """Works on the stored page of any release. Pages escape all user text, so every `img` element is the report's."""
    return _IMAGE_TABLE_HEADER.sub(_NOTE + rb"\1", _IMAGE_ELEMENT.sub(b"", page))
