"""CARLA's version numbers."""

import re

Version = tuple[int, ...]


def parse_version(text: str) -> Version | None:
    """Returns (0, 9, 15) for "0.9.15-dirty", and None for a commit hash."""
    match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", text.strip(), re.IGNORECASE)
    return tuple(map(int, match.groups())) if match else None
