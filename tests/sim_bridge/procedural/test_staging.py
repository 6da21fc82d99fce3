import numpy as np
import pytest

from graphgen.graphs import build_scene_graph
from scenemill.config.recipe import CaptureConfig
from scenemill.config.staging import UNPLACED_DIAGNOSTIC
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.errors import InputError
from tests.sim_bridge.procedural.scenes import make_map, open_simulated_source, render_frames

CORNERS = "".join(
    f'<cornerLocal u="{u}" v="{v}" z="0"/>' for u, v in ((-1.5, -4), (1.5, -4), (1.5, 4), (-1.5, 4), (-1.5, -4))
)
CROSSWALK = f'<object id="1" type="crosswalk" s="100" t="0" zOffset="0" hdg="0"><outline>{CORNERS}</outline></object>'
FRAME_COUNT = 20


def find_staged_nodes(frame, class_name):
    """Only staged objects have a visible fraction."""
    return [node for node in build_scene_graph(frame).nodes if node.class_name == class_name and node.visible]


def get_ground_pixel(frame, node):
    x, y, z = np.add(node.box3d.center, (0, node.box3d.size[1] / 2, 0))
    column, row = frame.camera.project_points(np.array([x, y, z])).astype(int)
    return min(row, frame.size.height - 1), np.clip(column, 0, frame.size.width - 1)


@pytest.fixture
def map_source(tmp_path):
    (tmp_path / "map.xodr").write_text(make_map(objects=CROSSWALK))
    return f"opendrive:{tmp_path / 'map.xodr'}"


@pytest.mark.parametrize("source_kind", ["town", "arterial", "opendrive"])
@pytest.mark.parametrize(
    "stage",
    [
        [{"class": "rider", "distance": [5, 20], "where": "road"}, {"class": "bus", "distance": [12, 30]}],
        [{"class": "person", "distance": [6, 14], "where": "sidewalk"}],
        [{"class": "person", "distance": [5, 20], "where": "crossing"}],
    ],
    ids=["road", "sidewalk", "crossing"],
)
def test_frames_show_the_staged_objects_within_their_distances(map_source, source_kind, stage):
    options = {"source": map_source} if source_kind == "opendrive" else {"roads": source_kind}
    frames = render_frames(range(FRAME_COUNT), stage=stage, **options)
    for entry in stage:
        pairs = [(frame, node) for frame in frames for node in find_staged_nodes(frame, entry["class"])]
        assert 0.9 * FRAME_COUNT <= len(pairs) <= FRAME_COUNT
        surface_counts = []
        for frame, node in pairs:
            assert entry["distance"][0] <= node.distance <= entry["distance"][1]
            # The visible fraction, checked independently: the mask has at least half of the 3D box's height.
            assert node.visible >= 0.5
            assert node.box[3] - node.box[1] > 0.5 * frame.camera.fy * node.box3d.size[1] / node.box3d.center[2]
            row, column = get_ground_pixel(frame, node)
            window = frame.semantic_HW[max(0, row - 1) : row + 2, max(0, column - 6) : column + 7]
            surface = "sidewalk" if entry.get("where") == "sidewalk" else "road"
            surface_counts.append(np.count_nonzero(window == SOURCE_CLASSES.index(surface)))
        assert np.mean(np.array(surface_counts) > 0) > 0.6


def test_fraction_limits_the_staged_frames_and_leaves_the_others_unchanged():
    frames = render_frames(range(FRAME_COUNT), stage={"class": "Cyclist", "fraction": 0.25})
    unchanged = [
        (frame.instance_HW == plain_frame.instance_HW).all()
        for frame, plain_frame in zip(frames, render_frames(range(FRAME_COUNT)), strict=True)
    ]
    assert unchanged == [not find_staged_nodes(frame, "rider") for frame in frames]
    assert unchanged.count(False) == pytest.approx(5, abs=1)


def test_objects_that_cannot_be_placed_are_counted():
    source = open_simulated_source(stage="rider", camera={"pitch": 45, "fov": 20}, size="64x32")
    assert not any(find_staged_nodes(frame, "rider") for frame in source.iter_frames(range(1)))
    assert source.diagnostics[UNPLACED_DIAGNOSTIC] == 1


def test_missing_surface_is_rejected(tmp_path):
    (tmp_path / "map.xodr").write_text(make_map())
    for options in ({"roads": "highway"}, {"source": f"opendrive:{tmp_path / 'map.xodr'}"}):
        with pytest.raises(InputError, match="no crossing to stage a person on; set `where` to road"):
            open_simulated_source(stage={"class": "person", "where": "crossing"}, **options)


@pytest.mark.parametrize(
    ("stage", "expected_message"),
    [
        ([{"class": "ridder"}], "did you mean 'rider'"),
        ([{"class": "car", "distance": [20, 5]}], "not a range within 2 to 80"),
        ([{"class": "car", "distance": 10}], "spans less than 1 m"),
        ([{"class": "car", "where": "roof"}], "road, sidewalk, crossing"),
        (["car"] * 9, "at most 8"),
    ],
)
def test_invalid_stage_is_rejected(stage, expected_message):
    with pytest.raises(InputError, match=expected_message):
        CaptureConfig.parse({"stage": stage}, "recipe")


def test_command_line_shorthand_stages_an_object(cli, read_stored_graphs):
    options = "--roads", "downtown", "--stage", "truck:10-15:road", "--count", 2, "--size", "128x64"
    cli.run_json("capture", "streets", "--collection", "trucks", *options)
    for graph in read_stored_graphs("trucks"):
        (truck,) = [node for node in graph.nodes if node.visible]
        assert truck.class_name == "truck"
        assert 10 <= truck.distance <= 15
