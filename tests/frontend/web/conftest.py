import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from frontend.api.app import create_app
from tests.frontend.web.helpers import serve_app
from tests.s3_storage import use_s3_storage


@pytest.fixture
def open_page(browser, request):
    """Opens a browser page on a base URL. A console error or a request to another origin fails the test."""
    errors = []
    pages = []

    def record_console_error(message):
        if message.type == "error" and "status of 4" not in message.text:
            errors.append(message.text)

    def open_page(base_url, **options):
        def record_external_request(page_request):
            if not page_request.url.startswith((base_url, "data:")):
                errors.append(page_request.url)

        page = browser.new_page(base_url=base_url, viewport={"width": 1280, "height": 800}, **options)
        page.set_default_timeout(60_000)
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", record_external_request)
        page.on("dialog", lambda dialog: dialog.accept())
        pages.append(page)
        return page

    expect.set_options(timeout=60_000)
    yield open_page
    for page in pages:
        if screenshot_directory := os.environ.get("SCENEMILL_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{screenshot_directory}/{request.node.name}.png", full_page=True)
        page.close()
    assert not errors


@pytest.fixture
def servers_stack():
    """Servers that must outlive the pages, which keep polling them. Request it before `open_page`."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def page(servers_stack, open_page):
    """A browser page on a server for this test's home."""
    return open_page(servers_stack.enter_context(serve_app(create_app())))


@pytest.fixture
def s3_storage(monkeypatch):
    with use_s3_storage(monkeypatch):
        yield
