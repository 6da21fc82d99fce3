"""The stand-in's second port, on which it sends world states and images."""

import socket
import struct
import threading
from collections import defaultdict
from contextlib import suppress

WORLD_STREAM = 1


def start_listener(handle):
    """Serve each connection to a free loopback port in a thread. Returns the port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve_connection(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            handle(connection)

    def accept_connections():
        while True:
            threading.Thread(target=serve_connection, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    return listener.getsockname()[1]


class StreamServer:
    def __init__(self):
        self._subscribers, self._pending_subscribers, self._changed = (
            defaultdict(list),
            defaultdict(int),
            threading.Condition(),
        )
        self._port = start_listener(self._add_subscriber)

    def make_token(self, stream):
        return struct.pack("<IHBB16x", stream, self._port, 1, 0)

    def expect_subscriber(self, stream):
        with self._changed:
            self._pending_subscribers[stream] += 1

    def send_message(self, stream, message_type, frame, pose, body):
        message = struct.pack("<QQd6f", message_type, frame, frame / 10, *pose) + body
        with self._changed:
            # A client asks for a token and connects in the background; a tick must not always win that race.
            self._changed.wait_for(lambda: self._pending_subscribers[stream] <= 0, timeout=1)
            self._pending_subscribers[stream] = 0
            for connection in list(self._subscribers[stream]):
                try:
                    connection.sendall(struct.pack("<I", len(message)) + message)
                except OSError:
                    self._subscribers[stream].remove(connection)

    def _add_subscriber(self, connection):
        if len(header := connection.recv(4, socket.MSG_WAITALL)) == 4:
            with self._changed:
                (stream,) = struct.unpack("<I", header)
                self._subscribers[stream].append(connection)
                self._pending_subscribers[stream] -= 1
                self._changed.notify_all()
