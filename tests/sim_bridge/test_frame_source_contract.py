"""The `FrameSource` contract. A new source needs one entry in `CASES`, under its kind."""

import json
from contextlib import ExitStack
from dataclasses import fields

import numpy as np
import pytest

from devtools.carla_standin.control import start_stand_in
from devtools.carla_standin.scene import OPENDRIVE
from graphgen.graphs import build_scene_graph
from scenemill.config.recipe import CaptureConfig
from scenemill.core.labels import IGNORE
from scenemill.core.size import Size
from scenemill.errors import InputError
from sim_bridge.registry import SOURCES, open_source
from sim_bridge.source import FrameSource, SourceConfig
from tests.sim_bridge import recording_builders

FRAME_COUNT = 3
SIZE = Size(80, 48)


def write_opendrive_map(directory):
    (directory / "map.xodr").write_text(OPENDRIVE)
    return {"source": f"opendrive:{directory / 'map.xodr'}"}


CASES = {
    "streets": lambda directory: {"source": "streets"},
    "carla": lambda directory: {"source": "carla", "vehicles": 4, "walkers": 4},
    "opendrive": write_opendrive_map,
    "carla-dump": recording_builders.write_carla_dump,
    "shift": recording_builders.write_shift,
    "synscapes": recording_builders.write_synscapes,
    "viper": recording_builders.write_viper,
    "kitti": recording_builders.write_kitti,
    "camvid": recording_builders.write_labelled_dataset,
}
"""Each writes at least FRAME_COUNT distinct frames to a directory, if needed, and returns `CaptureConfig` values."""


@pytest.fixture(params=CASES)
def make_config(request, tmp_path):
    """Builds configs of one source. Each `carla` config has its own stand-in, in its initial state."""
    (tmp_path / "data").mkdir()
    case_values = CASES[request.param](tmp_path / "data")
    with ExitStack() as stack:

        def make_config(**overrides):
            values = {**case_values, "count": FRAME_COUNT, "size": str(SIZE), **overrides}
            if request.param == "carla":
                values["source"] = stack.enter_context(start_stand_in(spawn_points=6)).url
            return SourceConfig(CaptureConfig(**values), 0, None, tmp_path / "work")

        yield make_config


def read_frames(config, start=0):
    return list(open_source(config).iter_frames(range(start, FRAME_COUNT)))


def assert_frames_equal(actual_frames, expected_frames):
    for actual, expected in zip(actual_frames, expected_frames, strict=True):
        for field in fields(expected):
            np.testing.assert_equal(getattr(actual, field.name), getattr(expected, field.name), err_msg=field.name)


def test_every_registered_source_has_a_case():
    # The dataset formats have one factory, so one case covers them.
    tested_factories = [SOURCES[kind] for kind in CASES]
    assert [kind for kind, factory in SOURCES.items() if factory not in tested_factories] == []


def test_frames_have_the_requested_size_and_only_declared_classes(make_config):
    source = open_source(make_config())
    assert isinstance(source, FrameSource)
    frames = list(source.iter_frames(range(source.frame_count)))
    assert len(frames) == FRAME_COUNT
    for frame in frames:
        assert frame.size == SIZE
        for array_HW in (frame.semantic_HW, frame.instance_HW, frame.depth_HW):
            assert array_HW is None or array_HW.shape == (SIZE.height, SIZE.width)
        class_names = {annotation.class_name for annotation in frame.objects.values()}
        if frame.semantic_HW is not None:
            class_names |= {frame.class_names[index] for index in np.unique(frame.semantic_HW) if index != IGNORE}
        assert class_names
        assert class_names <= set(source.class_names)
    assert len({build_scene_graph(frame).pack().id for frame in frames}) == FRAME_COUNT


def test_frames_are_deterministic_and_reading_resumes_at_an_index(make_config):
    config = make_config()
    frames = read_frames(config)
    assert_frames_equal(read_frames(make_config()), frames)

    resumed_frames = read_frames(make_config(), start=1)
    assert len(resumed_frames) == FRAME_COUNT - 1
    if open_source(config).supports_random_access:
        assert_frames_equal(resumed_frames, frames[1:])


def test_empty_range_yields_no_frames(make_config):
    assert read_frames(make_config(), start=FRAME_COUNT) == []


def test_settings_are_stable_json_that_depends_on_size_but_not_on_count(make_config):
    config = make_config()

    def get_settings(**overrides):
        capture = config.capture.model_copy(update=overrides)
        return open_source(SourceConfig(capture, config.seed, config.labels, config.work_directory)).settings

    settings = get_settings()
    assert json.loads(json.dumps(settings, allow_nan=False)) == settings
    # A capture with a larger count must resume the earlier one.
    assert get_settings(count=1) == settings
    assert get_settings(size=Size(64, 32)) != settings


def test_unsupported_options_are_rejected(make_config):
    supported_options = set(open_source(make_config()).supported_options)
    assert supported_options <= CaptureConfig.model_fields.keys()
    for name, value in {"town": "Town01", "mix": {"bus": 2}}.items():
        if name not in supported_options:
            with pytest.raises(InputError, match=f"does not support `{name}`"):
                open_source(make_config(**{name: value}))


def test_only_a_live_server_is_an_exclusive_resource(make_config):
    config = make_config()
    spec = config.capture.source
    expected_resource = f"simulator {spec}" if spec.startswith("carla://") else None
    assert open_source(config).exclusive_resource == expected_resource
