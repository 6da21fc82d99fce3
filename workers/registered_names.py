"""The names under which datasets and simulators are registered."""

import re

from scenemill.errors import InputError
from workers.registered_sources import NAME_PATTERN
from workers.store.models import DatasetRow, SimulatorRow
from workers.store.store import Store


def validate_new_name(store: Store, name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name) or name.lower() == "streets":
        raise InputError(
            f"{name!r} cannot be a name here; use up to 64 letters, digits, dots and hyphens, and not 'streets'"
        )
    for row_class in (DatasetRow, SimulatorRow):
        store.require_unused_name(row_class, name)
