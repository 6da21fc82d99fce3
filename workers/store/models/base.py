"""Base classes of all tables, and the teams table."""

import re
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, DateTime, ForeignKey, Integer, MetaData, Table
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

BIG_KEY_TYPE = BigInteger().with_variant(Integer, "sqlite")
"""SQLite auto-increments only INTEGER keys, which are 64-bit there."""


class BaseRow(DeclarativeBase):
    # Migrations can change only named constraints.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {dict[str, Any]: JSON, list[str]: JSON}

    @classmethod
    def __table_cls__(cls, *args: Any, **kwargs: Any) -> Table:
        """Without AUTOINCREMENT, SQLite reuses a deleted row's id, and a stale reference reaches the new row."""
        return Table(*args, sqlite_autoincrement=True, **kwargs)

    @classmethod
    def get_noun(cls) -> str:
        """Return the type's name in words, such as "layout model". It is stored in `uses` and used in JSON keys."""
        return re.sub("(?<=.)(?=[A-Z])", " ", cls.__name__.removesuffix("Row")).lower()


class TeamRow(BaseRow):
    __tablename__ = "teams"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)


class TeamOwnedRow(BaseRow):
    __abstract__ = True
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-2)
    team_id: Mapped[int] = mapped_column(ForeignKey("teams.id"), sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), default=lambda: datetime.now(UTC))


class NamedRow(TeamOwnedRow):
    __abstract__ = True
    name: Mapped[str | None]
    origin: Mapped[str | None] = mapped_column(index=True)
    """The queued task that created the row, so that a repeated attempt can find it."""
