import re

from tests.frontend.helpers import make_http_client
from tests.queue_helpers import QUICK_SCORE, add_test_graphs, make_recipe, run_queued_job


def test_a_joint_score_is_not_shown_as_the_score_of_either_batch(cli, client, camvid):
    add_test_graphs()
    cli.run_json("datasets", "add", "real", camvid)
    batch_ids = [run_queued_job(client, make_recipe(count))["batch"] for count in (2, 4)]

    def score_batches(scored_ids):
        job = {"kind": "score", "batches": scored_ids, "score": QUICK_SCORE | {"val": "real"}}
        return run_queued_job(client, job)["result"]

    def list_linked_score_ids():
        response = make_http_client().get("/compare", params={"batch": batch_ids}).raise_for_status()
        return re.findall(r'href="/scores/(\w+)"', response.text), response.text

    score_a = score_batches(batch_ids[:1])
    score_batches(batch_ids)
    score_ids, html = list_linked_score_ids()
    assert score_ids == [score_a["id"]] and "B minus A" not in html

    score_b = score_batches(batch_ids[1:])
    score_ids, html = list_linked_score_ids()
    assert score_ids == [score_a["id"], score_b["id"]]
    miou_a, miou_b = (score["arms"]["generated"]["miou"] for score in (score_a, score_b))
    mean_row = re.search(r'<tr class="total">(.*?)</tr>', html, re.DOTALL)[1]
    assert re.findall(r">([+-]?[\d.]+)<", mean_row) == [f"{miou_a:.1f}", f"{miou_b:.1f}", f"{miou_b - miou_a:+.1f}"]
