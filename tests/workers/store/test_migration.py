"""A database of release 0.4.0 migrates whole, on SQLite and on PostgreSQL."""

import os
import shutil

import alembic.command
import pytest
import sqlalchemy as sa

from tests.queue_helpers import make_client, make_runner
from tests.test_released import RELEASED
from workers.services.access import open_store
from workers.store.database import make_alembic_config
from workers.store.selections import load_used_graph_digests
from workers.store.tasks import claim_task


def read_tables(engine):
    metadata = sa.MetaData()
    metadata.reflect(engine)
    with engine.connect() as connection:
        return {
            table.name: [
                dict(row) for row in connection.execute(table.select().order_by(*table.primary_key)).mappings()
            ]
            for table in metadata.sorted_tables
            if table.name != "alembic_version"
        }


def copy_tables(rows_by_table, engine):
    with engine.begin() as connection:
        alembic.command.upgrade(make_alembic_config(connection), "0001")
        metadata = sa.MetaData()
        metadata.reflect(connection)
        for name, rows in rows_by_table.items():
            if rows:
                connection.execute(metadata.tables[name].insert(), rows)
            if rows and "id" in rows[0]:
                connection.execute(sa.select(sa.func.setval(f"{name}_id_seq", rows[-1]["id"])))


@pytest.fixture
def released_rows(database, home):
    """Installs the released database at revision 0001, and returns its rows by table."""
    shutil.unpack_archive(RELEASED / "0.4.0/home.tar.xz", home, filter="data")
    engine = sa.create_engine(f"sqlite:///{home}/scenemill.db", poolclass=sa.NullPool)
    if url := os.environ.get("SCENEMILL_DATABASE_URL"):
        rows_by_table = read_tables(engine)
        engine = sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)
        copy_tables(rows_by_table, engine)
    return read_tables(engine)


def test_released_database_migrates_whole(released_rows):
    store = open_store()
    migrated_rows = read_tables(store.engine)
    rewritten_columns = {"jobs": {"accepted", "result", "uses"}, "tasks": {"result"}, "schedules": {"uses"}}
    for name, rows in released_rows.items():
        for row, migrated_row in zip(rows, migrated_rows[name], strict=True):
            assert {key for key in row if row[key] != migrated_row[key]} <= rewritten_columns.get(name, set())

    client = make_client()
    assert [(batch["name"], batch["accepted"], batch["schedule"]) for batch in client.list_batches()] == [
        ("nightly", True, "nightly"),
        ("nightly", True, "nightly"),
        ("self-checked", None, None),
        ("rejected-later", False, None),
        ("accepted", True, None),
        ("unscored", None, None),
    ]
    jobs = {job["name"]: client.get_job(job["id"]) for job in client.list_jobs()}
    for name in ("unscored", "self-checked"):
        assert (jobs[name]["verdict"], jobs[name]["result"]["accepted"]) == ("not evaluated", None)
    assert "style ours" in migrated_rows["schedules"][0]["uses"]

    digests = {row["graph_id"]: row["digest"] for row in released_rows["graph_summaries"]}
    selection_ids = [batch["selection_id"] for batch in released_rows["batches"]]
    expected_digests = [
        digests[row["graph_id"]]
        for row in released_rows["selected_graphs"]
        if row["selection_id"] in selection_ids and row["position"] < 4
    ]
    assert sorted(load_used_graph_digests(store)) == sorted(expected_digests)

    runner = make_runner()
    for action in ("paint", "seal"):
        claim = claim_task(store, runner.queues)
        assert claim.task.action == action
        runner.run_task(claim)
    assert next(client.list_batches())["name"] == "half-done"
    assert all(row["is_permanent"] for row in read_tables(store.engine)["graph_reservations"])
