"""Selects how the queue commands reach the queue: over HTTP, or by calling the services in this process."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scenemill.queue_client import QueueClient


def open_client(retry_timeout_s: float = 5) -> "QueueClient":
    if os.environ.get("SCENEMILL_URL"):
        from scenemill.client import Client

        return Client(retry_timeout_s=retry_timeout_s)

    from frontend.cli.local_client import LocalClient

    return LocalClient(retry_timeout_s)
