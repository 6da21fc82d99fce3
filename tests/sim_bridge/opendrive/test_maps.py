import gzip
import re

import numpy as np
import pytest

from devtools.carla_standin.scene import GEOMETRY, LENGTH, MIDDLE_Y, OPENDRIVE
from scenemill.core.source_classes import SOURCE_CLASSES
from sim_bridge.opendrive.districts import trim_dead_ends
from sim_bridge.opendrive.files import read_network
from tests.sim_bridge.procedural.scenes import make_lane, make_map, render_frames

MAP_FILES = [f"carla/Town{name}.xodr.gz" for name in ("01", "02", "03", "04", "06", "10HD")]
MAP_FILES += [f"esmini/{name}.xodr" for name in ("curves_elevation", "fabriksgatan", "soderleden")]
CENTER_DOUBLE_LINE = (
    '<center><lane id="0" type="none"><roadMark sOffset="0" type="solid solid" width="0.1"/></lane></center>'
)


@pytest.mark.parametrize(("rule", "expected_heading"), [("RHT", 0), ("LHT", np.pi)])
def test_lane_geometry_and_direction_match_the_file(tmp_path, rule, expected_heading):
    text = OPENDRIVE.replace("<road ", f'<road rule="{rule}" ')
    path = tmp_path / "Ma Rue.XODR.GZ"
    path.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    network = read_network(path)
    center_lines = [lane.center for lane in network.get_strips("driving")]
    right_line, _ = sorted(center_lines, key=lambda line: line.interpolate_pose(9).y)
    pose = right_line.interpolate_pose(9)
    assert (pose.y, abs(pose.heading), right_line.length) == pytest.approx(
        (-MIDDLE_Y - 1.75, expected_heading, LENGTH), abs=0.01
    )
    for sidewalk in network.get_strips("sidewalk"):
        assert np.abs(sidewalk.left_N3[:, 1] + MIDDLE_Y) == pytest.approx(3.5, abs=0.01)
        assert sidewalk.interpolate_width(9) == pytest.approx(3, abs=0.01)


def test_signals_and_crossings_are_read_from_the_map(real_data):
    network = read_network(real_data / "opendrive/carla/Town10HD.xodr.gz")
    assert len(network.crossings) == 16
    assert all(5 < crossing.length < 40 for crossing in network.crossings)
    assert len({pose[:2] for pose in network.signals + network.signs}) == 21


@pytest.mark.parametrize("map_file", MAP_FILES)
def test_real_map_produces_street_scenes(cli, real_data, read_stored_graphs, map_file):
    path = real_data / "opendrive" / map_file
    cli.run_json("capture", f"opendrive:{path}", "--collection", "town", "--count", 8, "--size", "128x64")
    masks_NHW = np.stack([graph.to_layout(SOURCE_CLASSES.index).mask_HW for graph in read_stored_graphs("town")])
    is_road_NHW = masks_NHW == SOURCE_CLASSES.index("road")
    assert is_road_NHW[:, -1, 56:72].mean() > 0.5
    assert not is_road_NHW[:, :8].any()
    assert len(np.unique(masks_NHW)) >= 6


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (OPENDRIVE.replace(GEOMETRY, ""), "crashed CARLA's parser"),
        (OPENDRIVE[:300], "not a readable OpenDRIVE map"),
        (OPENDRIVE.replace('hdg="0"', 'hdg="nan"'), "not a readable OpenDRIVE map"),
        (OPENDRIVE.replace("driving", "sidewalk"), "no driving lane"),
        ("<html/>", "no driving lane"),
    ],
    ids=["no geometry", "truncated", "nan", "no lanes", "other xml"],
)
def test_malformed_map_is_rejected(cli, tmp_path, text, expected_message):
    (tmp_path / "map.xodr").write_text(text)
    message = cli.expect_input_error("capture", f"opendrive:{tmp_path / 'map.xodr'}", "--collection", "town")
    assert "map.xodr: " in message
    assert expected_message in message


