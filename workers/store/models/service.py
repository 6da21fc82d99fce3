"""Jobs, schedules, tokens, and what operators register. Times that are compared are seconds since 1970."""

from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, DateTime, ForeignKey, Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from workers.store.models.base import BIG_KEY, Base, Named, Owned

ACTIVE = "queued", "running"


class Token(Owned):
    __tablename__ = "tokens"
    name: Mapped[str]
    secret_hash: Mapped[str] = mapped_column(unique=True)
    revoked: Mapped[bool] = mapped_column(default=False)


class Registered(Named):
    __abstract__ = True
    description: Mapped[dict[str, Any]]


class Dataset(Registered):
    __tablename__ = "datasets"
    __table_args__ = (UniqueConstraint("team_id", "name"),)


class Simulator(Registered):
    __tablename__ = "simulators"
    __table_args__ = (UniqueConstraint("team_id", "name"),)


class Schedule(Named):
    __tablename__ = "schedules"
    __table_args__ = (UniqueConstraint("team_id", "name"),)
    request: Mapped[dict[str, Any]]
    uses: Mapped[list[str]]
    due: Mapped[int | None] = mapped_column(BigInteger, index=True)
    """None while it is paused."""


class Job(Owned):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("team_id", "idempotency_key"),
        UniqueConstraint("schedule_id", "due"),
        Index(None, "team_id", "id"),
        Index(None, "team_id", "state", "id"),
    )
    uid: Mapped[str] = mapped_column(unique=True)
    """The id that users see."""
    kind: Mapped[str]
    name: Mapped[str]
    request: Mapped[dict[str, Any]]
    uses: Mapped[list[str]]
    """What must not be removed under it, each as `NOUN NAME`."""
    idempotency_key: Mapped[str | None]
    schedule_id: Mapped[int | None] = mapped_column(ForeignKey("schedules.id"))
    due: Mapped[int | None] = mapped_column(BigInteger)
    state: Mapped[str] = mapped_column(default="queued")
    stage: Mapped[int] = mapped_column(default=0)
    seconds: Mapped[float] = mapped_column(default=0.0)
    """Of workers' time. The job that has had least goes first."""
    result: Mapped[dict[str, Any] | None]
    accepted: Mapped[bool | None]
    error: Mapped[str | None]
    finished_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


class Task(Base):
    """The part of a job that one worker does."""

    __tablename__ = "tasks"
    __table_args__ = (
        UniqueConstraint("job_id", "name"),
        Index(None, "state", "queue"),
        Index(None, "job_id", "state"),
        Index(
            None,
            "resource",
            unique=True,
            sqlite_where=text("state = 'running'"),
            postgresql_where=text("state = 'running'"),
        ),
    )
    id: Mapped[int] = mapped_column(BIG_KEY, primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    stage: Mapped[int]
    name: Mapped[str]
    action: Mapped[str]
    arguments: Mapped[dict[str, Any]]
    queue: Mapped[str]
    resource: Mapped[str | None]
    """What only one task may use at a time."""
    state: Mapped[str] = mapped_column(default="ready")
    """ready, running, done, or stopped with its job."""
    lease: Mapped[str | None]
    """New with each claim. A worker whose lease this no longer is can change nothing."""
    wait_until: Mapped[float] = mapped_column(default=0.0)
    """The end of the lease, or of the pause before another attempt."""
    failures: Mapped[int] = mapped_column(default=0)
    progress: Mapped[float] = mapped_column(default=0.0)
    result: Mapped[dict[str, Any] | None]


class LogLine(Base):
    __tablename__ = "log_lines"
    __table_args__ = (Index(None, "job_id", "id"),)
    id: Mapped[int] = mapped_column(BIG_KEY, primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    time: Mapped[float]
    task: Mapped[str]
    text: Mapped[str]


class JobBatch(Base):
    __tablename__ = "job_batches"
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    batch_id: Mapped[int] = mapped_column(ForeignKey("batches.id"), primary_key=True, index=True)
    role: Mapped[str]
    """made, held out or read."""
