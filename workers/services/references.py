"""The names by which pages refer to teams, batches and jobs, and the links between them."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from workers.services.batches import find_removed_batches
from workers.services.views import JobSummary, RemovedBatch
from workers.store.models import BatchRow, JobBatchRow, JobRow, ScoredBatchRow, ScoreRow, TeamRow
from workers.store.store import Store


@dataclass(frozen=True)
class BatchReference:
    id: str
    name: str
    is_stored: bool
    """False for a removed batch, and for one that was scored from another store's export."""
    removal: RemovedBatch | None


@dataclass(frozen=True)
class JobReference:
    id: str
    title: str
    input_batches: list[BatchReference]
    output_batch: BatchReference | None


def get_team_name(store: Store) -> str:
    with store.begin_read() as session:
        return session.get_one(TeamRow, store.team_id).name


def find_batch_references(store: Store, batch_ids: Iterable[str]) -> dict[str, BatchReference]:
    """The result has an entry for every id."""
    unique_ids = list(set(batch_ids))
    query = sa.select(BatchRow.digest, BatchRow.recipe_name).where(
        BatchRow.team_id == store.team_id, BatchRow.digest.in_(unique_ids), BatchRow.state == "ready"
    )
    with store.begin_read() as session:
        stored_names: dict[str, str] = dict(iter(session.execute(query)))
    removals = find_removed_batches(store, unique_ids)
    names = {batch_id: removal.name for batch_id, removal in removals.items()} | stored_names
    return {
        batch_id: BatchReference(
            batch_id, names.get(batch_id, "batch"), batch_id in stored_names, removals.get(batch_id)
        )
        for batch_id in unique_ids
    }


def find_job_references(store: Store, jobs: list[JobSummary]) -> dict[str, JobReference]:
    """A job that reads batches, such as a score or an export, is named after them."""
    rows = store.list_page(JobRow, len(jobs), None, JobRow.uid.in_([job.id for job in jobs]))
    input_ids = {row.uid: _get_input_batch_ids(row) for row in rows}
    output_ids = [job.batch for job in jobs if job.batch]
    batches = find_batch_references(store, [*output_ids, *(batch_id for ids in input_ids.values() for batch_id in ids)])
    references = {}
    for job in jobs:
        input_batches = [batches[batch_id] for batch_id in input_ids.get(job.id, ())]
        title = f"{job.kind.capitalize()} of {join_batch_names(input_batches)}" if input_batches else job.name
        references[job.id] = JobReference(job.id, title, input_batches, batches.get(job.batch or ""))
    return references


def find_scoring_job_id(store: Store, score_id: str) -> str | None:
    """Return the latest queued job whose result is or contains this score."""
    linked_job_ids = (
        sa.select(JobBatchRow.job_id)
        .join(ScoredBatchRow, ScoredBatchRow.batch_id == JobBatchRow.batch_id)
        .join(ScoreRow)
        .where(ScoreRow.digest == score_id)
    )
    result_id = sa.func.coalesce(JobRow.result[("score", "id")].as_string(), JobRow.result["id"].as_string())
    rows = store.list_page(JobRow, 1, None, JobRow.id.in_(linked_job_ids), result_id == score_id)
    return rows[0].uid if rows else None


def join_batch_names(batches: Iterable[BatchReference]) -> str:
    return " + ".join(dict.fromkeys(batch.name for batch in batches))


def _get_input_batch_ids(job: JobRow) -> list[str]:
    batch_ids = job.request.get("batches") or [job.request.get("batch")]
    return [batch_id.lower() for batch_id in batch_ids if isinstance(batch_id, str)]
