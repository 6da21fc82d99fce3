import pytest

from scenemill.core.frame import Frame
from scenemill.core.size import Size
from sim_bridge.registry import SOURCES, PathSourceFactory, get_path_source_kinds
from sim_bridge.source import FrameSource
from tests.sim_bridge.recording_builders import make_label_image


class ToySource(FrameSource):
    def __init__(self, config, path):
        super().__init__(config)

    @property
    def settings(self):
        return {"source": "toy"}

    def iter_frames(self, indices):
        for index in indices:
            semantic_HW = make_label_image(index, *map(self.class_names.index, ("sky", "road", "car")))
            yield Frame(Size.from_array(semantic_HW), semantic_HW)


def test_new_source_needs_only_a_registry_entry(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(SOURCES, "toy", PathSourceFactory(ToySource))
    assert cli.run_json("capture", f"Toy:{tmp_path}", "--collection", "toy", "--count", 2)["added"] == 2
    assert "toy" in get_path_source_kinds()


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("streats", "did you mean 'streets'"),
        ("streets:town", "takes no location"),
        ("kitti", "write kitti:PATH"),
        ("kitti:missing-directory", "no such file or directory"),
    ],
)
def test_invalid_source_is_rejected(cli, spec, expected_message):
    assert expected_message in cli.expect_input_error("capture", spec, "--collection", "town")
