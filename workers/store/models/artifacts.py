"""Job artifacts: trained models, batches and scores."""

from datetime import datetime
from typing import Any

from sqlalchemy import DateTime, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from workers.store.models.base import BaseRow, NamedRow, TeamOwnedRow

GENERATING_STATE = "painting"
"""The stored state of a batch whose shards are not all generated yet."""


class TrainedModelRow(NamedRow):
    """A bundled model, or one loaded from a directory, gets an unnamed row when a batch first uses it."""

    __abstract__ = True
    digest: Mapped[str]
    card: Mapped[dict[str, Any]]


class StyleRow(TrainedModelRow):
    __tablename__ = "styles"
    __table_args__ = (UniqueConstraint("team_id", "name"), UniqueConstraint("team_id", "digest"))


class LayoutModelRow(TrainedModelRow):
    __tablename__ = "layout_models"
    __table_args__ = (UniqueConstraint("team_id", "name"), UniqueConstraint("team_id", "digest"))


class BatchRow(TeamOwnedRow):
    __tablename__ = "batches"
    __table_args__ = (UniqueConstraint("team_id", "digest"),)
    digest: Mapped[str]
    """The public id."""
    recipe_name: Mapped[str]
    count: Mapped[int]
    selection_id: Mapped[int | None] = mapped_column(ForeignKey("selections.id"), index=True)
    """None once the batch is deleted."""
    style_id: Mapped[int | None] = mapped_column(ForeignKey("styles.id"))
    """None once the batch or the style is deleted."""
    layout_model_id: Mapped[int | None] = mapped_column(ForeignKey("layout_models.id"))
    manifest: Mapped[dict[str, Any]]
    state: Mapped[str] = mapped_column(index=True)
    """GENERATING_STATE, "ready", "deleting" or "deleted". The row outlives deletion, for scores and verdicts."""
    pinned: Mapped[bool] = mapped_column(default=False)
    is_unscheduled: Mapped[bool] = mapped_column(default=False)
    """A job outside any schedule also generated it, so retention does not apply."""
    removed_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    removed_by: Mapped[str | None]
    """Either "retention" or "request"."""


class VerdictRow(BaseRow):
    """Whether a batch is accepted. A batch without a row is not evaluated."""

    __tablename__ = "verdicts"
    batch_id: Mapped[int] = mapped_column(ForeignKey("batches.id"), primary_key=True)
    accepted: Mapped[bool]
    reason: Mapped[str]


class ScoreRow(TeamOwnedRow):
    __tablename__ = "scores"
    __table_args__ = (UniqueConstraint("team_id", "digest"),)
    digest: Mapped[str]
    """The public id."""
    protocol_id: Mapped[str] = mapped_column("protocol")
    report: Mapped[dict[str, Any]]


class ScoredBatchRow(BaseRow):
    __tablename__ = "scored_batches"
    score_id: Mapped[int] = mapped_column(ForeignKey("scores.id"), primary_key=True)
    batch_id: Mapped[int] = mapped_column(ForeignKey("batches.id"), primary_key=True, index=True)
