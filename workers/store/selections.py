"""Selections: stored, ordered lists of graphs."""

import hashlib
import time
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.orm import Session

from scenemill.core.graph import PackedGraph
from scenemill.errors import Conflict, NotFound
from workers.store.collections import load_graphs
from workers.store.models import (
    ACTIVE_JOB_STATES,
    BatchRow,
    CaptureRow,
    CollectionRow,
    GraphReservationRow,
    GraphRow,
    GraphSummaryRow,
    JobRow,
    SelectedGraphRow,
    SelectionRow,
    TaskRow,
)
from workers.store.store import Store

DIGEST_DTYPE = np.dtype("<i8")
FRAMES_DIGEST_KEY = "frames"
"""In the summary of a selection that grows during its capture: a digest of what determines its graphs."""
_ROWS_PER_INSERT = 20_000
_ROWS_PER_FETCH = 50_000


def find_selection(store: Store, name: str) -> SelectionRow:
    return store.get_by_name(SelectionRow, name, "scenemill sample --save")


def add_selection(
    store: Store, name: str | None, row_ids: Sequence[int], count: int, summary: dict[str, Any]
) -> SelectionRow:
    """`row_ids` after the first `count` are reserve graphs."""
    selection = SelectionRow(team_id=store.team_id, name=name, origin=store.origin, count=count, summary=summary)
    with store.begin_write() as session:
        session.add(selection)
        try:
            session.flush()
        except sa.exc.IntegrityError:
            raise Conflict(f"selection {name!r} has just been saved by another run; choose another name") from None
        _insert_selected_graphs(store, session, selection, 0, row_ids)
    return selection


def count_selected_graphs(store: Store, selection: SelectionRow) -> int:
    with store.begin_read() as session:
        return _count_selected_graphs(session, selection)


def append_selected_graphs(
    store: Store, selection: SelectionRow, start: int, row_ids: Sequence[int], summary: dict[str, Any] | None
) -> None:
    """Does nothing unless the selection has `start` graphs, because a concurrent attempt may have appended them."""
    with store.begin_write() as session:
        selection = store.lock_row(session, SelectionRow, selection.id)
        if _count_selected_graphs(session, selection) == start:
            _insert_selected_graphs(store, session, selection, start, row_ids)
            selection.summary = summary or selection.summary


def compute_selection_digest(store: Store, selection: SelectionRow, count: int) -> str:
    """Depends on the contents and order of the first `count` graphs, not on their row ids."""
    if FRAMES_DIGEST_KEY in selection.summary:
        return selection.summary[FRAMES_DIGEST_KEY]
    return hashlib.sha256(load_selection_digests(store, selection, count).astype(">i8").tobytes()).hexdigest()[:16]


def load_selected_graphs(store: Store, selection: SelectionRow, indices: range) -> list[PackedGraph]:
    query = _select_graph_digests(selection, indices).with_only_columns(GraphSummaryRow.graph_id)
    with store.begin_read() as session:
        row_ids = session.scalars(query).all()
    return list(load_graphs(store, row_ids))


def list_selected_row_ids(store: Store, selection: SelectionRow) -> Sequence[int]:
    """List the row ids of the selected graphs in order, followed by those of the reserves."""
    query = sa.select(SelectedGraphRow.graph_id).filter_by(selection_id=selection.id).order_by(SelectedGraphRow.index)
    with store.begin_read() as session:
        return session.scalars(query).all()


def list_selection_captures(store: Store, selection: SelectionRow) -> list[CaptureRow]:
    """List the captures that produced the selection's graphs."""
    capture_ids = (
        sa.select(GraphRow.capture_id).join(SelectedGraphRow).where(SelectedGraphRow.selection_id == selection.id)
    )
    with store.begin_read() as session:
        return list(session.scalars(sa.select(CaptureRow).where(CaptureRow.id.in_(capture_ids))))


def load_selection_digests(store: Store, selection: SelectionRow, count: int) -> np.ndarray:
    query = _select_graph_digests(selection, range(count)).execution_options(yield_per=_ROWS_PER_FETCH)
    with store.begin_read() as session:
        return np.fromiter(session.scalars(query), np.int64)


def load_used_graph_digests(store: Store) -> np.ndarray:
    """Load the digests of the graphs of the team's finished batches, running jobs and saved `unused` selections."""
    with store.begin_read() as session:
        return load_reserved_digests(store, session)


