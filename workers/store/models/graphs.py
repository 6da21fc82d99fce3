"""Collections, their graphs, and selections."""

from typing import Any

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from workers.store.models.base import BIG_KEY_TYPE, BaseRow, NamedRow, TeamOwnedRow


class CollectionRow(NamedRow):
    __tablename__ = "collections"
    __table_args__ = (UniqueConstraint("team_id", "name"),)
    classes: Mapped[list[str]]
    """Append-only: packed counts refer to classes by their index in this list."""
    is_temporary: Mapped[bool] = mapped_column(default=False)
    """Captured for one run of a schedule, and deleted with that run's batch."""


class CaptureRow(BaseRow):
    """One source with one set of settings, and the number of frames captured from it."""

    __tablename__ = "captures"
    __table_args__ = (UniqueConstraint("collection_id", "digest"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    collection_id: Mapped[int] = mapped_column(ForeignKey("collections.id"))
    digest: Mapped[str]
    settings: Mapped[dict[str, Any]]
    frame_count: Mapped[int] = mapped_column("frames")


class GraphRow(BaseRow):
    __tablename__ = "graphs"
    id: Mapped[int] = mapped_column(BIG_KEY_TYPE, primary_key=True)
    capture_id: Mapped[int] = mapped_column(ForeignKey("captures.id"), index=True)
    document: Mapped[bytes]
    regions: Mapped[bytes | None]


class GraphSummaryRow(BaseRow):
    """Separate from the graph, so that sampling scans a narrow table."""

    __tablename__ = "graph_summaries"
    graph_id: Mapped[int] = mapped_column(BIG_KEY_TYPE, ForeignKey("graphs.id"), primary_key=True)
    collection_id: Mapped[int] = mapped_column(ForeignKey("collections.id"), index=True)
    digest: Mapped[int] = mapped_column(BigInteger, index=True)
    """The public id, as an integer."""
    frame_pixels: Mapped[int]
    counts: Mapped[bytes]
    """Records of `workers.store.counts.RECORD_DTYPE`."""


class SelectionRow(NamedRow):
    __tablename__ = "selections"
    __table_args__ = (UniqueConstraint("team_id", "name"),)
    count: Mapped[int]
    summary: Mapped[dict[str, Any]]


class SelectedGraphRow(BaseRow):
    """Rows whose `index` is at least the selection's `count` are reserve graphs."""

    __tablename__ = "selected_graphs"
    selection_id: Mapped[int] = mapped_column(ForeignKey("selections.id"), primary_key=True)
    index: Mapped[int] = mapped_column("position", primary_key=True)
    graph_id: Mapped[int] = mapped_column(BIG_KEY_TYPE, ForeignKey("graphs.id"), index=True)


class GraphReservationRow(TeamOwnedRow):
    """The graphs that a job has selected for a batch, which `unused` excludes."""

    __tablename__ = "graph_reservations"
    digests: Mapped[bytes] = mapped_column(deferred=True)
    """Little-endian 64-bit public graph ids. Unlike row ids, they identify a graph in any collection."""
    selection_id: Mapped[int | None] = mapped_column(ForeignKey("selections.id"), index=True)
    batch_id: Mapped[int | None] = mapped_column(ForeignKey("batches.id"), index=True)
    holder: Mapped[str | None] = mapped_column(index=True)
    """The uid of a queued job, or a random id of a local run."""
    expires_at: Mapped[float | None]
    """Set for a local run, whose process may be killed before it releases the reservation."""
    is_exclusive: Mapped[bool]
    """The job requested `unused` graphs."""
    is_permanent: Mapped[bool] = mapped_column(default=False)
    """The batch was finished. The reservation then outlives the job, the selection and the batch."""
