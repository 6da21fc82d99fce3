"""Validation of back end names, and a toy back end that needs only this module and one registry entry."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from generator.backends.base import GeneratedMinibatch
from generator.backends.registry import BACKENDS, BackendSpec, validate_insertion_backend
from scenemill.batches.exports import open_batch
from scenemill.errors import InputError
from tests.queue_helpers import TINY_GENERATION, add_test_graphs, fetch_batch_files, make_recipe, run_queued_job


class PaletteGenerator:
    """Fills every region with the colour of its class."""

    def __init__(self, style, device_config):
        self._palette = style.card.labels.palette

    def get_minibatch_size(self, size):
        return 3

    def generate_images(self, requests):
        layouts = [request.layout for request in requests]
        images_BHW3 = np.stack([self._palette[layout.mask_HW] for layout in layouts])
        return GeneratedMinibatch(torch.from_numpy(images_BHW3).permute(0, 3, 1, 2), layouts)


@pytest.fixture(autouse=True)
def palette_backend(monkeypatch):
    monkeypatch.setitem(BACKENDS, "palette", BackendSpec(f"{__name__}:PaletteGenerator"))


def assert_generated_by_palette(directory):
    batch = open_batch(directory)
    assert batch.manifest.generator_options.backend == "palette"
    assert batch.manifest.backends == {"palette": 4}
    for index in range(4):
        image_HW3, mask_HW = batch.images.read_sample(index)
        assert np.array_equal(image_HW3, batch.manifest.labels.palette[mask_HW])


def test_new_backend_runs_locally(cli, tmp_path):
    add_test_graphs(4)
    cli.run_json("generate", "town", "--painter", "palette", "--size", "64x32", "--out", tmp_path / "batch")
    assert_generated_by_palette(tmp_path / "batch")
    records = (tmp_path / "batch/samples.jsonl").read_text().splitlines()
    assert [json.loads(record)["painter"] for record in records] == ["palette"] * 4


def test_new_backend_runs_on_the_queue(client, tmp_path):
    add_test_graphs(4)
    job = run_queued_job(client, make_recipe(generate=TINY_GENERATION | {"painter": "palette"}))
    assert job["state"] == "succeeded", job["error"]
    fetch_batch_files(client, job["result"]["batch"]["id"], tmp_path / "batch")
    assert_generated_by_palette(tmp_path / "batch")


def test_out_of_memory_errors_split_the_minibatches_of_any_backend(cli, tmp_path, monkeypatch):
    generate_images = PaletteGenerator.generate_images

    def generate_single_images(self, requests):
        if len(requests) > 1:
            raise torch.OutOfMemoryError
        return generate_images(self, requests)

    monkeypatch.setattr(PaletteGenerator, "generate_images", generate_single_images)
    add_test_graphs(4)
    cli.run_json("generate", "town", "--painter", "palette", "--size", "64x32", "--out", tmp_path / "batch")
    assert_generated_by_palette(tmp_path / "batch")


@pytest.mark.parametrize(
    ("backend", "message"), [("nueral", "did you mean 'neural'"), ("mixed", "style camvid holds no exemplars")]
)
def test_unusable_backend_is_rejected_before_any_output(cli, tmp_path, backend, message):
    add_test_graphs(1)
    assert message in cli.expect_input_error("generate", "town", "--painter", backend, "--out", tmp_path / "batch")
    assert not (tmp_path / "batch").exists()


def test_object_insertion_rejects_other_backends():
    validate_insertion_backend("mixed")
    with pytest.raises(InputError, match="painter palette: cannot insert objects"):
        validate_insertion_backend("palette")


def test_validation_does_not_import_torch():
    script = "import sys, generator.backends.registry, generator.options; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
