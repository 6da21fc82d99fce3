"""Routes for uploading datasets."""

from typing import Annotated

from fastapi import APIRouter, Body, Query

from frontend.api.authentication import TeamStore
from frontend.api.parameters import ResourceId
from scenemill.core.fields import Name
from workers.services import uploads
from workers.services.uploads import UploadView

router = APIRouter()


@router.put("/uploads/{upload_id}")
def append_chunk(
    store: TeamStore,
    upload_id: ResourceId,
    size: Annotated[int, Query(ge=1, description="The size of the whole archive, in bytes.")],
    chunk: Annotated[bytes, Body(media_type="application/octet-stream")],
    offset: Annotated[int, Query(ge=0)] = 0,
) -> UploadView:
    """The caller chooses the id. Once the archive is complete, a job of kind `dataset` registers it."""
    return uploads.append_chunk(store, upload_id, size, offset, chunk)


@router.get("/uploads/{upload_id}")
def show_upload(store: TeamStore, upload_id: ResourceId) -> UploadView:
    return uploads.get_upload(store, upload_id)


@router.delete("/uploads/{upload_id}", status_code=204)
def delete_upload(store: TeamStore, upload_id: ResourceId) -> None:
    uploads.delete_upload(store, upload_id)


@router.delete("/datasets/{name}", status_code=204)
def delete_dataset(store: TeamStore, name: Name) -> None:
    """Only a dataset that the team uploaded."""
    uploads.remove_uploaded_dataset(store, name)
