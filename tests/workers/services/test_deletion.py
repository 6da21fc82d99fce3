"""Deleting styles, layout models and selections, and reclaiming what has no name."""

import os
import time

import pytest

from scenemill.errors import Conflict, NotFound
from tests.queue_helpers import make_runner, run_queued_job
from tests.toy_pipeline import TOY_GENERATION, make_toy_recipe
from workers.model_registry import LAYOUT_MODELS, STYLES
from workers.services.access import open_store
from workers.store.models import SelectionRow

pytestmark = pytest.mark.usefixtures("toy_scorer")
SECONDS_PER_DAY = 86400


def list_selection_names():
    return [row.name for row in open_store().list_page(SelectionRow, 100, None)]


def test_style_is_deleted_with_its_files_once_no_job_needs_it(database, cli, client, home, tmp_path):
    job = client.submit(make_toy_recipe())
    assert f"job '{job['id']}' needs style toy" in cli.expect_input_error("style", "delete", "toy")
    make_runner().drain_queues()
    assert len(list(home.glob("files/*/styles/*"))) == 1
    client.delete_style("toy")
    assert list(home.glob("files/*/styles/*")) == []
    assert [style["name"] for style in client.list_catalog("styles")] == STYLES.bundled_names
    assert len(client.dataset(client.wait(job["id"])["batch"], tmp_path)) == 2
    with pytest.raises(NotFound, match="no style 'toy'"):
        client.delete_style("toy")
    with pytest.raises(Conflict, match="bundled"):
        client.delete_style("camvid")


def test_layout_model_is_deleted_once_no_schedule_needs_it(cli, client, home):
    LAYOUT_MODELS.store_model(open_store(), LAYOUT_MODELS.load_bundled("streets"), "ours")
    recipe = make_toy_recipe(generate=TOY_GENERATION | {"layout_model": "ours"})
    client.put_schedule("nightly", {"cron": "0 2 * * *", "recipe": recipe})
    with pytest.raises(Conflict, match="schedule 'nightly' needs layout model ours"):
        client.delete_layout_model("ours")
    client.delete_schedule("nightly")
    cli.run_json("layout", "delete", "ours")
    assert [model["name"] for model in cli.run_json("layout", "list")["layout_models"]] == ["streets"]
    assert list(home.glob("files/*/layout_models/*")) == []


def test_deleted_selection_no_longer_blocks_its_collection(database, cli, client):
    cli.run_json("sample", "town", "--count", 2, "--save", "picked")
    assert [selection["name"] for selection in cli.run_json("selections", "list")["selections"]] == ["picked"]
    job = run_queued_job(client, {"selection": "picked", "generate": TOY_GENERATION})
    assert "selection 'picked'" in cli.expect_input_error("graphs", "delete", "town")
    client.delete_selection("picked")
    assert list_selection_names() == [None]
    client.delete_batch(job["batch"])
    assert list_selection_names() == []
    cli.run_json("graphs", "delete", "town")


def test_reclamation_deletes_only_what_is_old_and_unreferenced(cli, client, home, monkeypatch):
    cli.run_json("sample", "town", "--count", 2, "--save", "picked")
    cli.run_json("sample", "town", "--count", 2)
    run_queued_job(client, make_toy_recipe())
    STYLES.store_model(open_store(), STYLES.load_bundled("camvid"))
    for root in ("work", "files/team-1"):
        for key, age_days in (("old", 31), ("recent", 29)):
            path = home / root / "arms" / key / "weights.safetensors"
            path.parent.mkdir(parents=True)
            path.touch()
            os.utime(path, (0, time.time() - age_days * SECONDS_PER_DAY))
    assert cli.run_json("db", "reclaim") == {"selections": 0, "models": 0, "arms": 2, "uploads": 0}
    assert [path.name for path in home.glob("**/arms/*")] == ["recent", "recent"]
    monkeypatch.setattr("workers.services.reclamation._GRACE_PERIOD_S", 0)
    assert cli.run_json("db", "reclaim", "--days", 0) == {"selections": 1, "models": 1, "arms": 2, "uploads": 0}
    assert list_selection_names() == [None, "picked"]


def test_cached_copy_of_a_removed_dataset_is_reclaimed(cli, camvid, home, monkeypatch):
    monkeypatch.setenv("SCENEMILL_STORAGE_URL", f"memory://{home.name}")
    for name in ("removed", "retained"):
        cli.run_json("datasets", "add", name, camvid)
        cli.run_json("datasets", "check", name)
    cli.run_json("datasets", "remove", "removed")
    assert len(list(home.glob("work/cache/registered/*/"))) == 2
    cli.run_json("db", "reclaim")
    assert len(list(home.glob("work/cache/registered/*/"))) == 1
