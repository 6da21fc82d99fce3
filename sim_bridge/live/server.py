"""The URL of a CARLA server."""

import urllib.parse

from scenemill.errors import InputError
from sim_bridge.carla_client.connection import CarlaServer

TIMEOUT_S = 20.0
_DEFAULT_PORT = 2000


def parse_server_url(url: str, declared_version: str | None = None) -> CarlaServer:
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme == "carla" and parts.hostname and not parts.path.strip("/"):
            return CarlaServer(parts.hostname, parts.port or _DEFAULT_PORT, declared_version, TIMEOUT_S)
    except ValueError:
        pass
    raise InputError(f"{url}: is not a valid server URL; write carla://HOST:PORT")
