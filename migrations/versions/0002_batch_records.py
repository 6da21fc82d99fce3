"""Verdicts, schedule membership and graph reservations as records; row ids that SQLite never reuses."""

import struct
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_AUTOINCREMENT_TABLES = (
    "teams", "collections", "captures", "graphs", "selections", "styles", "layout_models", "scores", "tokens",
    "datasets", "simulators", "schedules", "jobs", "tasks", "log_lines",
)  # fmt: skip
_AUTOINCREMENT = {"sqlite_autoincrement": True}
_NOT_EVALUATED = {
    "accepted": None,
    "reason": "no gain was measured, which needs a recipe with `score.train` and `score.val`",
}


def upgrade() -> None:
    _alter_tables()
    _create_tables()
    connection = op.get_bind()
    metadata = sa.MetaData()
    metadata.reflect(connection)
    tables = metadata.tables
    _backfill_jobs(connection, tables)
    _backfill_schedule_uses(connection, tables["schedules"])
    _backfill_reservations(connection, tables)
    batches = tables["batches"]
    connection.execute(
        batches.update()
        .where(batches.c.state == "deleted")
        .values(selection_id=None, style_id=None, layout_model_id=None)
    )


def _alter_tables() -> None:
    if op.get_bind().dialect.name == "sqlite":
        for name in _AUTOINCREMENT_TABLES:
            with op.batch_alter_table(name, recreate="always", table_kwargs=_AUTOINCREMENT):
                pass
    with op.batch_alter_table("batches", table_kwargs=_AUTOINCREMENT) as table:
        table.alter_column("selection_id", existing_type=sa.Integer(), nullable=True)
        table.alter_column("style_id", existing_type=sa.Integer(), nullable=True)
        table.add_column(sa.Column("is_unscheduled", sa.Boolean(), nullable=False, server_default=sa.false()))
        table.add_column(sa.Column("removed_at", sa.DateTime(timezone=True)))
        table.add_column(sa.Column("removed_by", sa.String()))
        table.create_index("ix_batches_selection_id", ["selection_id"])


