"""The verdicts of batches. They are independent of jobs, which may be deleted or may generate one batch twice."""

from typing import Any

import sqlalchemy as sa

from downstream.gate import GateDecision
from workers.store.batches import lock_batch
from workers.store.models import ScheduledBatchRow, VerdictRow
from workers.store.store import Store


def record_verdict(
    store: Store, batch_id: str, decision: GateDecision, has_gate: bool, schedule_id: int | None
) -> GateDecision:
    """Store the decision and return the job's verdict.

    The latest measured decision counts, except that only a gate overturns a rejection.
    """
    with store.begin_write() as session:
        batch = lock_batch(store, session, batch_id)
        membership = sa.update(ScheduledBatchRow).filter_by(schedule_id=schedule_id, batch_id=batch.id)
        session.execute(membership.values(is_complete=True))
        if decision.accepted is None:
            return decision
        previous = session.get(VerdictRow, batch.id)
        if previous and not previous.accepted and decision.accepted and not has_gate:
            return GateDecision(accepted=False, reason=f"an earlier job rejected it: {previous.reason}")
        session.merge(VerdictRow(batch_id=batch.id, accepted=decision.accepted, reason=decision.reason))
        return decision


def get_verdicts(store: Store, batch_row_ids: list[int]) -> dict[int, VerdictRow]:
    """Map batch row id to verdict, for the batches that are evaluated."""
    with store.begin_read() as session:
        verdicts = session.scalars(sa.select(VerdictRow).where(VerdictRow.batch_id.in_(batch_row_ids)))
        return {verdict.batch_id: verdict for verdict in verdicts}


def select_judged_batch_ids(accepted: bool) -> sa.Select[Any]:
    return sa.select(VerdictRow.batch_id).filter_by(accepted=accepted)
