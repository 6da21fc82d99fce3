import gc
import json
import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import hypothesis
import pytest
import sqlalchemy as sa

from devtools import servers
from frontend.cli import main
from scenemill.core.graph import PackedGraph
from sim_bridge.carla_client.drivers import TrafficDriver
from sim_bridge.live.source import TRAFFIC_DRIVERS
from tests.fakes import write_camvid
from tests.queue_helpers import make_client
from workers.model_registry import LAYOUT_MODELS
from workers.services.local_jobs import run_job
from workers.store import database as database_module
from workers.store import models
from workers.store.collections import find_collection
from workers.store.settings import Settings
from workers.store.store import Store

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def _set_home(patch, home):
    for name in ("DATABASE_URL", "STORAGE_URL", "BROKER_URL", "URL", "TOKEN", "TEAM", "PRECISION"):
        patch.delenv(f"SCENEMILL_{name}", raising=False)
    patch.setenv("SCENEMILL_HOME", str(home))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    _set_home(monkeypatch, home)
    return home


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "scenemill.db"
    database_module.connect_database(f"sqlite:///{path}").dispose()
    return path


@pytest.fixture(autouse=True)
def copied_schema(monkeypatch, migrated_database):
    """A new SQLite database is a copy of a migrated one, because the migrations take longer than most tests."""
    upgrade_schema = database_module.upgrade_schema

    def copy_or_upgrade_schema(engine):
        if engine.dialect.name == "sqlite":
            sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
            with suppress(OSError):  # The database exists, or cannot be created.
                copy = shutil.copy(migrated_database, migrated_database.with_name(uuid.uuid4().hex))
                Path(engine.url.database).hardlink_to(copy)  # Atomic, because threads may open a store concurrently.
        upgrade_schema(engine)

    monkeypatch.setattr(database_module, "upgrade_schema", copy_or_upgrade_schema)


def pytest_collection_finish():
    # Otherwise every full collection scans the million objects of the imported libraries.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_sessionfinish():
    gc.unfreeze()  # Triton reports leaks unless its objects are collected.


@pytest.fixture(autouse=True)
def no_traffic_manager(monkeypatch):
    """The real Traffic Manager listens on every interface."""
    monkeypatch.setitem(TRAFFIC_DRIVERS, "manager", TrafficDriver)


@pytest.fixture(autouse=True)
def stub_detector(monkeypatch):
    """The real detector takes 10 s to load and does not recognise synthetic people. `test_detector.py` runs it."""
    monkeypatch.setattr("workers.jobs.object_banks.DETECTION_FUNCTION", "tests.fakes:confirm_candidate")


@dataclass
class CliRunner:
    capture: pytest.CaptureFixture

    def __call__(self, *arguments):
        self.capture.readouterr()
        exit_code = main(list(map(str, arguments)))
        return exit_code, *self.capture.readouterr()

    def run_json(self, *arguments):
        exit_code, output, errors = self(*arguments, "--json")
        assert exit_code == 0, errors
        return json.loads(output)

    def expect_input_error(self, *arguments):
        """Assert exit status 2 and a one-line error, and return that line."""
        exit_code, output, errors = self(*arguments)
        assert (exit_code, output) == (2, ""), errors
        assert len(errors.splitlines()) == 1, errors
        return errors


@pytest.fixture
def cli(capsys):
    return CliRunner(capsys)


@pytest.fixture
def camvid(tmp_path):
    """A small synthetic dataset in CamVid's layout."""
    return write_camvid(tmp_path / "camvid")


@pytest.fixture(scope="session")
def batch_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def batch(tmp_path_factory, batch_home):
    """A small exported batch. Tests must not change it."""
    output = tmp_path_factory.mktemp("batch")
    with pytest.MonkeyPatch.context() as patch:
        _set_home(patch, batch_home)
        run_job({"capture": {"count": 12}, "sample": {"count": 8}, "generate": {"size": "256x128"}}, output, "cpu")
    return output


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("SCENEMILL_TEST_DATA", "../shared/data")).absolute()
    if not directory.is_dir():
        pytest.skip(f"no real data in {directory}; set SCENEMILL_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def postgres():
    with servers.start_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("SCENEMILL_DATABASE_URL", request.getfixturevalue("postgres").create_database())


@pytest.fixture
def read_stored_graphs():
    """Reads a collection's graphs, in the order of capture."""

    def read_graphs(collection):
        store = Store(Settings())
        with store.begin_read() as session:
            query = sa.select(models.GraphRow).join(models.GraphSummaryRow).order_by(models.GraphRow.id)
            rows = session.scalars(
                query.where(models.GraphSummaryRow.collection_id == find_collection(store, collection).id)
            )
            return [PackedGraph("", row.document, row.regions).unpack() for row in rows]

    return read_graphs


@pytest.fixture
def short_carla_timeout(monkeypatch):
    """Shortens the timeout for an unresponsive CARLA server."""
    monkeypatch.setattr("sim_bridge.live.server.TIMEOUT_S", 2.0)


@pytest.fixture(scope="session")
def layout_predictor():
    from generator.layout.inference import LayoutPredictor

    return LayoutPredictor(LAYOUT_MODELS.load_bundled("streets"))


@pytest.fixture
def client(request):
    """An HTTP client of an API app in this process."""
    if "database" in request.fixturenames:
        request.getfixturevalue("database")
    client = make_client()
    # No worker runs in the background, so a wait without a timeout would never end.
    client.wait = partial(client.wait, timeout_s=0)
    return client


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=servers.find_program("chromium"), chromium_sandbox=not servers.IS_ROOT
        )
