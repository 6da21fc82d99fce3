"""An LRU cache of loaded models. A worker's next task is usually another shard of the same batch."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import cachetools

MODEL_CACHE: cachetools.LRUCache[tuple[Hashable, ...], Any] = cachetools.LRUCache(maxsize=3)
_CACHE_LOCK = threading.Lock()


def get_cached_model[T](key: tuple[Hashable, ...], load: Callable[[], T]) -> T:
    """`key` must contain every value that `load` depends on."""
    with _CACHE_LOCK:
        if key not in MODEL_CACHE:
            MODEL_CACHE[key] = load()
        return MODEL_CACHE[key]
