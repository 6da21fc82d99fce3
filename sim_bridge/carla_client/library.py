"""The lazy import of `carla`, so that the parent process can import this package without it."""

from typing import Any


def load_carla() -> Any:
    """Call this only in the child process: the client can abort the interpreter."""
    import carla

    return carla