def read_map_text(directory, text):
    (directory / "map.xodr").write_text(text)
    return read_network(directory / "map.xodr")


@pytest.fixture(scope="module")
def tapered_network(tmp_path_factory):
    return read_map_text(tmp_path_factory.mktemp("map"), make_map(TAPERED_LANES))


def get_relative_outlines(network):
    outlines_N3 = np.concatenate([strip.outline_N3 for strip in network.strips])
    return outlines_N3 - outlines_N3[0]


def add_links(text, road_id):
    link = f'<link><successor elementType="road" elementId="{road_id}9" contactPoint="start"/></link>'
    return text.replace('<road id="1"', f'<road id="{road_id}"').replace("<planView>", f"{link}<planView>")


def make_border_lanes(right_sign):
    """Equivalent to `TAPERED_LANES`."""
    return {
        1: make_lane(1, "driving", (0, 3.5, 0), tag="border"),
        2: make_lane(2, "sidewalk", (0, 5.5, 0), tag="border"),
        -1: make_lane(-1, "driving", (0, right_sign * 3, right_sign * 0.01), (100, right_sign * 4, 0), tag="border"),
        -2: make_lane(-2, "sidewalk", (0, right_sign * 6, 0), tag="border"),
    }


TAPERED_LANES = {
    -1: make_lane(-1, "driving", (0, 3, 0.01), (100, 4, 0)),
    -2: make_lane(-2, "sidewalk", (0, 3, -0.01), (100, 2, 0)),
}


@pytest.mark.parametrize(
    "text",
    [
        make_map(TAPERED_LANES, origin=(500_000, 5_400_000)),
        add_links(make_map(TAPERED_LANES), "Main Street"),
        add_links(make_map(TAPERED_LANES), 2**63 + 5),
        make_map(TAPERED_LANES).replace("<OpenDRIVE>", '<OpenDRIVE xmlns="http://www.opendrive.org">'),
        make_map(make_border_lanes(-1)),
        make_map(make_border_lanes(1)),
        make_map(make_border_lanes(-1) | {-1: TAPERED_LANES[-1]}),
    ],
    ids=["utm", "text id", "64-bit id", "namespace", "borders", "unsigned borders", "widths and borders"],
)
def test_equivalent_map_has_the_same_lanes(tmp_path, tapered_network, text):
    assert [strip.kind for strip in tapered_network.strips].count("driving") == 2
    actual_N3 = get_relative_outlines(read_map_text(tmp_path, text))
    np.testing.assert_allclose(actual_N3, get_relative_outlines(tapered_network), atol=0.002)


def test_road_marks_follow_their_records(tmp_path):
    marks = '<roadMark sOffset="0" type="broken" width="0.2"/><roadMark sOffset="90" type="none"/></lane>'
    text = make_map({-1: make_lane(-1, "driving", (0, 3.5, 0)).replace("</lane>", marks)}, curvature=1e-9)
    network = read_map_text(tmp_path, re.sub("<center>.*</center>", CENTER_DOUBLE_LINE, text))
    *centre_lines, dashes_Q43 = sorted(network.markings, key=lambda quads_Q43: -quads_Q43[..., 1].mean())
    assert [quads_Q43[..., 1].mean() for quads_Q43 in centre_lines] == pytest.approx([0.1, -0.1], abs=0.02)
    assert dashes_Q43[:, 0, 0] == pytest.approx(np.arange(0, 90, 9), abs=0.01)
    assert (dashes_Q43[..., 1].min(), dashes_Q43[..., 1].max()) == pytest.approx((-3.6, -3.4), abs=0.02)


def test_camera_never_faces_a_dead_end(tmp_path):
    network = trim_dead_ends(read_map_text(tmp_path, make_map(length=45)))
    assert [route.length for route in network.routes] == pytest.approx([24, 24], abs=2.5)
    for frame in render_frames(range(40), source=f"opendrive:{tmp_path / 'map.xodr'}", size="128x64"):
        assert (frame.semantic_HW == SOURCE_CLASSES.index("road")).mean() >= 0.05
