"""No export holds a real validation image unless it is asked to."""

import json
import shutil
from pathlib import Path

from tests.queue_helpers import QUICK_SCORE, add_test_graphs

RELEASED_HOME = Path(__file__).parents[2] / "released/0.4.0/home.tar.xz"


def count_embedded_photos(directory):
    return sum(path.read_bytes().count(b"data:image/jpeg") for path in directory.rglob("*") if path.is_file())


def test_export_of_a_stored_report_has_validation_images_only_on_request(cli, home, tmp_path):
    shutil.unpack_archive(RELEASED_HOME, home, filter="data")
    (batch_id,) = (batch["id"] for batch in cli.run_json("batches", "list")["batches"] if batch["name"] == "accepted")
    cli.run_json("batches", "export", batch_id, "--out", tmp_path / "default")
    cli.run_json("batches", "pull", batch_id, "--into", tmp_path / "pulled")
    cli.run_json("batches", "export", batch_id, "--with-validation-images", "--out", tmp_path / "requested")
    assert [count_embedded_photos(tmp_path / name) for name in ("default", "pulled", "requested")] == [0, 0, 6]
    page = (tmp_path / "default/report.html").read_text()
    report = json.loads((tmp_path / "default/report.json").read_text())
    assert "data:image" not in page
    assert all(text in page for text in (report["headline"], report["worst"][0]["name"], "--with-validation-images"))


def test_batch_directory_of_a_scored_run_has_no_validation_images(cli, camvid, home, tmp_path):
    add_test_graphs()
    score = QUICK_SCORE | {"val": str(camvid)}
    recipe = {"collection": "town", "sample": {"count": 2}, "generate": {"size": "64x32"}, "score": score}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    result = cli.run_json("run", tmp_path / "recipe.json", "--out", tmp_path / "out")
    assert result["score"]["headline"] in (tmp_path / "out/report.html").read_text()
    assert (count_embedded_photos(tmp_path / "out"), count_embedded_photos(home / "files")) == (0, 6)
