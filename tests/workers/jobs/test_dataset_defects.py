"""The files that a job's datasets lose are counted in its result."""

import numpy as np
import pytest
from PIL import Image

from tests.fakes import save_image, write_street_dataset
from tests.queue_helpers import QUICK_SCORE, run_queued_job
from workers.jobs.local_executor import run_job

EXPECTED_DEFECTS = {"skipped": 1, "stray_masks": 1}


def add_defects(image_directory, mask_directory):
    save_image(image_directory / "unpaired.png", np.zeros((64, 96, 3), np.uint8))
    mask_path = min(mask_directory.iterdir())
    mask_HW = np.array(Image.open(mask_path))
    mask_HW[0, 0] = 99
    save_image(mask_path, mask_HW)


@pytest.mark.parametrize("kind", ["score", "style"])
def test_local_result_counts_defects(batch, camvid, kind):
    add_defects(camvid / "val", camvid / "valannot")
    configs = {
        "score": {"batches": [str(batch)], "score": QUICK_SCORE | {"val": str(camvid)}},
        "style": {"name": "ours", "labelled": f"{camvid}@val", "steps": 1, "width": 256},
    }
    result = run_job({"kind": kind, **configs[kind]}, device="cpu")
    assert result.to_json()["defects"] == {"camvid:camvid@val": EXPECTED_DEFECTS}


def test_queued_result_counts_the_defects_that_its_first_task_found(cli, client, batch, tmp_path):
    root = write_street_dataset(tmp_path / "streets", batch)
    add_defects(root / "images", root / "masks")
    cli.run_json("datasets", "add", "ours", root)
    job = run_queued_job(client, {"augment": {"dataset": "ours", "add": "person=1", "count": 1}})
    assert job["result"]["defects"] == {"folder:streets": EXPECTED_DEFECTS}
