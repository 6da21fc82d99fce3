"""Reading the end of a job's log."""

from datetime import UTC, datetime

import sqlalchemy as sa

from workers.services.views import LogEntry
from workers.store.jobs import find_job
from workers.store.models import LogLineRow
from workers.store.store import Store


def read_log_tail(store: Store, job_id: str, line_count: int) -> dict[int, LogEntry]:
    """Return the last `line_count` lines by their row id, oldest first."""
    query = sa.select(LogLineRow).filter_by(job_id=find_job(store, job_id).id).order_by(LogLineRow.id.desc())
    with store.begin_read() as session:
        lines = session.scalars(query.limit(line_count)).all()
    return {
        line.id: LogEntry(time=datetime.fromtimestamp(line.time, UTC), task=line.task, text=line.text)
        for line in reversed(lines)
    }
