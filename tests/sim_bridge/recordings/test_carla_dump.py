import numpy as np
import pytest

from graphgen.graphs import build_scene_graph
from scenemill.config.recipe import CaptureConfig
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES
from scenemill.errors import InputError
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig
from tests.fakes import make_flat_frame, save_image
from tests.sim_bridge.recording_builders import to_red_channel, write_carla_dump

FRAME = make_flat_frame(
    ("building", 0, (0, 10, 60, 48), 40), ("car", 1, (70, 40, 110, 70), 15), ("person", 2, (120, 40, 130, 70), 12)
)
DISTANCES = {"road": 9, "building": 40, "car": 15, "person": 12, "sky": None}
TAGS_HW3 = to_red_channel(FRAME.semantic_HW + 1)
PALETTE_HW3 = np.uint8([cityscapes_class.color for cityscapes_class in CITYSCAPES.values()])[FRAME.semantic_HW]
NORMALIZED_DEPTH_HW = np.minimum(FRAME.depth_HW.astype(float) / 1000, 1)
DEPTH_HW3 = (NORMALIZED_DEPTH_HW * (2**24 - 1)).astype("<u4")[..., None].view(np.uint8)[..., :3]


def make_instance_image(high_byte):
    return np.dstack([TAGS_HW3[..., 0], FRAME.instance_HW, np.full_like(FRAME.instance_HW, high_byte)]).astype(np.uint8)


def open_dump(root, version="0.9.15"):
    return open_source(SourceConfig(CaptureConfig(source=f"carla-dump:{root}", carla_version=version), 0, None, root))


def read_frame(root, version="0.9.15", **images):
    for directory, image in images.items():
        save_image(root / directory / "1.png", np.ascontiguousarray(image))
    (frame,) = open_dump(root, version).iter_frames(range(1))
    return frame


def get_distances(frame):
    return {node.class_name: node.distance for node in build_scene_graph(frame).nodes}


@pytest.mark.parametrize("version", ["0.9.13", "0.9.15"])
def test_palette_image_gives_the_same_classes_as_tags(tmp_path, version):
    frame = read_frame(tmp_path, version, semantic=PALETTE_HW3, depth=DEPTH_HW3)
    assert (frame.semantic_HW == FRAME.semantic_HW).all()
    assert get_distances(frame) == DISTANCES


def test_road_line_colour_gives_markings(tmp_path):
    image_HW3 = PALETTE_HW3.copy()
    image_HW3[80:, 30:33] = 157, 234, 50
    layout = build_scene_graph(read_frame(tmp_path, semantic=image_HW3)).to_layout(SOURCE_CLASSES.index)
    assert layout.markings_HW[80:, 30:33].sum() == layout.markings_HW.sum() == 48


def test_logarithmic_depth_gives_metres(tmp_path):
    grey_HW = np.round(255 * (1 + np.log(NORMALIZED_DEPTH_HW) / 5.70378)).astype(np.uint8)
    distances = get_distances(read_frame(tmp_path, semantic=TAGS_HW3, depth=grey_HW))
    assert distances.pop("sky") is None
    assert distances == pytest.approx({name: DISTANCES[name] for name in DISTANCES.keys() - {"sky"}}, rel=0.012)


def test_linear_greyscale_depth_is_rejected(tmp_path):
    with pytest.raises(InputError, match="remove the depth directory"):
        read_frame(tmp_path, semantic=TAGS_HW3, depth=(255 * NORMALIZED_DEPTH_HW).astype(np.uint8))


@pytest.mark.parametrize(
    "images",
    [
        {"semantic": TAGS_HW3[..., ::-1]},
        {"semantic": PALETTE_HW3[..., ::-1]},
        {"semantic": TAGS_HW3, "depth": DEPTH_HW3[..., ::-1]},
        {"instance": make_instance_image(0)[..., ::-1]},
        {"instance": make_instance_image(200)[..., ::-1]},
        {"semantic": TAGS_HW3, "instance": make_instance_image(5)[..., ::-1]},
    ],
    ids=["tags", "palette", "depth", "small ids", "large ids", "ids that resemble tags"],
)
def test_swapped_channels_are_rejected(tmp_path, images):
    with pytest.raises(InputError, match=rf"{list(images)[-1]}/1.png: its red and blue channels are swapped"):
        read_frame(tmp_path, **images)


def test_image_without_labels_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no labelled pixel"):
        read_frame(tmp_path, semantic=np.zeros_like(TAGS_HW3))


def test_dropped_frames_are_skipped_and_counted_up_to_a_limit(tmp_path):
    write_carla_dump(tmp_path, frame_count=8)
    for index in (0, 1, 3, 4, 6, 7):
        save_image(tmp_path / f"depth/{index:06d}.png", np.ascontiguousarray(DEPTH_HW3[:64, :96]))
    source = open_dump(tmp_path)
    assert [int(name) for name in source.frame_names] == [0, 1, 3, 4, 6, 7]
    assert source.diagnostics["skipped incomplete frames"] == 2
    (tmp_path / "depth/000000.png").unlink()
    with pytest.raises(InputError, match="no file for frame 000000, 000002, 000005; more than 10%"):
        open_dump(tmp_path)
