"""Job artifacts: styles, layout models and scores. Files are uploaded first, so a row never lacks its files."""

from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute

from scenemill.core.schema import compute_digest
from workers.store.models import BatchRow, ScoredBatchRow, ScoreRow, StyleRow, TrainedModelRow
from workers.store.store import Store, get_or_create


def get_model_directory(row_class: type[TrainedModelRow], digest: str) -> str:
    return f"{row_class.__tablename__}/{digest}"


def get_score_directory(score_id: str) -> str:
    return f"scores/{score_id}"


def add_trained_model(
    store: Store,
    row_class: type[TrainedModelRow],
    name: str | None,
    digest: str,
    card: dict[str, Any],
    files: list[Path],
) -> TrainedModelRow:
    store.files.upload(get_model_directory(row_class, digest), files)
    with store.begin_write() as session:
        row = get_or_create(session, row_class, {"team_id": store.team_id, "digest": digest}, card=card)
        if name and not row.name:
            row.name = name
            row.origin = store.origin
        return row


def delete_trained_model(store: Store, model: TrainedModelRow) -> None:
    """Batches that it generated are retained. The row goes last, so that an interrupted deletion can be repeated."""
    foreign_key = get_model_foreign_key(type(model))
    with store.begin_write() as session:
        model = store.lock_row(session, type(model), model.id)
        session.execute(sa.update(BatchRow).where(foreign_key == model.id).values({foreign_key: None}))
        store.files.remove(get_model_directory(type(model), model.digest))
        session.delete(model)


def list_orphaned_models(
    store: Store, row_class: type[TrainedModelRow], created_before: datetime
) -> list[TrainedModelRow]:
    """List the unnamed copies of bundled models and of model directories whose batches are all deleted."""
    has_batch = sa.exists().where(get_model_foreign_key(row_class) == row_class.id)
    query = sa.select(row_class).filter_by(team_id=store.team_id, name=None)
    with store.begin_read() as session:
        return list(session.scalars(query.where(~has_batch, row_class.created_at < created_before)))


def get_model_foreign_key(row_class: type[TrainedModelRow]) -> InstrumentedAttribute[int | None]:
    return BatchRow.style_id if row_class is StyleRow else BatchRow.layout_model_id


def add_score(store: Store, report: dict[str, Any], files: list[Path]) -> ScoreRow:
    """Links the score only to batches in this store: a scored directory may have been exported from another one."""
    score_id = compute_digest(report)[:12]
    store.files.upload(get_score_directory(score_id), files)
    batches = [batch for entry in report["batches"] if (batch := store.find(BatchRow, digest=entry["id"]))]
    with store.begin_write() as session:
        key = {"team_id": store.team_id, "digest": score_id}
        score = get_or_create(session, ScoreRow, key, protocol_id=report["protocol_id"], report=report)
        for batch in batches:
            get_or_create(session, ScoredBatchRow, {"score_id": score.id, "batch_id": batch.id})
        return score


def build_score_filter(batch_row_ids: list[int] | sa.Select[Any]) -> sa.ColumnElement[bool]:
    """Match the scores of any of these batches."""
    return ScoreRow.id.in_(sa.select(ScoredBatchRow.score_id).where(ScoredBatchRow.batch_id.in_(batch_row_ids)))
