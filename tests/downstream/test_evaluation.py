import math
import shutil

import numpy as np
import pytest
from PIL import Image

from scenemill.core.label_sets import CITYSCAPES19
from tests.fakes import make_blocky_mask, save_image, write_pairs


@pytest.fixture
def cityscapes(tmp_path):
    """Bus (28) occurs only in the predictions and train (31) nowhere. Some predicted ids are ignored ids."""
    root = tmp_path / "cityscapes"
    rng = np.random.default_rng(0)
    label_ids = [label_id for label_id in range(34) if label_id not in (28, 31)]
    suffixes = "_leftImg8bit", "_gtFine_labelIds"
    write_pairs(root / "leftImg8bit/val/ulm", root / "gtFine/val/ulm", 12, 0, label_ids, suffixes=suffixes)
    train_ids = np.full(34, 255, np.uint8)
    train_ids[[label_class.export_id for label_class in CITYSCAPES19.classes]] = range(19)
    for path in (root / "gtFine").rglob("*.png"):
        truth_HW = np.asarray(Image.open(path))
        predicted_HW = np.where(rng.random(truth_HW.shape) < 0.7, truth_HW, make_blocky_mask(rng, [*label_ids, 28]))
        save_image(tmp_path / "label" / path.name.replace("gtFine_labelIds", "leftImg8bit"), predicted_HW)
        save_image(tmp_path / "train/ulm" / path.name.replace("_gtFine_labelIds", ""), train_ids[predicted_HW])
    return root


@pytest.mark.parametrize("ids", ["label", "train"])
def test_evaluate_matches_cityscapesscripts(cli, cityscapes, tmp_path, monkeypatch, ids):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    settings = {
        "evalInstLevelScore": False,
        "evalPixelAccuracy": False,
        "quiet": True,
        "exportFile": str(tmp_path / "r.json"),
    }
    for name, value in settings.items():
        monkeypatch.setattr(official.args, name, value)
    prediction_paths = sorted(map(str, (tmp_path / "label").rglob("*.png")))
    truth_paths = sorted(map(str, (cityscapes / "gtFine").rglob("*.png")))
    expected = official.evaluateImgLists(prediction_paths, truth_paths, official.args)

    actual = cli.run_json("evaluate", tmp_path / ids, cityscapes, "--ids", ids)
    assert actual["miou"] == pytest.approx(100 * expected["averageScoreClasses"], abs=1e-6)
    assert (actual["iou"]["bus"], actual["iou"]["train"]) == (0, None)
    for name, iou in actual["iou"].items():
        expected_iou = 100 * expected["classScores"][name]
        assert iou == (None if math.isnan(expected_iou) else pytest.approx(expected_iou, abs=1e-6))


def test_ground_truth_scores_100(cli, camvid):
    assert cli.run_json("evaluate", camvid / "valannot", camvid, "--ids", "train")["miou"] == 100


def test_invalid_predictions_are_rejected(cli, cityscapes, tmp_path):
    command = "evaluate", tmp_path / "label", cityscapes, "--ids"
    assert "check --ids" in cli.expect_input_error(*command, "train")

    path = min((tmp_path / "label").iterdir())
    duplicate_path = path.with_stem(f"{path.stem}_copy")
    shutil.copy(path, duplicate_path)
    assert "both predict" in cli.expect_input_error(*command, "label")
    duplicate_path.unlink()

    save_image(path, np.zeros((5, 5), np.uint8))
    assert "is 5x5" in cli.expect_input_error(*command, "label")

    path.unlink()
    assert "no prediction" in cli.expect_input_error(*command, "label")
