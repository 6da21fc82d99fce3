from fastapi.testclient import TestClient

from frontend.api.app import create_app


def make_http_client(token=None, host="127.0.0.1", **headers):
    """An in-process client of the public app. `host` is the peer address that the app sees; no socket is opened."""
    if token:
        headers["authorization"] = f"Bearer {token}"
    return TestClient(create_app(), "http://127.0.0.1:8000", headers=headers, client=(host, 50000))
