"""Lazy imports of native libraries: only some sources need them, they load slowly, and some platforms lack them."""

from typing import Any

from scenemill.errors import JobError


def load_open3d() -> Any:
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise JobError(
            f"Open3D cannot be loaded ({error}); on Debian or Ubuntu install libegl1, libgl1 and libusb-1.0-0"
        ) from None
    return open3d
