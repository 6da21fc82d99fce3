import json
import shutil

import pytest

from scenemill.datasets import open_images
from scenemill.datasets.image_conditions import read_image_conditions
from scenemill.errors import InputError
from tests.fakes import write_pairs


@pytest.fixture
def dataset(tmp_path):
    root = tmp_path / "custom"
    for seed, condition in enumerate(("Dusk", "day")):
        write_pairs(root / "images" / condition, root / "masks" / condition, 2, seed, [0], prefix="image")
    return open_images(str(root), "train")


def test_conditions_are_read_from_directory_names(dataset):
    assert read_image_conditions(dataset, "folders") == ["dusk", "dusk", "day", "day"]


@pytest.mark.parametrize(
    "text",
    [
        "photo,condition\nimage_000000_*,dusk\n*,day\n",
        "\ufeffCondition ; Photo\r\nDay;*\r\n\r\nDusk;Dusk\\IMAGE_000000_000000.PNG\r\ndusk; image_000000_000001\r\n;",
        'photo\tcondition\tnote\n"dusk/*"\tdusk\tx\nday/*\tday\n',
    ],
)
def test_conditions_are_read_from_any_csv_dialect(dataset, text):
    (dataset.root / "conditions.csv").write_bytes(text.encode())
    assert read_image_conditions(dataset, "csv") == ["dusk", "dusk", "day", "day"]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"a.png,dusk\n", "needs one `photo` and one `condition` column"),
        (b"photo,condition\na,dusk\nA.png,day\n", "line 3: 'A.png,day' contradicts an earlier row, which says dusk"),
        (b"photo,condition\na,dusk,rain\n", "line 2"),
        (b"photo,condition\na,dusk\0\n", "line 2"),
        ("photo,condition\na,été\n".encode("cp1252"), "UTF-8"),
        (b"", "needs one `photo` and one `condition` column"),
    ],
)
def test_invalid_csv_is_rejected(dataset, tmp_path, data, expected_message):
    (tmp_path / "bad.csv").write_bytes(data)
    with pytest.raises(InputError, match=f"bad.csv.*{expected_message}"):
        read_image_conditions(dataset, str(tmp_path / "bad.csv"))


def test_conditions_are_read_from_real_bdd100k_labels(real_data, tmp_path):
    source_directory = real_data / "bdd100k/vis4d/detect"
    labels_path = source_directory / "labels/annotation.json"
    shutil.copytree(source_directory / "images", tmp_path / "images/100k/train")
    (tmp_path / "labels/det_20").mkdir(parents=True)
    shutil.copy(labels_path, tmp_path / "labels/det_20/det_train.json")
    for attribute, value in json.loads(labels_path.read_text())[0]["attributes"].items():
        assert read_image_conditions(open_images(str(tmp_path), "train"), attribute) == [value]
