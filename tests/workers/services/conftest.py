import pytest

from tests.queue_helpers import add_test_graphs
from tests.toy_pipeline import add_toy_inputs, install_toy_pipeline
from workers.services.access import open_store


@pytest.fixture
def toy_scorer(monkeypatch, camvid, client):
    """Also stores the toy pipeline's inputs, and 8 graphs."""
    add_toy_inputs(open_store(), camvid)
    add_test_graphs()
    return install_toy_pipeline(monkeypatch)