def load_reserved_digests(
    store: Store, session: Session, conditions: Sequence[sa.ColumnElement[bool]] = ()
) -> np.ndarray:
    """The reservation of a job that has ended without finishing its batch does not count."""
    has_running_task = sa.exists().where(TaskRow.job_id == JobRow.id, TaskRow.state == "running")
    has_active_job = sa.exists().where(
        JobRow.uid == GraphReservationRow.holder, JobRow.state.in_(ACTIVE_JOB_STATES) | has_running_task
    )
    is_saved = sa.exists().where(SelectionRow.id == GraphReservationRow.selection_id, SelectionRow.name.is_not(None))
    is_live = sa.or_(
        GraphReservationRow.is_permanent,
        GraphReservationRow.expires_at > time.time(),
        has_active_job,
        GraphReservationRow.is_exclusive & is_saved,
    )
    query = sa.select(GraphReservationRow.digests).filter_by(team_id=store.team_id).where(is_live, *conditions)
    return np.frombuffer(b"".join(session.scalars(query)), DIGEST_DTYPE)


def delete_selection(store: Store, selection: SelectionRow) -> None:
    """The name is free at once. While a batch or a job refers to the selection, it remains as an unsaved one."""
    with store.begin_write() as session:
        store.lock_row(session, SelectionRow, selection.id).name = None
    reclaim_selections(store, SelectionRow.id == selection.id)


def discard_selection(store: Store, selection: SelectionRow) -> None:
    """Give up an unsaved selection, so that the running task does not find it as an earlier attempt's."""
    with store.begin_write() as session:
        store.lock_row(session, SelectionRow, selection.id).origin = None
    reclaim_selections(store, SelectionRow.id == selection.id)


def reclaim_selections(store: Store, *conditions: sa.ColumnElement[bool]) -> int:
    """Delete the unsaved selections that match `conditions` and that no batch or job needs. Returns their number."""
    is_resumable = sa.exists().where(JobRow.uid == GraphReservationRow.holder, JobRow.state != "succeeded")
    is_reserved = sa.exists().where(
        GraphReservationRow.selection_id == SelectionRow.id,
        (GraphReservationRow.expires_at > time.time()) | is_resumable,
    )
    query = sa.select(SelectionRow.id).where(
        SelectionRow.team_id == store.team_id,
        SelectionRow.name.is_(None),
        ~sa.exists().where(BatchRow.selection_id == SelectionRow.id),
        ~is_reserved,
        *conditions,
    )
    with store.begin_read() as session:
        candidate_ids = session.scalars(query).all()
    deleted_count = 0
    for selection_id in candidate_ids:
        with store.begin_write() as session:
            session.get(SelectionRow, selection_id, with_for_update=True)
            if not session.scalar(query.where(SelectionRow.id == selection_id)):
                continue
            session.execute(sa.delete(GraphReservationRow).filter_by(selection_id=selection_id, is_permanent=False))
            session.execute(
                sa.update(GraphReservationRow).filter_by(selection_id=selection_id).values(selection_id=None)
            )
            session.execute(sa.delete(SelectedGraphRow).filter_by(selection_id=selection_id))
            session.execute(sa.delete(SelectionRow).filter_by(id=selection_id))
            deleted_count += 1
    return deleted_count


def _insert_selected_graphs(
    store: Store, session: Session, selection: SelectionRow, start: int, row_ids: Sequence[int]
) -> None:
    for chunk in batched(enumerate(row_ids, start), _ROWS_PER_INSERT):
        values = [{"selection_id": selection.id, "index": index, "graph_id": row_id} for index, row_id in chunk]
        session.execute(sa.insert(SelectedGraphRow), values)
    foreign_graphs = _select_graph_digests(selection, range(start, start + len(row_ids))).join(CollectionRow)
    if session.scalar(foreign_graphs.where(CollectionRow.team_id != store.team_id).limit(1)) is not None:
        raise NotFound("a selected graph is not in any of the team's collections; sample again")


def _count_selected_graphs(session: Session, selection: SelectionRow) -> int:
    query = sa.select(sa.func.max(SelectedGraphRow.index) + 1).filter_by(selection_id=selection.id)
    return session.scalar(query) or 0


def _select_graph_digests(selection: SelectionRow, indices: range) -> sa.Select[Any]:
    return (
        sa.select(GraphSummaryRow.digest)
        .join(SelectedGraphRow, SelectedGraphRow.graph_id == GraphSummaryRow.graph_id)
        .where(SelectedGraphRow.selection_id == selection.id)
        .where(SelectedGraphRow.index.between(indices.start, indices.stop - 1))
        .order_by(SelectedGraphRow.index)
    )
