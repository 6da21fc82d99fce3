import numpy as np
import pytest
import torch
from scipy import linalg

from downstream.image_metrics import compute_distances, load_inception
from scenemill.training.device import select_device
from tests.downstream.score_options import SMALL_SCORE_OPTIONS


def test_fid_is_the_frechet_distance_between_gaussians():
    rng = np.random.default_rng(0)
    first_NF, second_MF = rng.normal(size=(40, 6)), rng.normal(1, 2, (30, 6))
    first_FF, second_FF = np.cov(first_NF.T), np.cov(second_MF.T)
    mean_term = ((first_NF.mean(0) - second_MF.mean(0)) ** 2).sum()
    covariance_term = np.trace(first_FF + second_FF - 2 * linalg.sqrtm(first_FF @ second_FF).real)
    assert compute_distances(first_NF, second_MF).fid == pytest.approx(mean_term + covariance_term)


def test_kid_is_unbiased_and_fid_is_biased():
    rng = np.random.default_rng(0)
    null_results = [compute_distances(*rng.normal(size=(2, 20, 64))) for _ in range(200)]
    assert np.mean([result.kid for result in null_results]) == pytest.approx(0, abs=0.02)
    assert np.mean([result.fid for result in null_results]) > 10
    assert compute_distances(rng.normal(size=(20, 64)), rng.normal(1, 1, (20, 64))).kid > 1


def test_report_names_inception_weights_and_real_baseline(cli, batch, camvid, tmp_path):
    options = *SMALL_SCORE_OPTIONS, "--set=steps=1", "--set=realism=4", "--out", tmp_path / "out"
    metrics = cli.run_json("score", batch, "--val", camvid, "--train", camvid, *options)["realism"]
    assert (metrics["count"], metrics["floor_photos"]) == (4, "camvid:camvid@train")
    assert metrics["generated"]["fid"] > metrics["floor"]["fid"] > 0
    assert "timm/inception_v3.tv_in1k" in (tmp_path / "out/report.html").read_text()


def test_inception_inputs_are_normalised_with_mean_and_deviation_one_half():
    normalize, _ = load_inception(select_device("cpu"))
    images_13HW = torch.linspace(-1, 1, 12).view(1, 3, 2, 2)
    assert torch.equal(normalize(images_13HW), images_13HW)
