"""Parameter types that routes share. Their constraints reject values that the database cannot represent."""

from typing import Annotated

from fastapi import Path, Query

from scenemill.core.fields import Name
from scenemill.queue_client import ID_PATTERN, MAX_PAGE_SIZE

ResourceId = Annotated[str, Path(pattern=ID_PATTERN)]
FileName = Annotated[str, Path(pattern=r"^[0-9a-z][0-9a-z.-]{0,63}$")]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
Cursor = Annotated[int | None, Query(ge=0, lt=1 << 31, description="The `next` value of the previous page.")]
OptionalName = Annotated[Name | None, Query()]
DEFAULT_PAGE_SIZE = 50
