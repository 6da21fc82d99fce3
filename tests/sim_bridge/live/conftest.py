import pytest

from devtools.carla_standin.junction_map import format_junction_map


@pytest.fixture
def junction_map(tmp_path):
    path = tmp_path / "junction.xodr"
    path.write_text(format_junction_map())
    return str(path)
