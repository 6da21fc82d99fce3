"""Worker processes. The parent only consumes from the broker: a child forked after torch or Open3D would hang."""

import ctypes
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from celery import signals

from scenemill.errors import InputError, TransientError
from workers.queue.broker import WAKE_TASK_NAME, Broker, create_broker
from workers.queue.recovery import run_recovery_loop
from workers.queue.runner import TaskRunner, service_logger
from workers.store.settings import read_settings
from workers.store.store import Store

_STOP_TIMEOUT_S = 20


def run_worker(queues: Sequence[str], device: str, is_embedded: bool = False) -> None:
    """Runs until SIGTERM or Ctrl-C, which return the current task to the queue."""
    settings = read_settings()
    visible_device = select_gpu(device)
    require_device(device, visible_device)
    stop_flag = multiprocessing.RawValue(ctypes.c_bool, False)

    def request_stop(*_: object, **__: object) -> None:
        stop_flag.value = True

    def stop_when_server_exits() -> None:
        os.read(0, 1)  # Standard input closes however the server exits.
        request_stop()

    @cache
    def get_runner() -> TaskRunner:
        """Called in the process that runs the tasks, because connections must not be inherited through a fork."""
        store = Store(settings)
        broker = create_broker(store)
        threading.Thread(target=run_recovery_loop, args=(store, broker), daemon=True).start()
        return TaskRunner(
            store,
            queues,
            visible_device,
            is_stopping=lambda: stop_flag.value,
            on_change=lambda: broker.notify_workers_async(store) if broker else None,
        )

    if is_embedded or not settings.broker_url:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, request_stop)
        if is_embedded:
            threading.Thread(target=stop_when_server_exits, daemon=True).start()
        get_runner().poll_queues()
        return

    Store(settings).engine.dispose()  # Rejects an invalid setting once, instead of in every child process.
    app = Broker(settings.broker_url).app

    @app.task(name=WAKE_TASK_NAME)
    def handle_notification() -> None:
        try:
            get_runner().drain_queues()
        except (InputError, TransientError) as error:
            service_logger.warning("%s", error)

    signals.worker_shutting_down.connect(request_stop)
    signals.worker_process_init.connect(lambda **_: get_runner(), weak=False)
    app.Worker(
        queues=list(queues),
        pool_cls="prefork",
        concurrency=1,
        loglevel="WARNING",
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        quiet=True,
    ).start()


def select_gpu(device: str) -> str:
    """Hides all other GPUs from this process. Returns the name of `device` among the remaining devices."""
    device = device.lower()
    match = re.fullmatch(r"auto|cpu|mps|cuda(?::(\d{1,2}))?", device)
    if not match:
        raise InputError(f"unknown device {device!r}; use auto, cpu, cuda, cuda:N or mps")
    if match[1] is None:
        return device
    gpu_index = int(match[1])
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu_index)
        return "cuda"
    gpu_ids = [gpu_id for gpu_id in visible_devices.split(",") if gpu_id]
    if gpu_index >= len(gpu_ids):
        raise InputError(f"device {device} is not among CUDA_VISIBLE_DEVICES={visible_devices}; choose one that is")
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu_ids[gpu_index]
    return "cuda"


@contextmanager
def run_embedded_worker(command: list[str]) -> Iterator[None]:
    """Runs a worker for the duration of the block, in a subprocess so that its crash does not stop the server."""
    stop_event = threading.Event()
    process = subprocess.Popen(command, stdin=subprocess.PIPE)

    def supervise_process() -> None:
        nonlocal process
        while not stop_event.wait(1):
            if process.poll() is not None:
                service_logger.warning("The embedded worker exited with status %s; restarting it", process.returncode)
                process = subprocess.Popen(command, stdin=subprocess.PIPE)

    supervisor = threading.Thread(target=supervise_process, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stop_event.set()
        supervisor.join()
        try:
            process.communicate(timeout=_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()


def require_device(device: str, visible_device: str) -> None:
    """Imports torch in a subprocess, so that this process can still fork."""
    if device.lower() in ("auto", "cpu"):
        return
    script = "import sys; from scenemill.training.device import select_device; select_device(sys.argv[1])"
    process = subprocess.run([sys.executable, "-P", "-c", script, visible_device], capture_output=True, check=False)
    if process.returncode:
        raise InputError(f"device {device} is not on this machine; use --device auto")
