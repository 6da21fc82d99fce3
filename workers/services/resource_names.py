"""The names that a team's queued jobs can refer to."""

from dataclasses import dataclass

from generator.backends.registry import BACKENDS
from scenemill.core.label_sets import BUILT_IN_LABEL_SETS
from workers.model_registry import LAYOUT_MODELS, STYLES
from workers.services.batches import list_batches
from workers.store.models import CollectionRow, DatasetRow, SelectionRow, SimulatorRow
from workers.store.store import Store

_MAX_NAMES = 200


@dataclass(frozen=True)
class ResourceNames:
    styles: list[str]
    layout_models: list[str]
    backends: list[str]
    label_sets: list[str]
    sources: list[str]
    collections: list[str]
    """Newest first, like the remaining fields."""
    selections: list[str]
    labelled_splits: list[str]
    all_splits: list[str]
    """Both as NAME@SPLIT."""
    batches: dict[str, str]
    """Names by id."""


def list_style_names(store: Store) -> list[str]:
    return list(dict.fromkeys([*store.list_names(STYLES.row_class), *STYLES.bundled_names]))


def list_bundled_model_names(store: Store) -> dict[str, set[str]]:
    """Return, for "styles" and "layout-models", the bundled names that none of the team's own models shadows."""
    return {
        "styles": set(STYLES.bundled_names) - set(store.list_names(STYLES.row_class)),
        "layout-models": set(LAYOUT_MODELS.bundled_names) - set(store.list_names(LAYOUT_MODELS.row_class)),
    }


def list_collection_names(store: Store) -> list[str]:
    rows = store.list_page(CollectionRow, _MAX_NAMES, None, CollectionRow.is_temporary.is_(False))
    return [row.name or "" for row in rows]


def list_resource_names(store: Store) -> ResourceNames:
    datasets = store.list_page(DatasetRow, _MAX_NAMES, None)
    labelled_datasets = [row for row in datasets if row.description["labels"]]
    labelled_names = [row.name or "" for row in labelled_datasets]
    return ResourceNames(
        styles=list_style_names(store),
        layout_models=list(dict.fromkeys([*store.list_names(LAYOUT_MODELS.row_class), *LAYOUT_MODELS.bundled_names])),
        backends=list(BACKENDS),
        label_sets=[*BUILT_IN_LABEL_SETS, *labelled_names],
        sources=["streets", *store.list_names(SimulatorRow), *labelled_names],
        collections=list_collection_names(store),
        selections=store.list_names(SelectionRow),
        labelled_splits=_list_splits(labelled_datasets),
        all_splits=_list_splits(datasets),
        batches={batch.id: batch.name for batch in list_batches(store, _MAX_NAMES, None, None, None).items},
    )


def _list_splits(datasets: list[DatasetRow]) -> list[str]:
    return [f"{row.name}@{split}" for row in datasets for split in row.description["splits"]]
