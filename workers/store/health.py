"""Queries for the health check and for a team's metrics."""

import sqlalchemy as sa

from workers.store.models import OPEN_TASK_STATES, BatchRow, JobRow, TaskRow
from workers.store.store import Store


def ping_database(store: Store) -> None:
    with store.begin_read() as session:
        session.execute(sa.select(1))


def count_jobs_by_state(store: Store) -> dict[str, int]:
    query = sa.select(JobRow.state, sa.func.count()).filter_by(team_id=store.team_id).group_by(JobRow.state)
    with store.begin_read() as session:
        return dict(iter(session.execute(query)))


def count_open_tasks(store: Store) -> dict[tuple[str, str], int]:
    """Map (queue, state) to the number of ready or running tasks."""
    query = (
        sa.select(TaskRow.queue, TaskRow.state, sa.func.count())
        .join(JobRow)
        .where(JobRow.team_id == store.team_id, TaskRow.state.in_(OPEN_TASK_STATES))
        .group_by(TaskRow.queue, TaskRow.state)
    )
    with store.begin_read() as session:
        return {(queue, state): count for queue, state, count in session.execute(query)}


def count_stored_samples(store: Store) -> int:
    query = sa.select(sa.func.sum(BatchRow.count)).filter_by(team_id=store.team_id, state="ready")
    with store.begin_read() as session:
        return session.scalar(query) or 0
