"""Admission checks that several job kinds share. Each returns the resources that it validated, as `NOUN NAME`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from scenemill.config.recipe import CaptureConfig
from scenemill.config.sampling import SamplingConfig
from scenemill.config.scoring import ScoreConfig
from scenemill.core.label_sets import BUILT_IN_LABEL_SETS
from scenemill.core.labels import LabelSet
from scenemill.errors import InputError
from scenemill.runtime.progress import logger
from workers.registered_sources import find_registered_row, find_source_row, get_dataset_labels
from workers.store.batches import find_batch
from workers.store.collections import find_collection
from workers.store.models import ACTIVE_JOB_STATES, DatasetRow, JobRow, ScheduleRow
from workers.store.store import Store

_OPERATOR_SETTINGS = ("traffic", "traffic_port")
_MAX_ACTIVE_JOBS = 100_000
_IS_LOG_SUPPRESSED = ContextVar("is_log_suppressed", default=False)
logger.addFilter(lambda _record: not _IS_LOG_SUPPRESSED.get())


@contextmanager
def suppress_job_log() -> Iterator[None]:
    """The job's first task repeats the checks of admission, and logs their warnings where the user reads them."""
    token = _IS_LOG_SUPPRESSED.set(True)
    try:
        yield
    finally:
        _IS_LOG_SUPPRESSED.reset(token)


def require_datasets(store: Store, *specs: str | None) -> list[str]:
    rows = (find_registered_row(store, DatasetRow, spec, required=True) for spec in specs if spec)
    return [f"dataset {row.name}" for row in rows if row]


def resolve_dataset_split(store: Store, spec: str, default_split: str) -> tuple[str | None, str]:
    """Returns the registered dataset's name and the split that `spec` means. Raises if it has no such split."""
    row = find_registered_row(store, DatasetRow, spec, required=True)
    assert row
    splits = row.description["splits"]
    split = spec.partition("@")[2] or row.description["split"] or default_split
    # A dataset that was registered in place may have splits that registration did not read.
    if row.description["stored"] and split not in splits:
        raise InputError(
            f"dataset {row.name} has no split {split!r}; use {', '.join(f'{row.name}@{name}' for name in splits)}"
        )
    return row.name, split


def count_images(store: Store, spec: str, default_split: str) -> int | None:
    """Returns None if registration did not read the split."""
    return _get_split_entry(store, spec, default_split, "splits")


def get_sampled_hashes(store: Store, spec: str, default_split: str) -> list[str]:
    """Returns the perceptual hashes that registration took of evenly spaced images, if it took any."""
    return _get_split_entry(store, spec, default_split, "hashes") or []


def _get_split_entry(store: Store, spec: str, default_split: str, key: str) -> Any:
    _, split = resolve_dataset_split(store, spec, default_split)
    row = find_registered_row(store, DatasetRow, spec, required=True)
    assert row
    return row.description.get(key, {}).get(split)


def require_labelled_split(store: Store, spec: str, default_split: str) -> LabelSet:
    resolve_dataset_split(store, spec, default_split)
    return get_dataset_labels(store, spec)


def is_source_file_based(store: Store, config: CaptureConfig) -> bool:
    """Only workers open such a source: its files may be large, or exist only on their machines."""
    row = find_source_row(store, config.source, required=True)
    return bool(row and not row.description.get("url"))


def has_pending_capture(store: Store, collections: list[str]) -> bool:
    """Returns whether a queued or running job may still add graphs to any of `collections`."""
    resources = {f"collection {name}" for name in collections}
    is_capture = JobRow.request["capture"].as_string().is_not(None)
    jobs = store.list_page(JobRow, _MAX_ACTIVE_JOBS, None, JobRow.state.in_(ACTIVE_JOB_STATES), is_capture)
    return any(resources.intersection(job.uses) for job in jobs)


def has_scheduled_capture(store: Store, collections: list[str]) -> bool:
    """Returns whether the runs of a schedule add graphs to any of `collections`."""
    resources = {f"collection {name}" for name in collections}
    schedules = store.list_page(ScheduleRow, _MAX_ACTIVE_JOBS, None)
    return any(row.request["recipe"].get("capture") is not None and resources & set(row.uses) for row in schedules)


def require_labels(store: Store, labels: str | None) -> list[str]:
    """A queued job's label set is built in, or is that of a registered dataset."""
    if not labels or labels.lower() in BUILT_IN_LABEL_SETS:
        return []
    return require_datasets(store, labels)


def require_collections(store: Store, names: list[str], created_count: int = 0) -> list[str]:
    """The job itself may create the first `created_count` collections."""
    for name in names[created_count:]:
        find_collection(store, name)
    return [f"collection {name}" for name in names]


def require_batches(store: Store, batch_ids: list[str]) -> list[str]:
    return [f"batch {find_batch(store, batch_id).digest}" for batch_id in batch_ids]


def require_capture_source(store: Store, config: CaptureConfig) -> list[str]:
    values = dict(config)
    for key in _OPERATOR_SETTINGS:
        if values[key] != CaptureConfig.model_fields[key].default:
            raise InputError(f"capture.{key} opens a port on a worker, so an operator sets it in `simulators add`")
    row = find_source_row(store, config.source, required=True)
    if isinstance(row, DatasetRow):
        require_labelled_split(store, config.source, "train")
    return [f"{row.get_noun()} {row.name}"] if row else []


def require_sampling_target(store: Store, config: SamplingConfig) -> list[str]:
    if not isinstance(config.target, str):
        return []
    require_labelled_split(store, config.target, "train")
    return require_datasets(store, config.target)


def drop_dataset_target(config: SamplingConfig) -> SamplingConfig:
    """A dataset's class fractions require a scan of its files, and do not affect which graphs are eligible."""
    return config.model_copy(update={"target": None}) if isinstance(config.target, str) else config


def require_score_inputs(store: Store, config: ScoreConfig) -> list[str]:
    if config.weights or config.save:
        raise InputError("score: a queued job has no files for `weights` or `save`; use `scenemill score` for those")
    datasets = require_datasets(store, config.val, config.train, config.unlabelled, config.secondary_val)
    return datasets + require_batches(store, config.baseline_batches)
