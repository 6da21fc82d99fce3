"""Small files that expand to more than fits in memory."""

import struct
import zlib

import numpy as np
import pytest

from scenemill.core.images import decode_image, encode_jpeg, encode_png, read_image
from scenemill.core.labels import LabelSet
from scenemill.core.schema import read_config_file
from scenemill.errors import InputError


def make_nested_aliases(template):
    levels = [f"a{level}: &a{level} {template.format(', '.join([f'*a{level - 1}'] * 9))}" for level in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *levels])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (make_nested_aliases("[{}]"), "aliases expand past the limit"),
        (make_nested_aliases("{{<<: [{}]}}"), "aliases expand past the limit"),
        (f"a: &a {'x' * 2000}\nb: [{'*a, ' * 600}]", "aliases expand past the limit"),
        ("name: &a [*a]", "contains itself"),
        ("[" * 100 + "]" * 100, "nested more than 64 levels"),
    ],
    ids=["lists", "merges", "scalars", "cycle", "depth"],
)
def test_yaml_that_expands_without_bound_is_refused(cli, tmp_path, text, expected_message):
    path = tmp_path / "recipe.yaml"
    path.write_text(text)
    assert expected_message in cli.expect_input_error("run", path, "--out", tmp_path / "out")


def test_ordinary_aliases_are_expanded(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {x: 1}\nb: {<<: *a, y: 2}")
    assert read_config_file(tmp_path / "a.yaml") == {"a": {"x": 1}, "b": {"x": 1, "y": 2}}


def test_deeply_nested_json_is_refused(tmp_path):
    (tmp_path / "a.json").write_text("[" * 500_000)
    for read in (LabelSet.from_json, LabelSet.from_yaml):
        with pytest.raises(InputError, match=r"a\.json"):
            read(tmp_path / "a.json")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_oversized_image_is_refused_from_its_header(cli, camvid):
    png = encode_png(np.zeros((8, 8), np.uint8))
    header = b"IHDR" + struct.pack(">II", 13000, 13000) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    jpeg = encode_jpeg(np.zeros((77, 99, 3), np.uint8)).replace(b"\0\x4d\0\x63", struct.pack(">HH", 13000, 13000))
    path = next((camvid / "train").iterdir())
    for data in (png, jpeg):
        path.write_bytes(data)
        for read, source in ((decode_image, data), (read_image, path)):
            with pytest.raises(InputError, match="is 13000x13000, above the limit of 50 megapixels"):
                read(source)
        assert "13000x13000" in cli.expect_input_error("datasets", "check", camvid)