def _create_tables() -> None:
    op.create_table(
        "verdicts",
        sa.Column("batch_id", sa.Integer(), sa.ForeignKey("batches.id"), primary_key=True),
        sa.Column("accepted", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
    )
    op.create_table(
        "scheduled_batches",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("schedule_id", sa.Integer(), sa.ForeignKey("schedules.id"), nullable=False),
        sa.Column("batch_id", sa.Integer(), sa.ForeignKey("batches.id"), nullable=False, index=True),
        sa.Column("is_complete", sa.Boolean(), nullable=False),
        sa.UniqueConstraint("schedule_id", "batch_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "graph_reservations",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("team_id", sa.Integer(), sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("digests", sa.LargeBinary(), nullable=False),
        sa.Column("selection_id", sa.Integer(), sa.ForeignKey("selections.id"), index=True),
        sa.Column("batch_id", sa.Integer(), sa.ForeignKey("batches.id"), index=True),
        sa.Column("holder", sa.String(), index=True),
        sa.Column("expires_at", sa.Double()),
        sa.Column("is_exclusive", sa.Boolean(), nullable=False),
        sa.Column("is_permanent", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sqlite_autoincrement=True,
    )


def _backfill_jobs(connection: sa.Connection, tables: Any) -> None:
    """Replay the jobs in the order in which they ended."""
    jobs, tasks, links, batches = (tables[name] for name in ("jobs", "tasks", "job_batches", "batches"))
    verdicts: dict[int, dict[str, Any]] = {}
    memberships: dict[tuple[int, int], bool] = {}
    for job_id in connection.scalars(sa.select(jobs.c.id).order_by(jobs.c.finished_at.nulls_last(), jobs.c.id)).all():
        job = connection.execute(jobs.select().filter_by(id=job_id)).one()
        update_job = jobs.update().filter_by(id=job_id)
        if job.state != "succeeded" and connection.scalar(sa.select(tasks.c.id).filter_by(job_id=job_id).limit(1)):
            connection.execute(update_job.values(uses=_add_model_uses(job.uses, job.request)))
        batch_id = connection.scalar(sa.select(sa.func.max(links.c.batch_id)).filter_by(job_id=job_id, role="made"))
        if not batch_id:
            continue
        judge_task = {"job_id": job_id, "name": "judge"}
        judge_result = connection.scalar(sa.select(tasks.c.result).filter_by(**judge_task))
        result = job.result or judge_result
        if job.schedule_id:
            memberships[job.schedule_id, batch_id] = bool(result) or memberships.get((job.schedule_id, batch_id), False)
        else:
            connection.execute(batches.update().filter_by(id=batch_id).values(is_unscheduled=True))
        if not result:
            continue
        if not (result["score"] or {}).get("gain"):  # Revision 0001 stored these as accepted.
            if job.result:
                connection.execute(update_job.values(accepted=None, result=result | _NOT_EVALUATED))
            if judge_result:
                connection.execute(tasks.update().filter_by(**judge_task).values(result=result | _NOT_EVALUATED))
        elif (
            not result["accepted"] or job.request.get("gate") is not None or verdicts.get(batch_id, result)["accepted"]
        ):
            verdicts[batch_id] = {"batch_id": batch_id, "accepted": result["accepted"], "reason": result["reason"]}
    for verdict in verdicts.values():
        connection.execute(tables["verdicts"].insert().values(verdict))
    for (schedule_id, batch_id), is_complete in sorted(memberships.items()):
        values = {"schedule_id": schedule_id, "batch_id": batch_id, "is_complete": is_complete}
        connection.execute(tables["scheduled_batches"].insert().values(values))


def _backfill_schedule_uses(connection: sa.Connection, schedules: sa.Table) -> None:
    for schedule in connection.execute(schedules.select()).all():
        uses = _add_model_uses(schedule.uses, schedule.request["recipe"])
        connection.execute(schedules.update().filter_by(id=schedule.id).values(uses=uses))


def _add_model_uses(uses: list[str], request: dict[str, Any]) -> list[str]:
    """Styles, layout models and selections could not be deleted before, so `uses` did not list them."""
    generation = request.get("generate") or {}
    names = {
        "style": generation.get("style") or request.get("style") or request.get("start_from"),
        "layout model": generation.get("layout_model"),
        "selection": request.get("selection"),
    }
    return sorted({*uses, *(f"{noun} {name}" for noun, name in names.items() if name)})


def _backfill_reservations(connection: sa.Connection, tables: Any) -> None:
    jobs, tasks, links, batches = (tables[name] for name in ("jobs", "tasks", "job_batches", "batches"))
    selections, selected_graphs, summaries = (
        tables[name] for name in ("selections", "selected_graphs", "graph_summaries")
    )

    def add_reservation(team_id: int, selection_id: int, count: int, **values: Any) -> None:
        query = (
            sa.select(summaries.c.digest)
            .join(selected_graphs, selected_graphs.c.graph_id == summaries.c.graph_id)
            .where(selected_graphs.c.selection_id == selection_id, selected_graphs.c.position < count)
        )
        digests = connection.scalars(query).all()
        insert = tables["graph_reservations"].insert().values(team_id=team_id, selection_id=selection_id, **values)
        connection.execute(
            insert.values(digests=struct.pack(f"<{len(digests)}q", *digests), created_at=datetime.now(UTC))
        )

    for batch in connection.execute(batches.select().where(batches.c.state != "painting")).all():
        if batch.manifest:
            values = {"batch_id": batch.id, "is_exclusive": False, "is_permanent": True}
            add_reservation(batch.team_id, batch.selection_id, batch._mapping["count"], **values)

    sample_tasks = (
        sa.select(jobs, tasks.c.name.label("task_name"), tasks.c.result.label("task_result"))
        .join(tasks, tasks.c.job_id == jobs.c.id)
        .where(
            jobs.c.state != "succeeded", jobs.c.kind != "sample", tasks.c.action == "sample", tasks.c.state == "done"
        )
    )
    for job in connection.execute(sample_tasks).all():
        selection = connection.execute(selections.select().filter_by(id=job.task_result["selection"])).one()
        is_main = job.task_name == "sample"
        batch_query = (
            sa.select(batches.c.id, batches.c.state)
            .join(links, links.c.batch_id == batches.c.id)
            .where(links.c.job_id == job.id, links.c.role == ("made" if is_main else "held out"))
        )
        batch = connection.execute(batch_query).first()
        sampling = (job.request.get("sample") or {}) if is_main else {}
        add_reservation(
            job.team_id,
            selection.id,
            sampling.get("count") or selection._mapping["count"],
            batch_id=batch.id if batch else None,
            holder=job.uid,
            is_exclusive=bool(sampling.get("unused")),
            is_permanent=bool(batch and batch.state == "ready"),
        )
