import json

import numpy as np
import pytest
from PIL import Image

from scenemill.batches.exports import open_batch
from scenemill.batches.shards import write_shard
from scenemill.core.label_sets import CAMVID11
from scenemill.datasets import open_dataset, scan_dataset


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def town(cli):
    assert cli.run_json("capture", "streets", "--collection", "town", "--count", 10, "--size", "128x64")["added"] == 10


def test_torchvision_reads_a_batch(batch):
    from torchvision.datasets import Cityscapes

    dataset = Cityscapes(batch, "train", target_type=["semantic", "instance", "color"])
    assert len(dataset) == 8
    for image, (semantic, instance, color) in dataset:
        assert image.size == semantic.size == color.size == (256, 128)
        instance_HW = np.asarray(instance)
        assert (np.where(instance_HW >= 1000, instance_HW // 1000, instance_HW) == np.asarray(semantic)).all()


def test_masks_are_consistent_with_one_another_and_with_the_records(batch):
    from cityscapesscripts.helpers.labels import id2label

    train_ids = np.array([id2label[label_id].trainId for label_id in range(34)])
    palette = np.array([id2label[label_id].color for label_id in range(34)])
    object_count = 0
    for line in (batch / "samples.jsonl").read_text().splitlines():
        record = json.loads(line)
        label_HW, train_HW, instance_HW, color_HW3 = (
            np.asarray(Image.open(next(batch.rglob(f"{record['name']}_gtFine_{kind}.png"))))
            for kind in ("labelIds", "labelTrainIds", "instanceIds", "color")
        )
        assert (train_ids[label_HW] == train_HW).all()
        assert (color_HW3 == palette[label_HW]).all()
        assert record["pixels"]["road"] == (label_HW == 7).sum()
        instance_ids = np.unique(instance_HW[instance_HW >= 1000])
        coordinates = [np.nonzero(instance_HW == instance_id) for instance_id in instance_ids]
        boxes = sorted([x.min(), y.min(), x.max() + 1, y.max() + 1] for y, x in coordinates)
        assert boxes == sorted(instance["box"] for instance in record["objects"])
        object_count += len(boxes)
    assert object_count > 8


def test_image_matches_its_mask(batch):
    images = open_batch(batch).images
    samples = [images.read_sample(index) for index in range(len(images))]
    sky_pixels, tree_pixels = (
        np.concatenate([image[mask == CAMVID11.get_class_index(name)] for image, mask in samples])
        for name in ("sky", "tree")
    )
    assert sky_pixels.mean() > tree_pixels.mean() + 60


def test_generated_images_are_detected_when_read_as_a_dataset(batch):
    assert len(scan_dataset(open_dataset(str(batch), "train")).generated_indices) == 8


def test_files_are_reproducible_in_another_home_and_depend_on_the_seed(cli, tmp_path, monkeypatch):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        monkeypatch.setenv("SCENEMILL_HOME", str(tmp_path / f"home-{name}"))
        cli.run_json("capture", "streets", "--collection", "town", "--count", 3, "--size", "128x64")
        cli.run_json("generate", "town", "--seed", seed, "--size", "128x64", "--out", tmp_path / name)
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    images = {path.read_bytes() for name in "ac" for path in (tmp_path / name).rglob("*_leftImg8bit.png")}
    assert len(images) == 6


def test_both_formats_contain_the_same_samples_at_an_odd_size(cli, town, tmp_path):
    cli.run_json("sample", "town", "--count", 4, "--save", "four")
    for name in ("shards", "cityscapes"):
        cli.run_json("generate", "--selection", "four", "--size", "333x217", "--format", name, "--out", tmp_path / name)
    shards = open_batch(tmp_path / "shards").images
    cityscapes = open_batch(tmp_path / "cityscapes").images
    assert len(shards) == 4
    assert shards.read_sample(0)[0].shape == (217, 333, 3)
    for index in range(4):
        for actual, expected in zip(shards.read_sample(index), cityscapes.read_sample(index), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_interrupted_batch_is_not_exported_and_a_rerun_generates_only_missing_shards(cli, town, tmp_path, monkeypatch):
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text("collection: town\ngenerate: {size: 64x32, shard_samples: 4}")
    command = ("run", recipe_path, "--out", tmp_path / "out")
    shard_indices = []

    def interrupt_second_shard(directory, shard_index, samples):
        shard_indices.append(shard_index)
        if shard_indices == [0, 1]:
            raise KeyboardInterrupt
        write_shard(directory, shard_index, samples)

    monkeypatch.setattr("workers.jobs.batch.generation.write_shard", interrupt_second_shard)
    assert cli(*command)[0] == 130
    assert list((tmp_path / "out").iterdir()) == []
    cli.run_json(*command)
    assert shard_indices == [0, 1, 1, 2]
    assert len(open_batch(tmp_path / "out").images) == 10


def test_postgresql_with_remote_storage(cli, postgres, tmp_path, monkeypatch, home):
    monkeypatch.setenv("SCENEMILL_DATABASE_URL", postgres.create_database())
    monkeypatch.setenv("SCENEMILL_STORAGE_URL", f"memory://{tmp_path.name}")
    cli.run_json("capture", "streets", "--collection", "town", "--count", 3, "--size", "64x32")
    assert cli.run_json("graphs", "stats", "town")["graphs"] == 3
    cli.run_json("generate", "town", "--size", "64x32", "--out", tmp_path / "out")
    assert len(open_batch(tmp_path / "out").images) == 3
    assert [path.name for path in home.rglob("*")] == ["work"]


def test_capture_resumes_and_another_seed_adds_graphs(cli, town):
    command = ("capture", "streets", "--collection", "town", "--size", "128x64", "--count")
    added_counts = [cli.run_json(*command, *arguments)["added"] for arguments in ([10], [13], [2, "--seed", 1])]
    assert added_counts == [0, 3, 2]
    statistics = cli.run_json("graphs", "stats", "town", "--labels", "camvid11")
    assert statistics["graphs"] == 15
    assert list(statistics["classes"]) == CAMVID11.names
    assert sum(totals["share"] for totals in statistics["classes"].values()) == pytest.approx(1)
    assert "there are 15 distinct graphs" in cli.expect_input_error("sample", "town", "--count", 16)


def test_match_strategy_approaches_a_target_dataset(cli, town, camvid):
    selection = cli.run_json("sample", "town", "--count", 3, "--target", camvid)
    assert selection["classes"]["sidewalk"]["asked"] == 0
    assert selection["distance"] < selection["pool_distance"]
