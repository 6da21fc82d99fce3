"""The child's entry point: reads one request, and sends the values that the requested generator yields."""

import importlib
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress

from sim_bridge.carla_client.errors import ClientError
from sim_bridge.carla_client.library import load_carla
from sim_bridge.carla_client.protocol import read_message, write_message


def serve_request(cache_directory: str) -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code prints to standard output.
    # The client caches the server's map files under one of these, by release, and segfaults on import if it is unset.
    os.environ.update(CARLA_CACHE_DIR=cache_directory, HOME=cache_directory)
    load_carla()
    with suppress(BrokenPipeError), ThreadPoolExecutor(1) as sender:
        write_message(pipe, ["ready", None])
        module_name, function_name, arguments = read_message(sys.stdin.buffer)
        function = getattr(importlib.import_module(module_name), function_name)
        pending_write: Future[None] | None = None
        final_message: list[object] = ["end", None]
        try:
            with closing(function(**arguments)) as values:
                # A thread sends each value while the next one is computed.
                for value in values:
                    if pending_write:
                        pending_write.result()
                    pending_write = sender.submit(write_message, pipe, ["value", value])
        except ClientError as error:
            final_message = [type(error).__name__, str(error)]
        if pending_write:
            pending_write.result()
        write_message(pipe, final_message)
    os._exit(0)  # The client's threads can hang or abort a normal interpreter shutdown.
