"""Real server processes for tests and benchmarks, listening on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
SCENEMILL_COMMAND = sys.executable, "-c", "import sys; from frontend.cli import main; sys.exit(main())"


def find_program(name, *directories):
    path = shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return Path(path).absolute()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=180):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_s} s"
        time.sleep(0.03)
    return value


class Process:
    """A process group that is killed at the end of a `with` block."""

    def __init__(self, *command, port=None, **environment):
        self._command, self._port, self._environment = list(map(str, command)), port, os.environ | environment

    def __enter__(self):
        self.popen = subprocess.Popen(
            self._command, env=self._environment, start_new_session=True, stdout=sys.__stderr__
        )
        if self._port:
            wait_until(self._is_listening)
        return self

    def __exit__(self, *_):
        self.send_signal(signal.SIGKILL)
        self.popen.wait()

    def send_signal(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal_number)

    def list_children(self):
        paths = Path(f"/proc/{self.popen.pid}/task").glob("*/children")
        return [int(pid) for path in paths for pid in path.read_text().split()]

    def _is_listening(self):
        assert self.popen.poll() is None, f"{self._command} exited before it listened on port {self._port}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


def start_redis(port, *options):
    loopback_options = "--bind", "127.0.0.1", "--port", port, "--save", "", "--loglevel", "warning"
    return Process(find_program("redis-server"), *options, *loopback_options, port=port)


@dataclass
class PostgresServer:
    port: int
    run_pg_ctl: object

    @property
    def url(self):
        return f"postgresql://test@127.0.0.1:{self.port}"

    def execute(self, statement):
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def start_postgres():
    bin_directory = find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin")).resolve().parent
    user, port = "postgres" if IS_ROOT else None, find_free_port()
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [bin_directory / name, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        def run_pg_ctl(action):
            run_program(
                "pg_ctl",
                action,
                "-m",
                "immediate",
                "-l",
                f"{directory}/log",
                "-o",
                f"-h 127.0.0.1 -p {port} -k {directory}",
            )

        if user:
            shutil.chown(directory, user)
        run_program("initdb", "--auth=trust", "--username=test", "--encoding=UTF8", "--no-sync")
        run_pg_ctl("start")
        try:
            yield PostgresServer(port, run_pg_ctl)
        finally:
            run_pg_ctl("stop")
