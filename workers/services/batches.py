"""Finished batches and scores, and their files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from downstream.gate import NOT_EVALUATED_REASON
from scenemill.errors import NotFound
from workers.services.retention import remove_batch
from workers.services.score_intervals import clip_reported_intervals
from workers.services.views import (
    BatchDetail,
    BatchSummary,
    Page,
    RemovedBatch,
    ScoreSummary,
    get_verdict_name,
    make_page,
)
from workers.store import batches as batch_store
from workers.store.artifacts import build_score_filter, get_score_directory
from workers.store.batches import find_batch, get_batch_directory, get_export_directory
from workers.store.models import GENERATING_STATE, BatchRow, ScoreRow
from workers.store.schedules import find_schedule, get_batch_schedules, select_scheduled_batch_ids
from workers.store.store import Store
from workers.store.verdicts import get_verdicts, select_judged_batch_ids

_MAX_SCORES_PER_BATCH = 100


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    open: Callable[[], IO[bytes]]


def list_batches(
    store: Store, limit: int, cursor: int | None, schedule: str | None, accepted: bool | None
) -> Page[BatchSummary]:
    conditions = [BatchRow.state == "ready", BatchRow.id.not_in(batch_store.select_held_out_batch_ids())]
    if schedule:
        conditions.append(BatchRow.id.in_(select_scheduled_batch_ids(find_schedule(store, schedule).id)))
    if accepted is not None:
        conditions.append(BatchRow.id.in_(select_judged_batch_ids(accepted)))
    rows = store.list_page(BatchRow, limit, cursor, *conditions)
    return make_page(_summarize_batches(store, rows), [row.id for row in rows], limit)


def get_batch(store: Store, batch_id: str) -> BatchDetail:
    batch = find_batch(store, batch_id)
    (summary,) = _summarize_batches(store, [batch])
    export_files = store.files.list_file_sizes(get_export_directory(batch.digest))
    scores = store.list_page(ScoreRow, _MAX_SCORES_PER_BATCH, None, build_score_filter([batch.id]))
    return BatchDetail(
        **dict(summary),
        manifest=batch.manifest,
        files=store.files.list_file_sizes(get_batch_directory(batch.digest)),
        exports=[name.removesuffix(".tar") for name in export_files],
        scores=[score.digest for score in scores],
    )


def find_removed_batches(store: Store, batch_ids: list[str]) -> dict[str, RemovedBatch]:
    """Describe those of `batch_ids` that were deleted, by id."""
    is_removed = BatchRow.digest.in_(batch_ids) & BatchRow.state.in_(("deleting", "deleted"))
    batches = store.list_page(BatchRow, len(batch_ids), None, is_removed)
    return {
        batch.digest: RemovedBatch.model_validate(
            record | {"removed_at": batch.removed_at, "removed_by": batch.removed_by}
        )
        for batch, record in zip(batches, _load_batch_records(store, batches), strict=True)
    }


def pin_batch(store: Store, batch_id: str, pinned: bool) -> BatchDetail:
    batch_store.pin_batch(store, batch_id, pinned)
    return get_batch(store, batch_id)


def delete_batch(store: Store, batch_id: str) -> None:
    # A batch that an interrupted run left unfinished is never listed, but can be deleted by its id.
    unfinished_batch = store.find(BatchRow, digest=batch_id.lower(), state=GENERATING_STATE)
    remove_batch(store, unfinished_batch or find_batch(store, batch_id))


def get_batch_file(store: Store, batch_id: str, name: str) -> StoredFile:
    directory = get_batch_directory(find_batch(store, batch_id).digest)
    return _get_stored_file(store, directory, name, "the batch lists its files")


def get_export_file(store: Store, batch_id: str, export_format: str) -> StoredFile:
    directory = get_export_directory(find_batch(store, batch_id).digest)
    return _get_stored_file(store, directory, f"{export_format}.tar", "submit a job of kind `export` first")


def list_scores(
    store: Store, limit: int, cursor: int | None, batch_id: str | None, schedule: str | None = None
) -> Page[ScoreSummary]:
    conditions = [build_score_filter([find_batch(store, batch_id).id])] if batch_id else []
    if schedule:
        conditions.append(build_score_filter(select_scheduled_batch_ids(find_schedule(store, schedule).id)))
    rows = store.list_page(ScoreRow, limit, cursor, *conditions)
    summaries = [
        ScoreSummary(
            id=row.digest,
            kind=row.report["kind"],
            headline=clip_reported_intervals(row.report["headline"], row.report),
            protocol_id=row.protocol_id,
            batches=[batch["id"] for batch in row.report["batches"]],
            miou={arm: result["miou"] for arm, result in row.report["arms"].items()},
            created_at=row.created_at,
        )
        for row in rows
    ]
    return make_page(summaries, [row.id for row in rows], limit)


def get_score_report(store: Store, score_id: str) -> dict[str, Any]:
    """Return the report as it was stored, possibly by an earlier release, with its `id`."""
    score = _find_score(store, score_id)
    return {"id": score.digest, **score.report}


def get_report_page(store: Store, score_id: str) -> StoredFile:
    directory = get_score_directory(_find_score(store, score_id).digest)
    return _get_stored_file(store, directory, "report.html", "score the batch again")


def _find_score(store: Store, score_id: str) -> ScoreRow:
    if score := store.find(ScoreRow, digest=score_id.lower()):
        return score
    raise NotFound(f"there is no score {score_id!r}; a batch lists its scores")


def _get_stored_file(store: Store, directory: str, name: str, remedy: str) -> StoredFile:
    """`name` must not contain a path separator."""
    path = f"{directory}/{name}"
    try:
        return StoredFile(name, store.files.get_size(path), lambda: store.files.open(path))
    except FileNotFoundError:
        raise NotFound(f"there is no file {name!r}; {remedy}") from None


def _summarize_batches(store: Store, batches: list[BatchRow]) -> list[BatchSummary]:
    job_uids = {row_id: job.uid for row_id, job in batch_store.get_creator_jobs(store, batches).items()}
    return [
        BatchSummary(
            **record,
            count=batch.count,
            size=batch.manifest["size"],
            style=batch.manifest["style"]["name"],
            pinned=batch.pinned,
            job=job_uids.get(batch.id),
            created_at=batch.created_at,
        )
        for batch, record in zip(batches, _load_batch_records(store, batches), strict=True)
    ]


def _load_batch_records(store: Store, batches: list[BatchRow]) -> list[dict[str, Any]]:
    """Load the fields that outlive a batch's files."""
    row_ids = [batch.id for batch in batches]
    verdicts = get_verdicts(store, row_ids)
    schedules = get_batch_schedules(store, row_ids)
    records = []
    for batch in batches:
        verdict = verdicts.get(batch.id)
        schedule_name, is_complete = schedules.get(batch.id, (None, True))
        accepted = verdict.accepted if verdict else None
        default_reason = NOT_EVALUATED_REASON if is_complete else "its run has not finished"
        records.append(
            {
                "id": batch.digest,
                "name": batch.recipe_name,
                "schedule": schedule_name,
                "accepted": accepted,
                "verdict": get_verdict_name(accepted),
                "reason": verdict.reason if verdict else default_reason,
                "awaits_verdict": not is_complete,
            }
        )
    return records
