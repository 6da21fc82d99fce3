"""Registration of datasets and simulators by an operator, so that queued jobs can refer to them by name."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic

from scenemill.config.recipe import CaptureConfig
from scenemill.core.label_sets import load_label_set
from scenemill.core.perceptual_hash import compute_perceptual_hash
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.datasets import Dataset, open_dataset, open_images
from scenemill.datasets.files import IMAGE_EXTENSIONS, list_files
from scenemill.datasets.formats import locate_dataset
from scenemill.datasets.image_conditions import find_condition_files
from scenemill.datasets.layouts import SPLITS, MissingSplitError
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import track_progress
from sim_bridge.carla_client.health_check import describe_client
from sim_bridge.carla_process import iter_in_carla_client
from sim_bridge.recordings.recording import RecordingSource
from sim_bridge.registry import get_path_source_kinds, open_source
from sim_bridge.source import SourceConfig
from workers.registered_names import validate_new_name
from workers.services.views import ServiceResult
from workers.store.jobs import require_no_dependents
from workers.store.models import DatasetRow, RegistrationRow, SimulatorRow
from workers.store.store import Store

_ROW_CLASSES: dict[str, type[RegistrationRow]] = {"datasets": DatasetRow, "simulators": SimulatorRow}
_SIMULATOR_SETTING_KEYS = ("carla_version", "traffic", "traffic_port")
_RECORDING_EXTENSIONS = (*IMAGE_EXTENSIONS, ".csv", ".exr", ".json", ".txt", ".zip")
_MAX_LISTED_REGISTRATIONS = 10_000
_HASH_SAMPLE_COUNT = 64


class Registration(ServiceResult):
    name: str
    format: str
    location: str = pydantic.Field(alias="from")
    """The URL or path that the operator registered."""
    copied: bool
    """Whether the files were copied into storage."""
    splits: dict[str, int] | None
    """The number of images in each split of a dataset."""


def add_dataset(
    store: Store,
    name: str,
    spec: str,
    labels_name: str | None,
    in_place: bool,
    unlabelled: bool = False,
    inspect_splits: Callable[[dict[str, Dataset]], dict[str, Any]] = lambda _datasets: {},
) -> Registration:
    """`inspect_splits` runs before anything is stored. It may raise, and returns further keys of the description."""
    validate_new_name(store, name)
    dataset_format, root, requested_split = locate_dataset(spec)
    root = root.absolute()
    spec = f"{dataset_format}:{root}" + (f"@{requested_split}" if requested_split else "")
    datasets: dict[str, Dataset] = {}
    errors: list[InputError] = []
    labels = load_label_set(labels_name) if labels_name else None
    for split in [requested_split] if requested_split else SPLITS:
        try:
            datasets[split] = (
                open_images(spec, split) if unlabelled else open_dataset(spec, split, labels, prefer_labels=True)
            )
        except InputError as error:
            # The masks of a `test` split are often unpublished.
            if split != "test" and not isinstance(error, MissingSplitError):
                raise
            errors.append(error)
    if not datasets:
        raise errors[0]
    files: set[Path] = set()
    for dataset in datasets.values():
        files.update(file for pair in dataset.pairs for file in (pair.image, pair.mask) if file)
        # Skipped files are copied so that every job's result counts them. A split list may name any path as one.
        files.update(
            path for path in dataset.skipped if path.is_file() and path.resolve().is_relative_to(root.resolve())
        )
        files.update(dataset.metadata_files, find_condition_files(dataset))
    description = {
        "format": next(iter(datasets.values())).format_name,
        "split": requested_split,
        "splits": {split: len(dataset) for split, dataset in datasets.items()},
        "labels": None if unlabelled else next(iter(datasets.values())).labels.model_dump(mode="json"),
        **inspect_splits(datasets),
        "hashes": {split: _sample_image_hashes(dataset) for split, dataset in datasets.items()},
    }
    return _add_registration(store, DatasetRow, name, description, root, [] if in_place else sorted(files))


def add_simulator(
    store: Store, name: str, source: str, settings: dict[str, Any], in_place: bool, carla_python: str | None = None
) -> Registration:
    validate_new_name(store, name)
    kind, _, location = source.partition(":")
    kind = kind.lower()
    path_kinds = get_path_source_kinds()
    if kind not in ("carla", *path_kinds):
        raise InputError(
            f"{source!r} cannot be registered; use carla://HOST:PORT, or one of {', '.join(path_kinds)} and a path"
        )
    if unknown_keys := settings.keys() - set(_SIMULATOR_SETTING_KEYS):
        raise InputError(
            f"{min(unknown_keys)!r} is for recipes to set; a simulator accepts {', '.join(_SIMULATOR_SETTING_KEYS)}"
        )
    config = CaptureConfig.parse(settings | {"source": source}, "the command")
    if carla_python is not None:
        carla_python = _locate_carla_python(carla_python, kind)
    frame_source = open_source(SourceConfig(config, 0, None, store.work_directory, carla_python))
    description = {
        "format": kind,
        "settings": config.model_dump(include=set(settings)),
        "python": carla_python,
        "options": list(frame_source.supported_options),
        "frames": frame_source.frame_count if isinstance(frame_source, RecordingSource) else None,
    }
    if kind == "carla":
        return _add_registration(store, SimulatorRow, name, description | {"url": source}, None, [])
    root = Path(location.strip()).expanduser().absolute()
    files = list_files(root, _RECORDING_EXTENSIONS) if root.is_dir() else [root]
    return _add_registration(store, SimulatorRow, name, description, root, [] if in_place else files)


def list_registrations(store: Store, kind: str) -> list[Registration]:
    """`kind` is "datasets" or "simulators". Oldest first."""
    rows = store.list_page(_ROW_CLASSES[kind], _MAX_LISTED_REGISTRATIONS, None)
    return [_describe_registration(row) for row in reversed(rows)]


def remove_registration(store: Store, kind: str, name: str) -> None:
    """Only the copy in storage is deleted, never the operator's original files."""
    row = store.get_by_name(_ROW_CLASSES[kind], name, f"scenemill {kind} add")
    require_no_dependents(store, f"{row.get_noun()} {name}")
    with store.begin_write() as session:
        session.delete(row)
    if storage_directory := row.description["stored"]:
        store.files.remove(storage_directory)


