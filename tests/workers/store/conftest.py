import pytest


@pytest.fixture(autouse=True)
def copied_schema():
    """These tests run the real migrations."""
