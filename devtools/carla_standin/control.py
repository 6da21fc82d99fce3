"""Starts a stand-in server and reads its state."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgpack


@dataclass
class StandIn:
    port: int

    @property
    def url(self):
        return f"carla://127.0.0.1:{self.port}"

    def get_state(self):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(msgpack.packb([0, 0, "get_state", [[False]]]))
            return next(msgpack.Unpacker(connection.makefile("rb", 0), strict_map_key=False))[3][0][1]


@contextmanager
def start_stand_in(**config):
    """Runs in a subprocess, because the client holds the GIL while it waits."""
    command = [sys.executable, "-m", "devtools.carla_standin.server", json.dumps(config)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
        try:
            yield StandIn(int(process.stdout.readline()))
        finally:
            process.kill()
