import numpy as np
import pytest
from PIL import Image

from downstream.comparison import sample_block_indices
from tests.fakes import save_image, write_pairs

ROAD_ID, CAR_ID = 3, 8


@pytest.fixture
def write_predictions(tmp_path):
    """Creates 12 images, and returns a function that copies their masks with cars as road at `degraded_indices`."""
    write_pairs(tmp_path / "data/val", tmp_path / "data/valannot", 12, 0, [0, 1, ROAD_ID, CAR_ID], prefix="<b>")

    def write_masks(name, degraded_indices):
        for index, path in enumerate(sorted((tmp_path / "data/valannot").iterdir())):
            mask_HW = np.array(Image.open(path), np.uint8)
            if index in degraded_indices:
                mask_HW[mask_HW == CAR_ID] = ROAD_ID
            save_image(tmp_path / name / path.name, mask_HW)
        return tmp_path / name

    return write_masks


def test_improvement_on_most_images_is_significant(cli, write_predictions, tmp_path, browser):
    predictions = write_predictions("new", {0})
    baseline = write_predictions("old", range(1, 12))
    arguments = tmp_path / "data", "--ids", "train"
    baseline_result = cli.run_json("evaluate", baseline, *arguments)
    prediction_result = cli.run_json("evaluate", predictions, *arguments)
    comparison = cli.run_json("evaluate", predictions, *arguments, "--baseline", baseline, "--out", tmp_path / "out")
    assert {key: comparison[key] for key in prediction_result} == prediction_result
    assert comparison["gain"]["mean"] == pytest.approx(prediction_result["miou"] - baseline_result["miou"])
    verdicts = {name: gain and gain["verdict"] for name, gain in comparison["class_gains"].items()}
    assert [verdicts[name] for name in ("car", "road", "sky", "pole")] == ["gain", "gain", "no clear gain", None]
    assert comparison["worst"][0]["name"] == "<b>_000000_000000"
    page = browser.new_page()
    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.inner_text("#headline").startswith("Gain: ")
    assert "<b>_000000_000000" in page.inner_text("#worst")


def test_improvement_on_one_image_is_not_significant(cli, write_predictions, tmp_path):
    predictions = write_predictions("new", ())
    baseline = write_predictions("old", {5})
    gain = cli.run_json("evaluate", predictions, tmp_path / "data", "--ids", "train", "--baseline", baseline)["gain"]
    assert gain["mean"] > 0
    assert gain["verdict"] == "no clear gain"


def test_correlated_consecutive_frames_widen_the_interval():
    drive_means = np.random.default_rng(0).normal(size=40)
    values_N = drive_means.repeat(10)
    standard_error = np.std([values_N[indices].mean() for indices in sample_block_indices(400)])
    # Resampling single frames would give 0.32 times the standard error over drives.
    assert standard_error == pytest.approx(drive_means.std() / 40**0.5, rel=0.25)
