"""Graph reservations. A job reserves its graphs when it selects them, so that concurrent jobs cannot share any."""

import time
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa
from sqlalchemy.orm import Session

from workers.store.models import BatchRow, GraphReservationRow, JobRow, SelectionRow
from workers.store.selections import DIGEST_DTYPE, load_reserved_digests, load_selection_digests
from workers.store.store import Store

LOCAL_RESERVATION_TIMEOUT_S = 3600
"""A local run renews its reservation with every shard."""


@dataclass(frozen=True)
class ReservationHolder:
    uid: str
    is_local: bool

    def compute_expiry(self) -> float | None:
        return time.time() + LOCAL_RESERVATION_TIMEOUT_S if self.is_local else None


SAVED_SELECTION_HOLDER = ReservationHolder("saved", is_local=False)
"""Its reservations count for as long as their selections have names."""


def reserve_graphs(
    store: Store, holder: ReservationHolder, selection: SelectionRow, count: int, is_exclusive: bool
) -> bool:
    """Reserve the first `count` graphs. With `is_exclusive`, returns False if another job has reserved any of them."""
    digests = load_selection_digests(store, selection, count).astype(DIGEST_DTYPE)
    key = {"team_id": store.team_id, "holder": holder.uid, "selection_id": selection.id}
    with store.begin_write() as session:
        store.lock_team(session)
        if reservation := session.scalar(sa.select(GraphReservationRow).filter_by(**key)):
            reservation.digests = digests.tobytes()  # The selection may have grown.
            return True
        store.lock_row(session, SelectionRow, selection.id)
        if is_exclusive and _is_taken(store, session, digests, selection.id):
            return False
        expiry = holder.compute_expiry()
        session.add(GraphReservationRow(**key, digests=digests.tobytes(), is_exclusive=is_exclusive, expires_at=expiry))
        return True


def assign_reservation(session: Session, holder: ReservationHolder, selection_id: int, batch: BatchRow) -> None:
    """The caller holds the lock of `batch`, so the reservation becomes permanent here or in `finish_batch`."""
    update = sa.update(GraphReservationRow).filter_by(
        team_id=batch.team_id, holder=holder.uid, selection_id=selection_id, is_permanent=False
    )
    session.execute(
        update.values(batch_id=batch.id, is_permanent=batch.state == "ready", expires_at=holder.compute_expiry())
    )


def release_reservations(store: Store, session: Session, holder_uid: str) -> list[int]:
    """Delete the holder's reservations, except those of finished batches. Returns the row ids of their selections."""
    is_held = sa.and_(GraphReservationRow.team_id == store.team_id, GraphReservationRow.holder == holder_uid)
    selection_ids = session.scalars(sa.select(GraphReservationRow.selection_id).where(is_held)).all()
    session.execute(sa.delete(GraphReservationRow).where(is_held, ~GraphReservationRow.is_permanent))
    session.execute(sa.update(GraphReservationRow).where(is_held).values(holder=None, expires_at=None))
    return [selection_id for selection_id in selection_ids if selection_id]


def has_lost_reservation(store: Store, session: Session, job: JobRow) -> bool:
    """Return whether other jobs took any of the `unused` graphs of `job` while it was failed or cancelled."""
    query = sa.select(GraphReservationRow.digests, GraphReservationRow.selection_id).filter_by(
        team_id=store.team_id, holder=job.uid, is_exclusive=True, is_permanent=False
    )
    return any(
        _is_taken(store, session, np.frombuffer(packed_digests, DIGEST_DTYPE), selection_id)
        for packed_digests, selection_id in session.execute(query).all()
    )


def _is_taken(store: Store, session: Session, digests: np.ndarray, selection_id: int | None) -> bool:
    """A resumed run must not conflict with the reservation that it made earlier for the same selection."""
    is_foreign = GraphReservationRow.selection_id.is_distinct_from(selection_id)
    return bool(np.isin(digests, load_reserved_digests(store, session, [is_foreign])).any())
