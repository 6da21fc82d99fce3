import json

import cv2
import numpy as np
import pytest
from PIL import Image

from generator.insertion.inserter import BLEND_MARGIN
from scenemill.batches.directory_layout import make_id_tables
from scenemill.batches.exports import open_batch
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.datasets import open_dataset
from tests.fakes import save_image, write_street_dataset
from tests.queue_helpers import QUICK_SCORE, make_runner, run_queued_job

ADD_OPTIONS = "--add", "person=2", "--add", "bicyclist=1"


@pytest.fixture
def street_dataset(tmp_path, batch):
    return write_street_dataset(tmp_path / "streets", batch)


def read_records(directory):
    return [json.loads(line) for line in (directory / "samples.jsonl").read_text().splitlines()]


def read_step(directory, step_index):
    return [np.asarray(Image.open(directory / f"step-{step_index}-{kind}.png")) for kind in ("image", "labelIds")]


def assert_only_insertions_differ(original, augmented):
    """Compare two (image, mask) pairs, and return the pixels whose class changed."""
    original_image, original_mask = original
    augmented_image, augmented_mask = augmented
    is_inserted = original_mask != augmented_mask
    assert is_inserted.any()
    assert (original_image != augmented_image)[is_inserted].mean() > 0.8
    is_within_margin = cv2.dilate(is_inserted.view(np.uint8), np.ones((2 * BLEND_MARGIN + 1,) * 2, np.uint8)) > 0
    # An inserted object may cover an object of the same class, where the mask does not change.
    is_unaffected = ~is_within_margin & ~np.isin(augmented_mask, augmented_mask[is_inserted])
    assert np.array_equal(original_image[is_unaffected], augmented_image[is_unaffected])
    return is_inserted


@pytest.mark.parametrize("backend", ["exemplars", "neural"])
def test_augment_inserts_objects_and_preserves_other_pixels(cli, street_dataset, tmp_path, backend):
    output_directory = tmp_path / "out"
    options = *ADD_OPTIONS, "--style", "camvid", "--painter", backend, "--count", 6, "--out", output_directory
    manifest = cli.run_json("augment", street_dataset, *options)["batch"]
    assert manifest["added"] == {"pedestrian": 12, "bicyclist": 6}
    assert 1 <= manifest["skipped"] <= 2
    assert backend in manifest["painters"]
    real_images = open_dataset(str(street_dataset), "train")
    augmented_images = open_batch(output_directory).images
    for index, record in enumerate(read_records(output_directory)):
        source_index = int(record["source"]["name"][6])
        assert source_index != 4
        assert record["name"].endswith(f"vue-n-{source_index}-v2")
        image, mask = augmented_images.read_sample(index)
        is_inserted = assert_only_insertions_differ(real_images.read_sample(source_index), (image, mask))
        assert {CAMVID11.names[class_index] for class_index in mask[is_inserted]} == {"pedestrian", "bicyclist"}
        for annotation in record["objects"]:
            if annotation["added"]:
                left, top, right, bottom = annotation["box"]
                is_inserted[top:bottom, left:right] = False
        assert not is_inserted.any()


def test_queued_batch_matches_local_and_rejects_its_source_as_validation_set(
    cli, client, street_dataset, camvid, tmp_path
):
    cli.run_json("datasets", "add", "custom", street_dataset)
    cli.run_json("datasets", "add", "validation", camvid)
    recipe = {
        "kind": "augment",
        "augment": {"dataset": "custom", "add": "person=1"},
        "generate": {"shard_samples": 3},
        "score": QUICK_SCORE | {"val": "validation", "train": "custom"},
    }
    job = run_queued_job(client, recipe)
    assert job["state"] == "succeeded", job["error"]
    assert job["result"]["score"]["focus"] == ["pedestrian"]
    queued = open_batch(client.download(job["batch"], tmp_path / "queued"))
    unescaped_card = (tmp_path / "queued/data-card.md").read_text().replace("\\`", "`")
    assert job["result"]["score"]["headline"] in unescaped_card
    cli.run_json("augment", street_dataset, "--add", "pedestrian", "--out", tmp_path / "local")
    local = open_batch(tmp_path / "local")
    assert local.manifest.id != queued.manifest.id
    assert len(local.images) == 4
    for index in range(4):
        assert np.array_equal(local.images.read_sample(index)[0], queued.images.read_sample(index)[0])
    message = cli.expect_input_error("score", job["batch"], "--val", street_dataset, "--out", tmp_path / "score")
    assert "already used by" in message
    client.call("DELETE", "batches", job["batch"])


@pytest.mark.parametrize(
    ("additions", "expected_message"),
    [
        ("sky=1", "does not stand"),
        ("motorcycle=1", "have no class for 'motorcycle'"),
        ("persn=1", "did you mean 'person'"),
        ("person=0", "greater than"),
        ("person=21", "limit of 20"),
        ("person=1,pedestrian=1", "one class twice"),
    ],
)
def test_invalid_additions_are_rejected(cli, street_dataset, tmp_path, additions, expected_message):
    message = cli.expect_input_error("augment", street_dataset, "--add", additions, "--out", tmp_path / "out")
    assert expected_message in message


