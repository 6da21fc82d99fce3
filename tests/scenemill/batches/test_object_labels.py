"""What every export format says about objects: crowds, the minimum size, and classes beside finer labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from frontend.cli import main
from graphgen.graphs import build_scene_graph
from scenemill.batches.exports import export_batch, open_batch
from scenemill.batches.manifest import Manifest
from scenemill.batches.merging import pull_batches
from scenemill.batches.shards import ShardedBatch
from scenemill.core.label_sets import CAMVID11
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.errors import InputError
from scenemill.graph_files import write_graph
from tests.fakes import make_flat_frame, save_image
from workers.services.local_jobs import run_job

RELEASED_BATCH = Path(__file__).parents[2] / "released/0.4.0/batch"
CAR = "car", 1, (4, 40, 34, 60), 9.0
BUS = "bus", 2, (40, 20, 70, 60), 12.0
PEOPLE_WITHOUT_INSTANCE_ID = "person", 0, (80, 30, 100, 60), 8.0
DISTANT_PERSON = "person", 4, (110, 44, 113, 53), 60.0
WALL = "wall", 0, (130, 20, 160, 48), 20.0


class DirectoryBatchSource:
    def __init__(self, directory):
        self.directory = directory
        self.manifest = json.loads((directory / "manifest.json").read_text())

    def get_batch(self, _batch_id):
        return {"manifest": self.manifest}

    def download_batch_files(self, _batch, directory):
        shutil.copytree(self.directory, directory, dirs_exist_ok=True)

    def get_latest_report(self, _batch):
        return None


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """A batch of one sample in `camvid11`."""
    root = tmp_path_factory.mktemp("objects")
    frame = make_flat_frame(CAR, BUS, PEOPLE_WITHOUT_INSTANCE_ID, DISTANT_PERSON, WALL)
    write_graph(build_scene_graph(frame), root / "graph.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCENEMILL_HOME", str(root / "home"))
        assert main(["graphs", "import", str(root / "graph.json"), "--collection", "one"]) == 0
        run_job({"collection": "one", "generate": {"size": "160x96", "format": "shards"}}, root / "batch", "cpu")
    return root / "batch"


def read_only_image(directory, pattern):
    (path,) = directory.rglob(pattern)
    return np.asarray(Image.open(path))


def get_values(array_HW, entry):
    left, top, right, bottom = entry[2]
    return np.unique(array_HW[top:bottom, left:right]).tolist()


def test_manifest_counts_omit_objects_below_the_minimum_size(shards):
    batch = open_batch(shards)
    assert batch.manifest.min_object_size.model_dump() == {"height": 10, "pixels": 20}
    assert batch.manifest.classes["pedestrian"].objects == 1
    assert get_values(batch.images.read_sample(0)[1], DISTANT_PERSON) == [CAMVID11.get_class_index("person")]


def test_coco_marks_crowds_and_omits_tiny_objects(shards, tmp_path):
    export_batch(shards, "coco", tmp_path)
    annotations = json.loads((tmp_path / "annotations/instances_train.json").read_text())["annotations"]
    assert {entry["bbox"][0]: entry["iscrowd"] for entry in annotations} == {4: 0, 40: 0, 80: 1}


def test_bdd100k_marks_crowds_and_omits_tiny_objects(shards, tmp_path):
    export_batch(shards, "bdd100k", tmp_path)
    (frame,) = json.loads((tmp_path / "labels/det_20/det_train.json").read_text())
    crowd_flags = {label["box2d"]["x1"]: label["attributes"]["crowd"] for label in frame["labels"]}
    assert crowd_flags == {4: False, 40: False, 80: True}


def test_cityscapes_numbers_only_single_objects(shards, tmp_path):
    export_batch(shards, "cityscapes", tmp_path)
    ids_HW = read_only_image(tmp_path, "*_instanceIds.png")
    values = [get_values(ids_HW, entry) for entry in (CAR, BUS, PEOPLE_WITHOUT_INSTANCE_ID, DISTANT_PERSON)]
    assert values == [[26000], [26001], [24], [24]]


def test_yolo_erases_crowds_and_omits_tiny_objects(shards, tmp_path):
    export_batch(shards, "yolo", tmp_path)
    (label_path,) = (tmp_path / "labels/train").iterdir()
    assert [round(float(line.split()[1]) * 160) for line in label_path.read_text().splitlines()] == [19, 55]
    image_HW3, mask_HW = open_batch(tmp_path).images.read_sample(0)
    assert get_values(image_HW3, PEOPLE_WITHOUT_INSTANCE_ID) == [114]
    assert get_values(mask_HW, PEOPLE_WITHOUT_INSTANCE_ID) == [IGNORE]
    assert np.array_equal(image_HW3[:, :80], open_batch(shards).images.read_sample(0)[0][:, :80])


def test_yolo_class_names_are_strings_in_yaml_1_1(shards, tmp_path):
    covers = {"on": ["car", "truck", "bus"], "no": ["person"], "1:30": ["rider", "bicycle"]}
    labels = LabelSet(classes=[{"name": name, "covers": classes} for name, classes in covers.items()])
    export_batch(shards, "yolo", tmp_path, labels=labels)
    assert yaml.safe_load((tmp_path / "data.yaml").read_text())["names"] == {0: "on", 1: "no", 2: "1:30"}


@pytest.mark.parametrize(("backend", "expected_crowd"), [("neural", None), ("exemplars", True)])
def test_export_applies_object_rules_to_a_batch_of_release_0_4_0(tmp_path, monkeypatch, backend, expected_crowd):
    monkeypatch.setattr("scenemill.core.region_maps.MIN_OBJECT_HEIGHT", 5)  # Its images are 32 pixels high.
    stored_directory = shutil.copytree(RELEASED_BATCH, tmp_path / "stored")
    records_path = stored_directory / "shard-00000.jsonl"
    stored_records = [json.loads(line) | {"painter": backend} for line in records_path.read_text().splitlines()]
    records_path.write_text("".join(json.dumps(record) + "\n" for record in stored_records))
    stored_objects = [entry for record in stored_records for entry in record["objects"]]
    expected = [entry for entry in stored_objects if entry["pixels"] >= 20 and entry["box"][3] - entry["box"][1] >= 5]
    assert 0 < len(expected) < len(stored_objects)

    (tmp_path / "out").mkdir()
    manifest = export_batch(stored_directory, "shards", tmp_path / "out")
    exported = ShardedBatch(tmp_path / "out", manifest)
    objects = [entry for record in exported.iter_records() for entry in record.objects]
    assert [list(entry.box) for entry in objects] == [entry["box"] for entry in expected]
    assert {entry.crowd for entry in objects} == {expected_crowd}
    assert sum(total.objects for total in manifest.classes.values()) == len(expected)
    assert np.array_equal(exported.read_sample(1)[1], open_batch(RELEASED_BATCH).images.read_sample(1)[1])


@pytest.fixture
def cityscapes_root(tmp_path):
    save_image(tmp_path / "root/gtFine/val/ulm/ulm_000000_000019_gtFine_labelIds.png", np.full((8, 8), 28, np.uint8))
    return tmp_path / "root"


def test_pull_into_finer_labels_writes_no_wrong_class_id(shards, cityscapes_root):
    source = DirectoryBatchSource(shards)
    result = pull_batches(source, ["id"], cityscapes_root)
    assert result["unlabelled"] == ["building", "tree", "sign", "car", "bicyclist"]
    for pattern, expected in (("*_labelIds.png", [26, 28, 24, 0]), ("*_labelTrainIds.png", [13, 15, 11, 255])):
        ids_HW = read_only_image(cityscapes_root / "gtFine/train", pattern)
        assert [value for entry in (CAR, BUS, DISTANT_PERSON, WALL) for value in get_values(ids_HW, entry)] == expected
    manifest = Manifest.from_json(cityscapes_root / "scenemill" / result["added"][0] / "manifest.json")
    assert (manifest.classes["bus"].objects, manifest.classes["car"].objects) == (1, 1)
    assert pull_batches(source, ["id"], cityscapes_root)["already"] == result["added"]


def test_pull_leaves_merged_classes_of_release_0_4_0_unlabelled(cityscapes_root):
    pull_batches(DirectoryBatchSource(RELEASED_BATCH), ["id"], cityscapes_root)
    masks = [np.asarray(Image.open(path)) for path in (cityscapes_root / "gtFine/train").rglob("*_labelIds.png")]
    assert {0, 7, 23} <= set(np.unique(masks)) <= {0, 7, 8, 13, 17, 23, 24}


def test_pull_preserves_labels_that_the_dataset_declares(shards, cityscapes_root):
    source = DirectoryBatchSource(shards)
    assert "unlabelled" not in pull_batches(source, ["id"], cityscapes_root, CAMVID11)
    assert get_values(read_only_image(cityscapes_root / "gtFine/train", "*_labelIds.png"), WALL) == [11]
    with pytest.raises(InputError, match=r"is labelled in cityscapes19, but batch .* was pulled in camvid11"):
        pull_batches(source, ["id"], cityscapes_root)
