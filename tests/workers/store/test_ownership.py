"""Row ids are never reused, and a write by row id checks the team."""

import pytest
import sqlalchemy as sa

from scenemill.errors import NotFound
from tests.workers.store.test_store import load_named_pool, make_graph_records
from workers.store.collections import add_graphs, delete_collection, find_collection, open_capture
from workers.store.models import CollectionRow
from workers.store.selections import add_selection, delete_selection
from workers.store.settings import Settings
from workers.store.store import Store


def test_capture_into_a_deleted_collection_does_not_reach_another_team(database):
    store, other_store = Store(Settings(team="a")), Store(Settings(team="b"))
    capture = open_capture(store, "town", {})
    delete_collection(store, find_collection(store, "town"))
    other_capture = open_capture(other_store, "town", {})
    assert (other_capture.id, other_capture.collection_id) == (capture.id + 1, capture.collection_id + 1)
    with pytest.raises(NotFound, match="collection has been deleted"):
        add_graphs(store, capture, make_graph_records("car"))
    assert len(load_named_pool(other_store, "town")) == 0


def test_writes_to_rows_of_another_team_are_rejected(database):
    store, other_store = Store(Settings(team="a")), Store(Settings(team="b"))
    capture = open_capture(store, "town", {})
    add_graphs(store, capture, make_graph_records("car"))
    row_ids = load_named_pool(store, "town").row_ids_N.tolist()
    selection = add_selection(store, "saved", row_ids, 1, {})
    for access in (
        lambda: add_graphs(other_store, capture, make_graph_records("bus")),
        lambda: add_selection(other_store, None, row_ids, 1, {}),
        lambda: delete_selection(other_store, selection),
        lambda: delete_collection(other_store, find_collection(store, "town")),
        lambda: other_store.get(CollectionRow, capture.collection_id),
    ):
        with pytest.raises(NotFound):
            access()
    assert len(load_named_pool(store, "town")) == 1


def test_migrated_sqlite_schema_has_autoincrement_and_its_partial_index():
    with Store(Settings()).engine.connect() as connection:
        statements = connection.scalars(sa.text("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")).all()
    tables_with_ids = [statement for statement in statements if "\tid INTEGER" in statement]
    assert len(tables_with_ids) == 18
    assert all("AUTOINCREMENT" in statement for statement in tables_with_ids)
    assert any(statement.endswith("(resource) WHERE state = 'running'") for statement in statements)
