"""Access to the database and file storage, scoped to one team."""

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from scenemill.core.schema import suggest_choice
from scenemill.errors import Conflict, InputError, NotFound
from workers.store.database import connect_database
from workers.store.files import FileStorage
from workers.store.models import BaseRow, NamedRow, TeamOwnedRow, TeamRow
from workers.store.settings import Settings


class Store:
    _write_lock: AbstractContextManager[Any]

    def __init__(self, settings: Settings) -> None:
        self.work_directory = settings.home / "work"
        """Local checkpoints and cached arms. Everything in it can be recomputed."""
        try:
            self.work_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{settings.home}: {error.strerror}; set SCENEMILL_HOME to a writable directory") from None
        default_url = sa.URL.create("sqlite", database=str(settings.home / "scenemill.db"))
        self.engine = connect_database(settings.database_url or default_url)
        # SQLite's busy handler retries with a growing backoff, which would starve some threads.
        self._write_lock = threading.RLock() if self.engine.dialect.name == "sqlite" else nullcontext()
        self.settings = settings
        self.origin: str | None = None
        """Identifies the queued task that is running, if there is one."""
        with self.begin_write() as session:
            self.team_id = get_or_create(session, TeamRow, {"name": settings.team}).id
        storage_url = settings.storage_url or str(settings.home / "files")
        self._root_storage = FileStorage.from_url(storage_url, self.work_directory)

    @property
    def files(self) -> FileStorage:
        return self._root_storage.with_prefix(f"team-{self.team_id}")

    def for_team(self, team_id: int, origin: str | None = None) -> "Store":
        """Return a store scoped to `team_id` that shares this one's connection pool."""
        store = copy.copy(self)
        store.team_id = team_id
        store.origin = origin
        return store

    def list_team_stores(self) -> list["Store"]:
        """Return a store for every team, for maintenance."""
        with self.begin_read() as session:
            return [self.for_team(team_id) for team_id in session.scalars(sa.select(TeamRow.id))]

    @contextmanager
    def begin_write(self) -> Iterator[Session]:
        """Run one transaction. Keep it short: on SQLite it blocks every other writer."""
        with self._write_lock, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def begin_read(self) -> Session:
        return Session(self.engine.execution_options(is_read_only=True))

    def find[RowT: BaseRow](self, row_class: type[RowT], **key: Any) -> RowT | None:
        with self.begin_read() as session:
            return session.scalar(sa.select(row_class).filter_by(team_id=self.team_id, **key))

    def get[RowT: TeamOwnedRow](self, row_class: type[RowT], row_id: int | None) -> RowT:
        """Load the row that a foreign key refers to. Raises NotFound unless it exists and belongs to the team."""
        with self.begin_read() as session:
            return self._require_row(session, row_class, row_id, should_lock=False)

    def lock_row[RowT: TeamOwnedRow](self, session: Session, row_class: type[RowT], row_id: int) -> RowT:
        """Like `get`, and locks the row until the transaction ends. Every write by row id starts with this."""
        return self._require_row(session, row_class, row_id, should_lock=True)

    def lock_team(self, session: Session) -> None:
        """Serialize transactions that read all of the team's reservations. Take it before any other lock."""
        session.get(TeamRow, self.team_id, with_for_update={"key_share": True})

    def list_names(self, row_class: type[NamedRow]) -> list[str]:
        with self.begin_read() as session:
            return sorted(filter(None, session.scalars(sa.select(row_class.name).filter_by(team_id=self.team_id))))

    def get_by_name[RowT: NamedRow](self, row_class: type[RowT], name: str, create_command: str) -> RowT:
        """Raises NotFound, which suggests a similar name, or `create_command` if the team has no such rows."""
        if row := self.find(row_class, name=name):
            return row
        names = self.list_names(row_class)
        remedy = suggest_choice(name, names) if names else f"create one with `{create_command}`"
        raise NotFound(f"there is no {row_class.get_noun()} {name!r}; {remedy}")

    def list_page[RowT: TeamOwnedRow](
        self, row_class: type[RowT], limit: int, before: int | None, *conditions: Any
    ) -> list[RowT]:
        """List rows with an id below `before`, newest first. Unlike an offset, this costs the same on every page."""
        query = sa.select(row_class).where(row_class.team_id == self.team_id, *conditions)
        if before:
            query = query.where(row_class.id < before)
        with self.begin_read() as session:
            return list(session.scalars(query.order_by(row_class.id.desc()).limit(limit)))

    def find_from_previous_attempt[RowT: NamedRow](self, row_class: type[RowT]) -> RowT | None:
        """Find the row that an earlier attempt at the running task created."""
        return self.find(row_class, origin=self.origin) if self.origin else None

    def require_unused_name(self, row_class: type[NamedRow], name: str | None) -> None:
        if name and self.find(row_class, name=name):
            raise Conflict(f"{row_class.get_noun()} {name!r} already exists and is immutable; choose another name")

    def _require_row[RowT: TeamOwnedRow](
        self, session: Session, row_class: type[RowT], row_id: int | None, should_lock: bool
    ) -> RowT:
        query = sa.select(row_class).filter_by(team_id=self.team_id, id=row_id)
        if row := session.scalar(query.with_for_update() if should_lock else query):
            return row
        raise NotFound(f"the {row_class.get_noun()} has been deleted in the meantime; create it again")


def get_or_create[RowT: BaseRow](session: Session, row_class: type[RowT], key: dict[str, Any], **values: Any) -> RowT:
    """Get the row with the unique `key`, or insert it with `values`. Safe with concurrent writers."""
    query = sa.select(row_class).filter_by(**key)
    if row := session.scalar(query):
        return row
    try:
        with session.begin_nested():
            session.add(row_class(**key, **values))
    except sa.exc.IntegrityError:
        if not session.scalar(query):
            raise
    return session.scalars(query).one()