def _sample_image_hashes(dataset: Dataset) -> list[str]:
    """With these, a submission that validates on training images is refused without reading any file."""
    indices = get_evenly_spaced_indices(len(dataset), _HASH_SAMPLE_COUNT)
    return list(map_with_prefetch(lambda index: compute_perceptual_hash(dataset.read_image(index)), indices, 4))


def _locate_carla_python(path: str, kind: str) -> str:
    """Symbolic links are not resolved, because a virtual environment's interpreter is one."""
    if kind not in ("carla", "opendrive"):
        raise InputError(f"a {kind} source does not use CARLA's client; remove --python")
    expanded_path = Path(path).expanduser()
    absolute_path = str(Path(shutil.which(expanded_path) or expanded_path).absolute())
    list(iter_in_carla_client(describe_client, absolute_path))  # Raises if the client does not load.
    return absolute_path


def _add_registration(
    store: Store,
    row_class: type[RegistrationRow],
    name: str,
    description: dict[str, Any],
    root: Path | None,
    files: list[Path],
) -> Registration:
    """`files`, which are under `root`, are copied into storage, so that every worker can read them."""
    storage_directory = f"registered/{uuid.uuid4().hex}" if files else None
    description = description | {"path": str(root) if root else None, "stored": storage_directory}
    row = row_class(team_id=store.team_id, name=name, origin=store.origin, description=description)
    try:
        if root and storage_directory:
            _upload_tree(store, root, files, storage_directory)
        with store.begin_write() as session:
            session.add(row)
    except BaseException:
        if storage_directory:
            store.files.remove(storage_directory)
        raise
    return _describe_registration(row)


def _upload_tree(store: Store, root: Path, files: list[Path], storage_directory: str) -> None:
    def upload_file(file: Path) -> None:
        destination = Path(storage_directory, Path(os.path.normpath(file)).relative_to(os.path.normpath(root.parent)))
        store.files.upload(destination.parent.as_posix(), [file])

    uploads = map_with_prefetch(upload_file, files, prefetch_count=16)
    list(track_progress(uploads, "Copying into storage", len(files), transient=True))


def _describe_registration(row: RegistrationRow) -> Registration:
    description = row.description
    return Registration(
        name=row.name or "",
        format=description["format"],
        location=description.get("url") or description["path"],
        copied=bool(description["stored"]),
        splits=description.get("splits"),
    )
