"""The service's long-running commands, and the database upgrade."""

import gc
import logging
import signal
import socket
import sys
import threading
from contextlib import ExitStack
from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.output import print_result
from scenemill.errors import InputError

_CLI_SCRIPT = "import sys; from frontend.cli.app import main; sys.exit(main())"


def run_server(
    host: Annotated[
        str, typer.Option(envvar="SCENEMILL_HOST", help="A non-loopback address requires that a token exists.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="SCENEMILL_PORT", min=1, max=65535)] = 8000,
    embedded: Annotated[
        bool | None,
        typer.Option(help="Run a worker and the scheduler too.", show_default="without SCENEMILL_BROKER_URL"),
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Serve the web pages and the API."""
    import uvicorn

    from frontend.api.app import create_app
    from frontend.api.authentication import is_loopback
    from workers.services import access, processes

    app = create_app()
    store = app.state.store
    broker = app.state.broker
    if not is_loopback(host) and not access.is_token_required(store):
        raise InputError(
            f"--host {host} would allow unauthenticated remote access; run `scenemill tokens create` first"
        )
    is_embedded = broker is None if embedded is None else embedded
    with _open_listener(host, port) as listener, ExitStack() as stack:
        if is_embedded:
            command = [sys.executable, "-P", "-c", _CLI_SCRIPT, "worker", "--embedded", "--device", device]
            stack.enter_context(processes.start_embedded_worker(command, device))
        _configure_service_process()
        embedded_note = ", with a worker and the scheduler" if is_embedded else ""
        processes.service_logger.info("Serving http://%s:%d, and the API under /v1%s", host, port, embedded_note)
        background_loop = processes.run_scheduler if is_embedded else processes.run_lease_sweeper
        threading.Thread(target=background_loop, args=(store, broker), daemon=True).start()
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=5)
        gc.freeze()  # Otherwise a full collection scans all imported objects and stalls the requests in flight.
        uvicorn.Server(config).run([listener])


def run_worker(
    queues: Annotated[list[str] | None, typer.Option(metavar="simulator,gpu,cpu", show_default="all")] = None,
    device: options.Device = "auto",
    is_embedded: Annotated[bool, typer.Option("--embedded", hidden=True)] = False,
) -> None:
    """Execute queued tasks, one at a time. Start one worker per GPU."""
    from workers.services import processes

    queue_names = [name.strip().lower() for value in queues or processes.QUEUES for name in value.split(",")]
    if unknown_names := set(queue_names) - set(processes.QUEUES):
        raise InputError(f"unknown queue {min(unknown_names)!r}; use {', '.join(processes.QUEUES)}")
    _configure_service_process()
    processes.run_worker(queue_names, device, is_embedded)


def run_scheduler() -> None:
    """Start scheduled runs, apply retention, and recover lost tasks. Running several is safe."""
    from workers.services import access, processes

    store = access.open_store()
    _configure_service_process()
    processes.service_logger.info("Scheduler started")
    processes.run_scheduler(store, processes.find_broker(store))


def upgrade_database(as_json: options.Json = False) -> None:
    """Create the tables, or migrate them to the current schema."""
    from workers.services import access

    database_url = access.upgrade_database()
    print_result({"database": database_url}, as_json, [f"{database_url} is up to date."])


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _configure_service_process() -> None:
    """Set up timestamped logging, and a graceful exit on SIGTERM."""
    from workers.services.processes import service_logger

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("scenemill").propagate = False
    service_logger.setLevel(logging.INFO)