def test_class_absent_from_both_dataset_and_style_is_rejected(cli, batch, tmp_path):
    dataset = write_street_dataset(tmp_path / "streets", batch, CITYSCAPES19)
    assert "shows no whole, unoccluded bus" in cli.expect_input_error(
        "augment", dataset, "--add", "bus=1", "--out", tmp_path / "out"
    )
    manifest = cli.run_json("augment", dataset, "--add", "car=1", "--count", 1, "--out", tmp_path / "out")["batch"]
    assert manifest["labels"]["name"] == "cityscapes19"


@pytest.mark.parametrize("id_kind", ["train", "label"])
def test_render_completes_a_start_image_one_object_per_step(cli, street_dataset, tmp_path, id_kind):
    image, mask = open_dataset(str(street_dataset), "train").read_sample(0)
    label_ids = make_id_tables(CAMVID11)[0]
    save_image(tmp_path / "mask.png", label_ids[mask] if id_kind == "label" else mask)
    nodes = [{"id": "a", "class": "person"}, {"id": "b", "class": "car"}, {"id": "c", "class": "road"}]
    (tmp_path / "graph.json").write_text(json.dumps({"nodes": nodes, "edges": [["a", "left of", "b"]]}))
    output_directory = tmp_path / "out"
    start_options = "--start", street_dataset / "images/vue n°0.v2.png", "--start-mask", tmp_path / "mask.png"
    result = cli.run_json("render", tmp_path / "graph.json", *start_options, "--steps", "--out", output_directory)
    assert (result["added"], result["already"], result["unmet"]) == (["a", "b"], ["c"], [])
    steps = [read_step(output_directory, step_index) for step_index in range(3)]
    assert np.array_equal(steps[0][0], image)
    assert np.array_equal(steps[0][1], label_ids[mask])
    is_person = assert_only_insertions_differ(steps[0], steps[1])
    is_car = assert_only_insertions_differ(steps[1], steps[2])
    final_mask = steps[2][1]
    assert (set(final_mask[is_person]), set(final_mask[is_car])) == ({24}, {26})
    assert np.nonzero(is_person)[1].mean() < np.nonzero(is_car)[1].mean()

    start_options = "--start", output_directory / "image.png", "--start-mask", output_directory / "labelIds.png"
    result = cli.run_json("render", output_directory / "graph.json", *start_options, "--out", tmp_path / "repeated")
    assert result["added"] == []


def test_schedule_augments_with_a_new_seed_per_run(cli, client, street_dataset):
    cli.run_json("datasets", "add", "custom", street_dataset)
    recipe = {"augment": {"dataset": "custom", "add": {"person": 1}, "count": 1}}
    client.call("PUT", "schedules", "nightly", body={"cron": "0 2 * * *", "recipe": recipe})
    for _ in range(2):
        client.call("POST", "schedules", "nightly", "runs")
        make_runner().drain_queues()
    assert len(client.call("GET", "batches", schedule="nightly")["items"]) == 2


def test_default_batch_has_only_the_licence_of_its_dataset(cli, street_dataset, tmp_path):
    options = "--add", "person=1", "--count", 3
    manifest = cli.run_json("augment", street_dataset, *options, "--out", tmp_path / "own")["batch"]
    assert manifest["added_by"] == {"exemplars": 3}
    assert manifest["style"]["licence"] == manifest["augmentation"]["licence"]
    assert not [path for path in (tmp_path / "own").glob("*.*") if b"BY-NC" in path.read_bytes()]

    manifest = cli.run_json("augment", street_dataset, *options, "--painter", "neural", "--out", tmp_path / "net")[
        "batch"
    ]
    assert "BY-NC" in manifest["style"]["licence"]
    objects = [entry for record in read_records(tmp_path / "net") for entry in record["objects"]]
    descriptions = {(entry["added"], entry.get("painter"), entry.get("crowd")) for entry in objects}
    assert descriptions == {(True, "neural", None), (False, None, True)}


@pytest.mark.parametrize(
    ("name", "expected_stem"), [("50m² 5", "50m²-5"), ("½ Ⅷ", "½-Ⅷ"), ("a:b", "a-b"), ("街" * 70, "街" * 20)]
)
def test_any_image_name_gives_a_valid_sample_name(cli, street_dataset, tmp_path, name, expected_stem):
    for path in list(street_dataset.glob("*/*.png")):
        path.rename(path.with_name(f"{name}.png")) if "°0" in path.name else path.unlink()
    cli.run_json("augment", street_dataset, "--add", "person", "--painter", "neural", "--out", tmp_path / "out")
    assert open_batch(tmp_path / "out").images.get_name(0).endswith(f"_0000000_{expected_stem}")
