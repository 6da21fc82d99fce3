import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from generator.backends.base import GeneratedImage
from generator.style.consistency_filter import THRESHOLDS_KEY, ConsistencyFilter
from generator.style.style import BUNDLED_DIRECTORY, Style
from scenemill.batches.exports import open_batch
from scenemill.core.label_sets import CAMVID11
from scenemill.core.labels import IGNORE
from scenemill.core.layout import Layout
from scenemill.training.checkpoint import export_weights
from scenemill.training.device import select_device
from scenemill.training.small_segmenter import SmallSegmenter
from workers.services.access import open_store
from workers.services.gallery import BatchGallery

SKY, BUILDING, TREE, PEDESTRIAN = map(CAMVID11.names.index, ("sky", "building", "tree", "pedestrian"))


class NearestColorSegmenter(torch.nn.Module):
    def forward(self, images):
        palette = torch.tensor(CAMVID11.palette[:11, :, None, None]) / 127.5 - 1
        return -50 * (images[:, None] - palette).abs().sum(2)


@pytest.fixture
def consistency_filter():
    return ConsistencyFilter(NearestColorSegmenter(), CAMVID11, select_device("cpu"))


def make_stripes(*values):
    return np.array(values, np.uint8).repeat(256 // len(values))[None].repeat(64, 0)


def save_style_with_filter(directory, thresholds_C):
    """Save the bundled style with an untrained filter. A threshold above 1 flags every region of its class."""
    filter_weights = export_weights(SmallSegmenter(11)) | {THRESHOLDS_KEY: thresholds_C}
    directory.mkdir()
    replace(Style.load(BUNDLED_DIRECTORY / "camvid"), filter_weights=filter_weights).save(directory)


def read_records(directory):
    return [json.loads(line) for line in (directory / "samples.jsonl").read_text().splitlines()]


def test_inconsistent_region_is_unlabelled_unless_its_class_is_rare(consistency_filter):
    mask = make_stripes(SKY, BUILDING, TREE, PEDESTRIAN)
    thresholds = consistency_filter.calibrate_thresholds([(CAMVID11.palette[mask], mask)])
    frequencies = np.full(11, 0.1)
    frequencies[PEDESTRIAN] = 0.005
    layout = Layout(make_stripes(0, 1, 2, 3).astype(np.uint16), mask[0, ::64])
    consistent = GeneratedImage(CAMVID11.palette[mask], layout)
    assert consistency_filter.filter_labels(consistent, thresholds, frequencies).agreement.score == 1

    inconsistent = GeneratedImage(CAMVID11.palette[make_stripes(SKY, BUILDING, BUILDING, SKY)], layout)
    result = consistency_filter.filter_labels(inconsistent, thresholds, frequencies)
    assert result.generated.layout.classes_R.tolist() == [SKY, BUILDING, IGNORE, PEDESTRIAN]
    assert result.agreement.low_confidence == {"tree": 4096, "pedestrian": 4096}
    assert (result.agreement.score, result.agreement.ignored) == (0.5, {"tree": 4096})


def test_class_that_the_segmenter_misses_in_real_images_is_never_flagged(consistency_filter):
    mask = make_stripes(SKY, TREE)
    image = CAMVID11.palette[make_stripes(SKY, BUILDING)]
    layout = Layout(make_stripes(0, 1).astype(np.uint16), mask[0, ::128])
    thresholds = consistency_filter.calibrate_thresholds([(image, mask)])
    result = consistency_filter.filter_labels(GeneratedImage(image, layout), thresholds, np.ones(11))
    assert result.agreement.score == 1


def test_low_agreement_samples_are_retried_and_the_manifest_counts_ignored_pixels(cli, tmp_path):
    save_style_with_filter(tmp_path / "style", np.full(11, 2.0))
    cli.run_json("capture", "streets", "--collection", "town", "--count", 2, "--size", "256x128")
    command = "generate", "town", "--style", tmp_path / "style", "--size", "256x128", "--out"
    filtered = cli.run_json(*command, tmp_path / "filtered", "--check")["batch"]
    unfiltered = cli.run_json(*command, tmp_path / "unfiltered")["batch"]

    assert filtered["id"] != unfiltered["id"]
    assert "checking" not in unfiltered
    summary = filtered["checking"]
    assert summary["redrawn"] == 2
    assert summary["ignored"]["road"] > 0.95
    assert summary["doubted"]["pole"] > summary["ignored"]["pole"] == 0
    assert filtered["classes"]["pole"]["samples"] == unfiltered["classes"]["pole"]["samples"]
    agreement = read_records(tmp_path / "filtered")[0]["agreement"]
    filtered_count, unfiltered_count = (
        (open_batch(tmp_path / name).images.read_sample(0)[1] == IGNORE).sum() for name in ("filtered", "unfiltered")
    )
    assert agreement["draws"] == 3
    assert filtered_count - unfiltered_count == sum(agreement["ignored"].values())


def test_gallery_sorts_samples_by_ascending_agreement(cli, tmp_path):
    torch.manual_seed(0)
    save_style_with_filter(tmp_path / "style", np.array([0, 2] * 5 + [2.0]))
    cli.run_json("capture", "streets", "--collection", "town", "--count", 6, "--size", "256x128")
    options = "--style", tmp_path / "style", "--size", "256x128", "--check", "--out", tmp_path / "batch"
    batch_id = cli.run_json("generate", "town", *options)["batch"]["id"]
    record_scores = [record["agreement"]["score"] for record in read_records(tmp_path / "batch")]
    gallery_scores = [
        record_scores[index] for index in BatchGallery(open_store(), batch_id).find_samples("", "agreement")
    ]
    assert gallery_scores == sorted(record_scores) != record_scores
