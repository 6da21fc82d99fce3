from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from graphgen.graphs import build_scene_graph, count_classes
from scenemill.core.graph import SceneGraph
from scenemill.core.label_sets import CAMVID11
from scenemill.errors import InputError, JobError
from tests.fakes import make_flat_frame
from workers.store import models
from workers.store.collections import add_graphs, find_collection, open_capture
from workers.store.counts import load_pool
from workers.store.database import HEAD_REVISION, MIGRATIONS_DIRECTORY
from workers.store.selections import add_selection, load_selected_graphs
from workers.store.settings import Settings
from workers.store.store import Store

pytestmark = pytest.mark.usefixtures("database")

CAR_INDEX = CAMVID11.get_class_index("car")


def make_graph_records(*class_names):
    """One graph per class name. The n-th graph's object covers n * 5% of the frame."""
    frames = [
        make_flat_frame((name, 1, (0, 0, 16 * scale, 48), 7.0)) for scale, name in enumerate(class_names, start=1)
    ]
    graphs = [build_scene_graph(frame) for frame in frames]
    return [(graph.pack(), count_classes(graph)) for graph in graphs]


def load_named_pool(store, *collection_names):
    collections = [find_collection(store, name) for name in collection_names]
    return load_pool(store, collections, CAMVID11.get_class_index, len(CAMVID11))


def test_migrated_schema_matches_the_models():
    with Store(Settings()).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), models.BaseRow.metadata) == []


def test_graphs_round_trip_in_selection_order():
    store = Store(Settings())
    graphs = make_graph_records("car", "bus", "train")
    collection_name = "it's; 100% <ours>/../é"
    add_graphs(store, open_capture(store, collection_name, {}), graphs)
    pool = load_named_pool(store, collection_name)
    assert pool.coverage_NC[:, CAR_INDEX] == pytest.approx([0.05, 0.1, 0])
    selection = add_selection(store, "saved", pool.row_ids_N[[2, 0, 1]].tolist(), 2, {})
    assert load_selected_graphs(store, selection, range(2)) == [graphs[2][0], graphs[0][0]]


def test_pool_deduplicates_graphs_across_collections():
    store = Store(Settings())
    add_graphs(store, open_capture(store, "one", {}), make_graph_records("car", "bus"))
    add_graphs(store, open_capture(store, "two", {}), make_graph_records("car", "person"))
    assert len(load_named_pool(store, "one", "two")) == 3


def test_concurrent_runs_of_one_capture_do_not_duplicate_graphs():
    store = Store(Settings())
    first_capture = open_capture(store, "town", {})
    second_capture = open_capture(store, "town", {})
    add_graphs(store, first_capture, make_graph_records("car"))
    with pytest.raises(JobError, match="another run"):
        add_graphs(store, second_capture, make_graph_records("bus"))
    assert len(load_named_pool(store, "town")) == open_capture(store, "town", {}).frame_count == 1


def test_concurrent_captures_into_one_collection_get_distinct_class_indices():
    store = Store(Settings())
    class_names = ["car", "person", "pole", "fence"]

    def capture_class(class_name):
        add_graphs(store, open_capture(store, "town", {"seed": class_name}), make_graph_records(class_name))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(capture_class, class_names))
    class_indices = [CAMVID11.get_class_index(name) for name in class_names]
    assert load_named_pool(store, "town").coverage_NC.sum(axis=0)[class_indices] == pytest.approx([0.05] * 4)


def test_names_are_scoped_to_a_team():
    store = Store(Settings(team="first"))
    other_store = Store(Settings(team="second"))
    add_graphs(store, open_capture(store, "town", {}), make_graph_records("car"))
    with pytest.raises(InputError, match="no collection 'town'"):
        find_collection(other_store, "town")
    assert open_capture(other_store, "town", {}).frame_count == 0


def test_foreign_keys_are_enforced():
    with pytest.raises(sa.exc.IntegrityError):
        add_selection(Store(Settings()), None, [12345], 1, {})


def test_database_from_a_later_version_is_rejected():
    with Store(Settings()).engine.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="later scenemill"):
        Store(Settings())


def test_operational_error_raises_job_error_and_store_recovers():
    store = Store(Settings())
    failing_statements = {"sqlite": "SELECT * FROM gone", "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())"}
    with pytest.raises(JobError, match="the database failed"), store.begin_write() as session:
        session.execute(sa.text(failing_statements[store.engine.dialect.name]))
    assert store.list_names(models.CollectionRow) == []


def test_count_scan_spans_chunks_and_skips_other_collections(monkeypatch):
    monkeypatch.setattr("workers.store.counts._CHUNK_ROW_COUNT", 2)
    store = Store(Settings())
    empty_graph = SceneGraph(nodes=())
    records = [*make_graph_records("car", "bus", "truck"), (empty_graph.pack(), count_classes(empty_graph))]
    for index, record in enumerate(records):
        add_graphs(store, open_capture(store, "town", {"index": index}), [record])
        add_graphs(store, open_capture(store, f"other {index}", {}), make_graph_records("person", "pole", "fence"))
    assert load_named_pool(store, "town").coverage_NC[:, CAR_INDEX] == pytest.approx([0.05, 0.1, 0.15, 0])
    open_capture(store, "empty", {})
    assert len(load_named_pool(store, "empty")) == 0


def test_head_revision_constant_matches_the_latest_migration():
    assert ScriptDirectory(MIGRATIONS_DIRECTORY).get_current_head() == HEAD_REVISION
