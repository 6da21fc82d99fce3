"""Resolving the names that operators registered to datasets and frame sources."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from scenemill.config.recipe import CaptureConfig
from scenemill.core.labels import LabelSet
from scenemill.core.schema import suggest_choice
from scenemill.errors import InputError, NotFound
from sim_bridge.source import SourceConfig
from workers.store.models import DatasetRow, RegistrationRow, SimulatorRow
from workers.store.store import Store

NAME_PATTERN = r"\w[\w.-]{0,63}"
_MAX_REGISTRATIONS = 1_000_000


def find_registered_row[RowT: RegistrationRow](
    store: Store, row_class: type[RowT], spec: str, required: bool
) -> RowT | None:
    """`spec` is a name; a dataset's may end in @SPLIT."""
    pattern = rf"({NAME_PATTERN})(@[\w-]+)?" if row_class is DatasetRow else f"({NAME_PATTERN})"
    match = re.fullmatch(pattern, spec)
    if match and (row := store.find(row_class, name=match[1])):
        return row
    if not required:
        return None
    registered_names = store.list_names(row_class)
    suggestion = f"{suggest_choice(spec, registered_names)} or " if registered_names else ""
    raise NotFound(
        f"{spec!r:.200} is not a registered {row_class.get_noun()}, which a queued job requires; "
        f"{suggestion}have an operator run `scenemill {row_class.__tablename__} add`"
    )


def resolve_dataset(store: Store, spec: str, required: bool) -> tuple[str, LabelSet | None] | None:
    """Returns the spec and the label set that `open_dataset` needs for a registered name."""
    if _is_local_path(spec, required):
        return None
    row = find_registered_row(store, DatasetRow, spec, required)
    if not row:
        return None
    description = row.description
    split = spec.partition("@")[2] or description["split"]
    labels = LabelSet(**description["labels"]) if description["labels"] else None
    split_suffix = f"@{split}" if split else ""
    return f"{description['format']}:{_get_local_path(store, description)}{split_suffix}", labels


def get_dataset_labels(store: Store, name: str) -> LabelSet:
    row = find_registered_row(store, DatasetRow, name, required=True)
    assert row
    if not row.description["labels"]:
        raise InputError(f"dataset {row.name} is registered without labels; name a labelled dataset")
    return LabelSet(**row.description["labels"])


def find_source_row(store: Store, source: str, required: bool) -> RegistrationRow | None:
    if source.lower() == "streets":
        return None
    dataset_row = find_registered_row(store, DatasetRow, source, required=False)
    return dataset_row or find_registered_row(store, SimulatorRow, source, required)


def resolve_source_config(
    store: Store, capture: CaptureConfig, seed: int, labels: LabelSet | None, required: bool
) -> SourceConfig:
    """Replaces the name of a registered source by its location, settings, labels and interpreter."""
    row = None if _is_local_path(capture.source, required) else find_source_row(store, capture.source, required)
    carla_python = None
    if isinstance(row, DatasetRow) and (resolved := resolve_dataset(store, capture.source, required)):
        capture, labels = capture.model_copy(update={"source": resolved[0]}), resolved[1] or labels
    elif row:
        description = row.description
        source = description.get("url") or f"{description['format']}:{_get_local_path(store, description)}"
        capture = capture.model_copy(update=description["settings"] | {"source": source})
        carla_python = description.get("python")
    return SourceConfig(capture, seed, labels, store.work_directory, carla_python)


def reclaim_cached_sources(store: Store) -> None:
    """Delete this machine's copies of the datasets and simulators that are no longer registered."""
    # Listed before the rows are read: a copy is made only after its row exists.
    cache_root = store.work_directory / "cache"
    stale_directories = {path.relative_to(cache_root).as_posix() for path in cache_root.glob("registered/*/")}
    for team_store in store.list_team_stores():
        for row_class in (DatasetRow, SimulatorRow):
            rows = team_store.list_page(row_class, _MAX_REGISTRATIONS, None)
            stale_directories -= {row.description["stored"] for row in rows}
    for directory in stale_directories:
        shutil.rmtree(cache_root / directory, ignore_errors=True)


def _is_local_path(spec: str, requires_registration: bool) -> bool:
    """Outside the queue, an existing path takes precedence over a registered name."""
    # Path.exists raises on names that are too long.
    return not requires_registration and os.path.exists(spec.partition("@")[0])  # noqa: PTH110


def _get_local_path(store: Store, description: dict[str, Any]) -> Path:
    path = Path(description["path"])
    return store.files.get_cached_directory(description["stored"]) / path.name if description["stored"] else path
