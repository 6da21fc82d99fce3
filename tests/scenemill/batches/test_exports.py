import json

import numpy as np
import pytest
import torch
import webdataset
from mmengine import Config
from PIL import Image
from pycocotools.coco import COCO
from ruamel.yaml import YAML

from scenemill.batches.exports import EXPORT_FORMATS, open_batch
from scenemill.batches.tensors import BatchDataset
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.datasets import open_dataset, scan_dataset


@pytest.fixture
def export_as(cli, batch, batch_home, monkeypatch, tmp_path):
    """A function that exports the stored batch in a given format and returns the output directory."""
    monkeypatch.setenv("SCENEMILL_HOME", str(batch_home))

    def run_export(export_format):
        directory = tmp_path / f"é {export_format}"
        cli.run_json("batches", "export", open_batch(batch).manifest.id, "--format", export_format, "--out", directory)
        return directory

    return run_export


@pytest.fixture
def original(batch):
    return open_batch(batch).images


@pytest.fixture
def records(batch):
    return [json.loads(line) for line in (batch / "samples.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("export_format", EXPORT_FORMATS)
def test_export_preserves_samples_and_has_data_card(export_as, original, export_format):
    directory = export_as(export_format)
    max_error = 3 if export_format == "bdd100k" else 0  # BDD100K images are JPEG.
    for index, (image_3HW, mask_HW) in enumerate(BatchDataset(directory)):
        expected_HW3, expected_HW = original.read_sample(index)
        assert np.array_equal(mask_HW, expected_HW)
        assert np.abs(image_3HW.permute(1, 2, 0).int().numpy() - expected_HW3).mean() <= max_error
    assert scan_dataset(open_batch(directory).images).generated_indices == list(range(8))
    card = (directory / "data-card.md").read_text()
    assert all(text in card for text in ("| streets |", "no commercial use", "not been scored", "| pedestrian |"))


@pytest.mark.parametrize("export_format", ["cityscapes", "bdd100k", "coco"])
def test_mmseg_config_locates_files_and_names_mask_values(export_as, original, export_format):
    config = Config.fromfile(export_as(export_format) / "mmseg_dataset.py")
    dataset = config.generated_dataset
    class_indices = np.array([*map(CAMVID11.get_class_index, dataset.metainfo.classes), *[dataset.ignore_index] * 237])
    for index in range(len(original)):
        name = original.get_name(index)
        image_path = f"{dataset.data_root}/{dataset.data_prefix.img_path}/{name}{dataset.img_suffix}"
        mask_path = f"{dataset.data_root}/{dataset.data_prefix.seg_map_path}/{name}{dataset.seg_map_suffix}"
        assert Image.open(image_path).size == (256, 128)
        assert np.array_equal(class_indices[np.asarray(Image.open(mask_path))], original.read_sample(index)[1])
    assert (config.mixing.generated_share, config.mixing.real_images, config.mixing.real_only_end) == (0.75, 3, 0.4)


def test_coco_annotations_match_semantic_masks(export_as, original, records):
    directory = export_as("coco")
    coco = COCO(directory / "annotations/instances_train.json")
    assert len(coco.anns) == sum(len(record["objects"]) for record in records) > 8
    for annotation in coco.anns.values():
        image = coco.imgs[annotation["image_id"]]
        assert Image.open(directory / "images/train" / image["file_name"]).size == (image["width"], image["height"])
        instance_HW = coco.annToMask(annotation) > 0
        rows, columns = np.nonzero(instance_HW)
        assert annotation["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
        class_indices = set(original.read_sample(annotation["image_id"] - 1)[1][instance_HW])
        assert [CAMVID11.names[index] for index in class_indices] == [coco.cats[annotation["category_id"]]["name"]]
        assert (annotation["area"], annotation["iscrowd"]) == (instance_HW.sum(), 0)


def test_yolo_boxes_match_records(export_as, records):
    directory = export_as("yolo")
    config = YAML().load(directory / "data.yaml")
    assert not (directory / config["val"]).exists()
    for record in records:
        assert (directory / config["train"] / f"{record['name']}.png").exists()
        lines = (directory / f"labels/train/{record['name']}.txt").read_text().splitlines()
        for line, expected in zip(lines, record["objects"], strict=True):
            class_id, *coordinates = line.split()
            center, size = np.array(coordinates, float).reshape(2, 2) * (256, 128)
            assert config["names"][int(class_id)] == expected["class"]
            assert np.round([*center - size / 2, *center + size / 2]).tolist() == expected["box"]


def test_webdataset_streams_shards(export_as, original, monkeypatch):
    monkeypatch.chdir(export_as("shards"))
    samples = list(webdataset.WebDataset("shard-00000.tar", shardshuffle=False).decode("rgb8"))
    assert [sample["__key__"] for sample in samples] == [original.get_name(index) for index in range(8)]
    expected_HW3, expected_HW = original.read_sample(3)
    assert np.array_equal(samples[3]["image.png"], expected_HW3)
    assert np.array_equal(samples[3]["labels.png"][..., 0], expected_HW)


def test_bdd100k_export_matches_published_format(export_as, real_data):
    directory = export_as("bdd100k")
    (reference_frame,) = json.loads((real_data / "bdd100k/vis4d/detect/labels/annotation.json").read_text())
    reference_bitmask = Image.open(real_data / "bdd100k/toolkit/bitmasks/quasi-video/insseg_bitmask.png")
    car_category_id = np.asarray(reference_bitmask)[..., 0].max()
    dataset = open_dataset(f"bdd100k:{directory}", "train")
    car_count = 0
    for index, frame in enumerate(json.loads((directory / "labels/det_20/det_train.json").read_text())):
        assert frame.keys() <= reference_frame.keys()
        assert dataset.pairs[index].image.name == frame["name"]
        bitmask = Image.open(directory / "labels/ins_seg/bitmasks/train" / frame["name"].replace(".jpg", ".png"))
        assert bitmask.mode == reference_bitmask.mode
        for label in frame["labels"]:
            if label["category"] != "car":
                continue
            assert label.keys() == reference_frame["labels"][0].keys()
            instance_HW = np.asarray(bitmask)[..., 2:] @ np.array([256, 1]) == int(label["id"])
            rows, columns = np.nonzero(instance_HW)
            assert label["box2d"] == {"x1": columns.min(), "y1": rows.min(), "x2": columns.max(), "y2": rows.max()}
            assert set(np.asarray(bitmask)[instance_HW, 0]) == {car_category_id}
            assert set(np.asarray(Image.open(dataset.pairs[index].mask))[instance_HW]) == {
                CITYSCAPES19.get_class_index("car")
            }
            car_count += 1
    assert car_count


def test_data_loader_with_workers_yields_each_sample_once(export_as):
    dataset = BatchDataset(export_as("shards"))
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=2, multiprocessing_context="spawn")
    assert torch.equal(torch.cat([masks for _, masks in loader]), torch.stack([mask for _, mask in dataset]))


def test_stored_jpeg_files_are_reused_in_exports(cli, tmp_path):
    recipe = {"capture": {"count": 1}, "generate": {"size": "64x32", "image_format": "jpeg", "format": "shards"}}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    batch_id = cli.run_json("run", tmp_path / "recipe.json", "--out", tmp_path / "shards")["batch"]["id"]
    stored = open_batch(tmp_path / "shards").images
    (sample,) = stored.iter_samples()
    assert sample.image.startswith(b"\xff\xd8")
    for export_format in ("coco", "bdd100k", "cityscapes"):
        cli.run_json("batches", "export", batch_id, "--format", export_format, "--out", tmp_path / export_format)
        exported = open_batch(tmp_path / export_format).images
        assert exported.is_generated(0)
        assert (exported.pairs[0].image.read_bytes() == sample.image) == (export_format != "cityscapes")
    assert np.array_equal(exported.read_sample(0)[0], stored.read_sample(0)[0])
    (image,) = COCO(tmp_path / "coco/annotations/instances_train.json").imgs.values()
    assert Image.open(tmp_path / "coco/images/train" / image["file_name"]).format == "JPEG"
    assert Config.fromfile(tmp_path / "coco/mmseg_dataset.py").generated_dataset.img_suffix == ".jpg"
