"""Connections to SQLite or PostgreSQL, and schema upgrades."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from scenemill.errors import InputError, TransientError

if TYPE_CHECKING:
    import alembic.config

HEAD_REVISION = "0003"
"""A database at this revision opens without importing Alembic."""
# A wheel ships the migrations as data beside this module; a checkout has them at its root.
MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
if not MIGRATIONS_DIRECTORY.is_dir():
    MIGRATIONS_DIRECTORY = Path(__file__).parents[2] / "migrations"
_SQLITE_BUSY_TIMEOUT_S = 120
_POSTGRESQL_TIMEOUTS: dict[str, Any] = {"connect_timeout": 10, "options": "-c idle_in_transaction_session_timeout=60s"}
"""A worker that hangs inside a transaction must not hold the lock on its job's row indefinitely."""
_MIGRATION_LOCK_ID = 0x5CE9E
_UNIX_EPOCH_JULIAN_DAY = 2440587.5


def connect_database(url: str | sa.URL) -> sa.Engine:
    try:
        parsed_url = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed_url = sa.make_url("unknown://")
    if parsed_url.get_backend_name() in ("postgres", "postgresql"):
        engine = sa.create_engine(
            parsed_url.set(drivername="postgresql+psycopg"),
            connect_args=_POSTGRESQL_TIMEOUTS | dict(parsed_url.query),
            pool_pre_ping=True,
            pool_size=20,
            hide_parameters=True,
        )
    elif parsed_url.get_backend_name() == "sqlite" and parsed_url.database:
        engine = sa.create_engine(parsed_url, connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_S}, hide_parameters=True)
        sa.event.listen(engine, "connect", _configure_sqlite_connection)
        sa.event.listen(engine, "begin", _begin_sqlite_transaction)
    else:
        raise InputError(
            "SCENEMILL_DATABASE_URL is not a supported URL; use postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
        )
    try:
        upgrade_schema(engine)
    except sa.exc.DatabaseError as error:
        cause = " ".join(str(error.orig).split())
        raise InputError(
            f"database {parsed_url}: cannot be opened ({cause}); check the database and SCENEMILL_DATABASE_URL"
        ) from None
    sa.event.listen(engine, "handle_error", _translate_operational_error)
    return engine


def upgrade_schema(engine: sa.Engine) -> None:
    with engine.execution_options(is_read_only=True).connect() as connection, suppress(sa.exc.DBAPIError):
        if connection.scalar(sa.text("SELECT version_num FROM alembic_version")) == HEAD_REVISION:
            return

    import alembic.command
    import alembic.util

    with engine.connect() as connection:
        connection.detach()  # Its settings must not return to the pool.
        if connection.dialect.name == "sqlite":
            # SQLite alters a table by recreating it. This pragma has no effect inside a transaction.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
        try:
            connection.execute(sa.select(1))  # Begins the transaction, so that Alembic does not commit on its own.
            alembic.command.upgrade(make_alembic_config(connection), "head")
        except alembic.util.CommandError:
            raise InputError(
                f"database {engine.url}: was written by a later scenemill version; upgrade this installation"
            ) from None
        connection.commit()


def get_database_time(session: Session) -> sa.ColumnElement[float]:
    """Return an SQL expression for the Unix time by the database's clock, which all workers share."""
    if session.get_bind().dialect.name == "sqlite":
        return (sa.func.julianday("now", type_=sa.Float) - _UNIX_EPOCH_JULIAN_DAY) * 86400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Float)


def make_alembic_config(connection: sa.Connection) -> "alembic.config.Config":
    import alembic.config

    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config


def _translate_operational_error(context: sa.engine.ExceptionContext) -> None:
    if isinstance(context.sqlalchemy_exception, sa.exc.OperationalError) and not context.is_pre_ping:
        raise TransientError(
            f"the database failed ({context.original_exception}); fix the cause and run again to resume"
        )


def _configure_sqlite_connection(connection: Any, _: object) -> None:
    connection.isolation_level = None  # The driver would begin transactions late, and none for DDL.
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_sqlite_transaction(connection: sa.Connection) -> None:
    # A deferred transaction that reads and then writes fails immediately if another connection is writing.
    is_read_only = connection.get_execution_options().get("is_read_only")
    connection.exec_driver_sql("BEGIN" if is_read_only else "BEGIN IMMEDIATE")
