"""Strings that are stored or documented, and so do not follow the Python identifiers behind them."""

import pytest

from scenemill.errors import InputError
from workers.store import models
from workers.store.settings import read_settings


@pytest.mark.parametrize(
    ("row_class", "expected"),
    [
        (models.DatasetRow, "dataset"),
        (models.SimulatorRow, "simulator"),
        (models.StyleRow, "style"),
        (models.LayoutModelRow, "layout model"),
    ],
)
def test_row_nouns_match_stored_resource_names(row_class, expected):
    assert row_class.get_noun() == expected


def test_time_slice_is_read_from_its_documented_variable(monkeypatch):
    monkeypatch.setenv("SCENEMILL_TURN_SECONDS", "7")
    assert read_settings().time_slice_seconds == 7


@pytest.mark.parametrize("variable", ["SCENEMILL_TURN_SECONDS", "SCENEMILL_LEASE_SECONDS"])
def test_invalid_setting_is_reported_by_variable_name(monkeypatch, variable):
    monkeypatch.setenv(variable, "-1")
    with pytest.raises(InputError, match=f"^{variable} is '-1'"):
        read_settings()
