"""Celery on Redis. A message says only that its queue has tasks, so a lost or duplicated message is harmless."""

import os
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import celery
import kombu.exceptions
import redis

from scenemill.errors import InputError, TransientError
from workers.jobs.tasks import QUEUES
from workers.store.store import Store
from workers.store.tasks import count_claimable_tasks

WAKE_TASK_NAME = "scenemill.wake"
_MIN_NOTIFICATION_INTERVAL_S = 0.1
_MAX_MESSAGES_PER_QUEUE = 64
"""A queue needs at most one message per idle worker, because a notified worker runs until no task is ready."""


class Broker:
    def __init__(self, url: str) -> None:
        if not url.startswith(("redis://", "rediss://")):
            raise InputError("SCENEMILL_BROKER_URL is not a Redis URL; write redis://:PASSWORD@HOST:PORT/0")
        # Celery prefers these variables, which may be another application's, to its explicit configuration.
        for variable in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[variable]
        self.app = celery.Celery("scenemill", broker=url)
        self.app.conf.update(
            # Without this, kombu accepts any certificate. The URL's `ssl_ca_certs` names a private authority.
            broker_use_ssl=url.startswith("rediss://") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
            broker_transport_options={
                "socket_timeout": 5,
                "socket_connect_timeout": 5,
                "global_keyprefix": "scenemill:",
            },
            broker_connection_max_retries=None,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_disable_prefetch=True,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
            worker_proc_alive_timeout=60,
        )
        self._notification_executor = ThreadPoolExecutor(1)
        self._pending_notification = threading.Lock()

    def check_connection(self) -> str:
        """Returns the broker's URL without its password."""
        with self._open_connection() as connection:
            return connection.as_uri()

    def notify_workers(self, store: Store) -> None:
        """Sends messages until every queue has as many as it has ready tasks."""
        ready_counts = {queue: count_claimable_tasks(store, queue, _MAX_MESSAGES_PER_QUEUE) for queue in QUEUES}
        if not any(ready_counts.values()):
            return
        with self._open_connection() as connection:
            for queue, ready_count in ready_counts.items():
                for _ in range(ready_count - connection.default_channel.queue_declare(queue).message_count):
                    self.app.send_task(WAKE_TASK_NAME, queue=queue, connection=connection)

    def notify_workers_async(self, store: Store) -> None:
        """Does not block. If Redis is unavailable, the next `recover_tasks` call sends the messages."""

        def send_notifications() -> None:
            self._pending_notification.release()
            with suppress(TransientError):
                self.notify_workers(store)
            time.sleep(_MIN_NOTIFICATION_INTERVAL_S)

        if self._pending_notification.acquire(blocking=False):
            self._notification_executor.submit(send_notifications)

    @contextmanager
    def _open_connection(self) -> Iterator[kombu.Connection]:
        with self.app.connection_for_write() as connection:
            try:
                yield connection.ensure_connection(max_retries=0)
            except (kombu.exceptions.OperationalError, redis.RedisError, OSError) as error:
                raise TransientError(f"the broker {connection.as_uri()} does not respond ({error})") from None


def create_broker(store: Store) -> Broker | None:
    return Broker(store.settings.broker_url) if store.settings.broker_url else None
