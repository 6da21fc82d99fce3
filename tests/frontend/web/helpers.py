import socket
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np
import uvicorn
from starlette.requests import Request
from starlette.responses import Response

from devtools.servers import find_program
from generator.style.consistency_filter import THRESHOLDS_KEY
from scenemill.training.checkpoint import export_weights
from scenemill.training.small_segmenter import SmallSegmenter
from tests.frontend.helpers import make_http_client
from workers.model_registry import STYLES
from workers.services.access import open_store

NAME_WITH_MARKUP = "<img src=x onerror=alert(1)> & é/night"


def add_test_style(name):
    """Store the bundled style with weaker weights, and with a consistency filter that doubts only buildings."""
    style = STYLES.load_bundled("camvid")
    labels = style.card.labels
    thresholds_C = np.array([class_name == "building" for class_name in labels.names], np.float32)
    style = replace(
        style,
        card=style.card.model_copy(update={"name": name}),
        generator_weights={key: (0.9 * tensor).astype(tensor.dtype) for key, tensor in style.generator_weights.items()},
        filter_weights=export_weights(SmallSegmenter(len(labels))) | {THRESHOLDS_KEY: thresholds_C},
    )
    STYLES.store_model(open_store(), style, name)


def make_form_client(token=None):
    """An in-process client whose forms come from the pages' own origin."""
    return make_http_client(token, origin="http://127.0.0.1:8000")


@contextmanager
def serve_app(app, **options):
    """Yields the URL of a server on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, lifespan="off", **options)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield "{}://{}:{}".format("https" if config.is_ssl else "http", *listener.getsockname())
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def serve_tls_proxy(upstream_url, directory):
    """A reverse proxy with a self-signed certificate. Like nginx by default, it replaces the Host header."""
    key_path, certificate_path = directory / "key.pem", directory / "certificate.pem"
    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key_path]
    command = [find_program("openssl"), "req", "-x509", *key_options, "-subj", "/CN=127.0.0.1"]
    subprocess.run([*command, "-out", certificate_path], check=True, capture_output=True)

    async def forward_request(scope, receive, send):
        request = Request(scope, receive)
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        headers |= {"x-forwarded-for": request.client.host, "x-forwarded-proto": "https"}
        url = httpx.URL(upstream_url, raw_path=scope["raw_path"] + b"?" + scope["query_string"])
        async with httpx.AsyncClient(timeout=60, verify=False, trust_env=False) as client:
            response = await client.request(request.method, url, headers=headers, content=await request.body())
        await Response(response.content, response.status_code, response.headers)(scope, receive, send)

    return serve_app(forward_request, ssl_keyfile=key_path, ssl_certfile=certificate_path)


def assert_fits_phone(page, *paths):
    """Assert that none of the pages scrolls sideways at a width of 390 pixels."""
    viewport_size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    for path in paths:
        assert page.goto(path).ok, path
        if path.startswith("/editor"):
            page.locator("#generated-image").wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
    page.set_viewport_size(viewport_size)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def get_input(page, path):
    """The control of a generated form's field."""
    return page.locator(f'[id="{path}-input"]')
