import time

from playwright.sync_api import expect

from tests.frontend.web.helpers import NAME_WITH_MARKUP, assert_fits_phone, click_button, get_input
from tests.queue_helpers import QUICK_SCORE, add_test_graphs, make_recipe, make_runner
from workers.services.access import open_store
from workers.services.score_intervals import clip_reported_intervals
from workers.store.jobs import find_job
from workers.store.models import LogLineRow
from workers.store.tasks import claim_task


def test_the_job_page_keeps_focus_and_scroll_position_and_follows_the_log(page, client):
    add_test_graphs()
    job_id = client.submit(make_recipe(name=NAME_WITH_MARKUP))["id"]
    store = open_store()
    log = page.locator("#log")

    def append_log_lines(prefix):
        row_id = find_job(store, job_id).id
        with store.begin_write() as session:
            session.add_all(
                LogLineRow(job_id=row_id, time=time.time(), task="test", text=f"{prefix} {index}")
                for index in range(60)
            )
        expect(log).to_contain_text(f"{prefix} 59")

    page.goto("/")
    click_button(page, "Cancel")
    expect(page.locator("h1")).to_have_text(NAME_WITH_MARKUP)
    expect(page.locator("#job-state")).to_have_text("cancelled")
    click_button(page, "Retry")
    expect(page.locator("progress")).to_be_visible()
    page.get_by_role("button", name="Cancel").focus()
    append_log_lines("first")
    expect(log.locator("div").last).to_be_in_viewport()
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    log.evaluate("log => log.scrollTop = 100")
    append_log_lines("second")
    assert log.evaluate("log => log.scrollTop") == 100
    make_runner().drain_queues()
    expect(page.locator("#job-state")).to_have_text("succeeded")
    expect(page.get_by_role("link", name=next(client.list_batches())["id"])).to_be_visible()


def test_a_schedule_is_created_run_charted_changed_paused_and_deleted(page, cli, client, camvid):
    add_test_graphs()
    cli.run_json("datasets", "add", "real", camvid)
    page.goto("/schedules")
    page.get_by_role("link", name="New schedule").click()
    page.get_by_role("link", name="From stored graphs").click()
    get_input(page, "recipe.score").check()
    page.locator("details").evaluate_all("elements => elements.forEach(element => element.open = true)")
    score_values = QUICK_SCORE | {"val": "real@val", "train": "real@train"}
    inputs = {"name": NAME_WITH_MARKUP, "cron": "nightly", "keep": 2, "recipe.generate.size": "64x32"}
    for path, value in (inputs | {f"recipe.score.{key}": value for key, value in score_values.items()}).items():
        control = get_input(page, path)
        if control.evaluate("control => control.matches('select')"):
            control.select_option(str(value).lower())
        elif isinstance(value, bool):
            control.set_checked(value)
        else:
            control.fill(str(value))
    click_button(page, "Save")
    expect(page.locator("#cron-error")).to_contain_text("not a valid cron expression")
    get_input(page, "cron").fill("0 3 * * *")
    click_button(page, "Save")
    expect(page.locator("h1")).to_have_text(NAME_WITH_MARKUP)
    schedule_url = page.url

    for run_count in (1, 2):
        click_button(page, "Run now")
        expect(page.locator("#jobs tbody th")).to_have_count(run_count)
        make_runner().drain_queues()
    newer_score, older_score = client.call("GET", "scores")["items"]
    # Without a reload.
    points = page.locator("#chart [data-arm='real+generated'] circle title")
    expect(points).to_contain_text([f"{score['miou']['real+generated']:.1f}" for score in (older_score, newer_score)])
    expect(page.locator("#jobs tbody tr").first).to_contain_text(next(client.list_batches())["reason"])

    page.goto("/batches")
    for checkbox in page.get_by_role("checkbox").all():
        checkbox.check()
    click_button(page, "Compare the two selected")
    difference = older_score["miou"]["real+generated"] - newer_score["miou"]["real+generated"]
    expect(page.locator("#comparison .total")).to_contain_text(f"{difference:+.1f}")
    comparison_url = page.url
    page.get_by_role("link", name="Report").first.click()
    expect(page.locator("h1")).to_have_text(f"Score of {NAME_WITH_MARKUP}")
    report = page.frame_locator("#report")
    expect(report.locator("#headline")).to_have_text(newer_score["headline"])
    expect(report.locator("#classes tr", has_text="bicyclist").locator(".swatch")).to_have_css(
        "background-color", "rgb(0, 229, 255)"
    )
    click_button(page, "Protocol")
    expect(report.locator("#protocol")).to_be_in_viewport()
    page.get_by_role("link", name="Log and request").click()
    expect(page.locator("#job-summary")).to_contain_text(newer_score["batches"][0])
    assert_fits_phone(page, comparison_url, f"/scores/{newer_score['id']}", "/scores", "/schedules", schedule_url)

    click_button(page, "Pause")
    expect(page.locator("#next-run")).to_have_text("paused")
    recipe = client.get_schedule(NAME_WITH_MARKUP)["recipe"]
    page.get_by_role("link", name="Edit", exact=True).click()
    get_input(page, "keep").fill("")
    click_button(page, "Save")
    expect(page.locator("#retained-runs")).to_have_text("all")
    schedule = client.get_schedule(NAME_WITH_MARKUP)
    assert (schedule["paused"], schedule["cron"], schedule["recipe"]) == (True, "0 3 * * *", recipe)
    click_button(page, "Delete")
    expect(page.locator("main")).to_contain_text("No schedules")


def test_job_page_shows_running_after_a_retry_that_precedes_the_stop_of_its_task(page, client):
    add_test_graphs()
    job_id = client.submit(make_recipe())["id"]
    runner = make_runner()
    claim = claim_task(runner.store, runner.queues)
    page.goto(f"/jobs/{job_id}")
    for button_name, expected_state in (("Cancel", "cancelled"), ("Retry", "running")):
        click_button(page, button_name)
        expect(page.locator("#job-state")).to_have_text(expected_state)
    runner.run_task(claim)
    runner.drain_queues()
    expect(page.locator("#job-state")).to_have_text("succeeded")


def test_only_the_intervals_of_a_report_are_clipped_to_possible_differences():
    report = {"gain": {"interval": [-401.3, 335]}, "class_gains": {"car": {"interval": [-2.5, 100.1]}, "bus": None}}
    text = "95% interval -401.3 to +335.0, class interval -2.5 to +100.1, dataset -300.0 to +200.0"
    expected_text = "95% interval -100.0 to +100.0, class interval -2.5 to +100.0, dataset -300.0 to +200.0"
    assert clip_reported_intervals(text, report) == expected_text
