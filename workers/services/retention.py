"""Freeing storage, without deleting anything that is still in use."""

from contextlib import suppress

from scenemill.errors import Conflict, NotFound
from workers.store.artifacts import delete_trained_model
from workers.store.batches import RemovalCause, delete_batch, list_exclusive_batches
from workers.store.collections import delete_collection, find_collection
from workers.store.ended_jobs import clear_job
from workers.store.jobs import require_no_dependents
from workers.store.models import (
    ACTIVE_JOB_STATES,
    BatchRow,
    CollectionRow,
    JobRow,
    LayoutModelRow,
    ScheduleRow,
    SelectionRow,
    StyleRow,
    TrainedModelRow,
)
from workers.store.schedules import list_scheduled_batches, list_uncleared_runs
from workers.store.selections import delete_selection, find_selection
from workers.store.store import Store
from workers.store.verdicts import get_verdicts

_RESUMABLE_JOB_STATES = (*ACTIVE_JOB_STATES, "failed", "cancelled")


def remove_batch(store: Store, batch: BatchRow, cause: RemovalCause = "request") -> None:
    """Also removes its unsaved selection, and the graphs that a schedule captured only for this batch."""
    require_no_dependents(store, f"batch {batch.digest}")
    selection = store.find(SelectionRow, id=batch.selection_id)
    delete_batch(store, batch, cause)
    _remove_temporary_collections(store, selection.summary["collections"] if selection else [])


def remove_collection(store: Store, name: str) -> None:
    collection = find_collection(store, name)
    require_no_dependents(store, f"collection {name}", _RESUMABLE_JOB_STATES)
    delete_collection(store, collection)


def remove_selection(store: Store, name: str) -> None:
    selection = find_selection(store, name)
    require_no_dependents(store, f"selection {name}", _RESUMABLE_JOB_STATES)
    delete_selection(store, selection)


def remove_style(store: Store, name: str) -> None:
    """Deletes its files, including its exemplar images. The batches that it generated are retained."""
    _remove_trained_model(store, StyleRow, name)


def remove_layout_model(store: Store, name: str) -> None:
    _remove_trained_model(store, LayoutModelRow, name)


def clear_run(store: Store, job: JobRow, delete_job: bool = False) -> None:
    """Remove everything that an ended job stored, except a finished batch. With `delete_job`, also its row."""
    batches = list_exclusive_batches(store, job)
    clear_job(store, job, delete_row=delete_job)
    for batch, role in batches:
        if batch.state != "ready" or role == "held out":
            with suppress(Conflict):
                remove_batch(store, batch)
    _remove_temporary_collections(store, [resource.removeprefix("collection ") for resource in job.uses])


def apply_retention(store: Store, schedule: ScheduleRow) -> None:
    """Retain the last `keep` batches, the last `keep` whose runs completed, and the last accepted one.

    If the recipe's score uses accepted batches as its baseline, all of those are retained. Jobs are cleared by the
    same rule, but no batch's retention depends on its job, which may have been deleted.
    """
    keep_count = schedule.request.get("keep")
    if not keep_count:
        return
    runs = list_uncleared_runs(store, schedule)
    successful_runs = [run for run in runs if run.state == "succeeded"]
    for run in set(runs) - {*runs[:keep_count], *successful_runs[:keep_count]}:
        with suppress(Conflict, NotFound):
            clear_run(store, run)

    members = list_scheduled_batches(store, schedule)
    batches = [batch for batch, _ in members]
    completed_batches = [batch for batch, is_complete in members if is_complete]
    verdicts = get_verdicts(store, [batch.id for batch in batches])
    accepted_batches = [batch for batch in batches if batch.id in verdicts and verdicts[batch.id].accepted]
    if not (schedule.request["recipe"].get("score") or {}).get("on_accepted"):
        accepted_batches = accepted_batches[:1]
    for batch in set(batches) - {*batches[:keep_count], *completed_batches[:keep_count], *accepted_batches}:
        if not (batch.is_unscheduled or batch.pinned):
            with suppress(Conflict):
                remove_batch(store, batch, "retention")


def _remove_trained_model(store: Store, row_class: type[TrainedModelRow], name: str) -> None:
    from workers.model_registry import LAYOUT_MODELS, STYLES

    noun = row_class.get_noun()
    model = store.find(row_class, name=name)
    if not model:
        (STYLES if row_class is StyleRow else LAYOUT_MODELS).require_model(store, name)
        raise Conflict(f"{noun} {name!r} is bundled with scenemill, so it cannot be deleted")
    require_no_dependents(store, f"{noun} {name}", _RESUMABLE_JOB_STATES)
    delete_trained_model(store, model)


def _remove_temporary_collections(store: Store, names: list[str]) -> None:
    for name in names:
        if store.find(CollectionRow, name=name, is_temporary=True):
            with suppress(Conflict, NotFound):
                remove_collection(store, name)
