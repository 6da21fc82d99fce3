"""Reclaiming what nobody named and nothing refers to: unsaved selections, copies of models, cached arms and uploads."""

import time
from datetime import UTC, datetime

import pydantic

from workers.jobs.object_banks import OBJECT_CACHE_DIRECTORY
from workers.registered_sources import reclaim_cached_sources
from workers.services.views import ServiceResult
from workers.store.artifacts import delete_trained_model, list_orphaned_models
from workers.store.files import FileStorage
from workers.store.jobs import count_dependent_jobs
from workers.store.models import LayoutModelRow, SelectionRow, StyleRow
from workers.store.selections import reclaim_selections
from workers.store.store import Store
from workers.store.uploads import UPLOADS_DIRECTORY, delete_upload

DEFAULT_CACHE_DAYS = 30
_GRACE_PERIOD_S = 600
"""A running job refers to a row only some time after creating it."""
_SECONDS_PER_DAY = 86400
_UPLOAD_TIMEOUT_S = _SECONDS_PER_DAY
_ARMS_DIRECTORY = "arms"


class ReclamationResult(ServiceResult):
    selection_count: int = pydantic.Field(0, alias="selections")
    model_count: int = pydantic.Field(0, alias="models")
    arm_count: int = pydantic.Field(0, alias="arms")
    upload_count: int = pydantic.Field(0, alias="uploads")


def reclaim_storage(store: Store, cache_days: float = DEFAULT_CACHE_DAYS) -> ReclamationResult:
    """Applies to all teams, and to this machine's work directory. A reclaimed arm is trained again when needed."""
    created_before = datetime.fromtimestamp(time.time() - _GRACE_PERIOD_S, UTC)
    written_before = time.time() - max(_GRACE_PERIOD_S, cache_days * _SECONDS_PER_DAY)
    result = ReclamationResult()
    caches = [FileStorage.from_url(str(store.work_directory), store.work_directory)]
    for team_store in store.list_team_stores():
        result.selection_count += reclaim_selections(team_store, SelectionRow.created_at < created_before)
        for row_class in (StyleRow, LayoutModelRow):
            for model in list_orphaned_models(team_store, row_class, created_before):
                delete_trained_model(team_store, model)
                result.model_count += 1
        for upload_id, modification_time in team_store.files.list_modification_times(UPLOADS_DIRECTORY).items():
            is_expired = modification_time < time.time() - _UPLOAD_TIMEOUT_S
            if is_expired and not count_dependent_jobs(team_store, f"upload {upload_id}"):
                delete_upload(team_store, upload_id)
                result.upload_count += 1
        caches.append(team_store.files)
    for files in caches:
        for cache_key, modification_time in files.list_modification_times(_ARMS_DIRECTORY).items():
            if modification_time < written_before:
                files.remove(f"{_ARMS_DIRECTORY}/{cache_key}")
                result.arm_count += 1
        for file_name, modification_time in files.list_modification_times(OBJECT_CACHE_DIRECTORY).items():
            if modification_time < written_before:
                files.remove(f"{OBJECT_CACHE_DIRECTORY}/{file_name}")
    reclaim_cached_sources(store)
    return result
