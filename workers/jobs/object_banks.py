"""Building and caching the object bank of a dataset, or of a style's exemplars.

The cache has one file for each searched image, so an interrupted search resumes, and a subset or an extended dataset
reuses it. One more file for each dataset and class spares later tasks the scan. No file contains pixels.
"""

import hashlib
import pkgutil
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from generator.backends.registry import BACKENDS
from generator.objects.bank import BankEntry, ObjectBank, drop_overlapping_people
from generator.objects.classes import OBJECT_CLASSES, get_class_indices
from generator.style.style import Style
from scenemill.core.schema import StrictModel, compute_digest
from scenemill.datasets import DatasetStatistics, LabelledImages, scan_dataset
from scenemill.runtime.checkpoint_path import CheckpointPath
from scenemill.runtime.outputs import write_atomically
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.runtime.progress import logger, track_progress
from workers.context import JobContext
from workers.jobs.style.exemplar_images import ExemplarImages

if TYPE_CHECKING:
    from generator.objects.extraction import ObjectExtractor

OBJECT_CACHE_DIRECTORY = "objects"
DETECTION_FUNCTION = "generator.objects.detector:detect_objects"
"""It is imported on first use."""
_CACHE_VERSION = 1
"""Must change with the detector, and with any rule or measurement of `generator.objects.extraction`."""
MAX_ENTRIES_PER_CLASS = 200
MAX_CANDIDATES_PER_CLASS = 500


class _SearchResult(StrictModel):
    entries: list[BankEntry]
    candidate_count: int
    """How many candidates the detector examined."""


def load_object_bank(
    context: JobContext,
    images: LabelledImages,
    digest: str,
    class_names: Iterable[str],
    get_statistics: Callable[[], DatasetStatistics],
) -> ObjectBank:
    """`digest` identifies the contents of `images`. `get_statistics` is called only if a class is not cached."""
    entries = []
    for class_name in sorted(class_names):
        path = _get_cache_path(context, digest, class_name)
        result = _read_result(path)
        if not result:
            result = _search_dataset(context, get_statistics(), class_name)
            _write_result(path, result)
        entries += result.entries
    return ObjectBank(entries, images.read_sample, images.labels)


def load_style_bank(context: JobContext, style: Style, class_names: Iterable[str]) -> ObjectBank:
    assert style.exemplars
    images = ExemplarImages(style.exemplars, style.card.labels)
    digest = compute_digest(hashlib.sha256(style.exemplars.files.data).hexdigest(), images.labels)
    return load_object_bank(
        context, images, digest, class_names, cache(lambda: scan_dataset(images, require_labels=False))
    )


def attach_object_bank(context: JobContext, style: Style, backend: str) -> Style:
    """Return `style` with the entries that `backend` pastes."""
    if not BACKENDS[backend].requires_exemplars:
        return style
    return replace(style, bank_entries=load_style_bank(context, style, OBJECT_CLASSES).entries)


def _search_dataset(context: JobContext, statistics: DatasetStatistics, class_name: str) -> _SearchResult:
    from scenemill.training.device import partition_torch_threads

    images = statistics.images
    class_indices = get_class_indices(class_name, images.labels)
    # The order of the content hashes is random, and is the same in every subset.
    order = sorted(range(len(images)), key=statistics.content_hashes.__getitem__)
    indices = [index for index in order if class_indices and statistics.pixels_NC[index, class_indices[0]]]

    @cache
    def get_extractor() -> "ObjectExtractor":
        from generator.objects.extraction import ObjectExtractor

        detect_objects = partial(pkgutil.resolve_name(DETECTION_FUNCTION), device=context.device_config.device)
        return ObjectExtractor(images.labels, detect_objects)

    def search_image(index: int) -> tuple[int, _SearchResult, CheckpointPath | None]:
        """Also return the path at which to store a new result."""
        path = _get_cache_path(context, statistics.content_hashes[index].hex(), images.labels, class_indices)
        if result := _read_result(path):
            return index, result, None
        found_entries, count = get_extractor().extract_objects(*images.read_sample(index), class_indices)
        return index, _SearchResult(entries=found_entries, candidate_count=count), path

    entries: list[BankEntry] = []
    candidate_count = 0
    results = map_with_prefetch(search_image, indices, THREAD_COUNT)
    progress = track_progress(results, f"Finding whole objects: {class_name}", len(indices), transient=True)
    with partition_torch_threads(THREAD_COUNT), closing(results):
        for index, result, new_path in progress:
            if new_path:
                _write_result(new_path, result)
            entries += [
                entry.model_copy(update={"image_index": index})
                for entry in result.entries
                if entry.class_name == class_name
            ]
            candidate_count += result.candidate_count
            if len(entries) >= MAX_ENTRIES_PER_CLASS or candidate_count >= MAX_CANDIDATES_PER_CLASS:
                break
    entries = drop_overlapping_people(entries)
    if candidate_count:
        logger.info(
            "Object bank: %d whole, single of class %s in %d candidates", len(entries), class_name, candidate_count
        )
    return _SearchResult(entries=entries[:MAX_ENTRIES_PER_CLASS], candidate_count=candidate_count)


def _get_cache_path(context: JobContext, *key: object) -> CheckpointPath:
    return (
        context.shared_checkpoint_path
        / OBJECT_CACHE_DIRECTORY
        / f"{compute_digest(_CACHE_VERSION, DETECTION_FUNCTION, *key)}.json"
    )


def _read_result(path: CheckpointPath) -> _SearchResult | None:
    return _SearchResult.from_json(path.path) if path.download_if_exists() else None


def _write_result(path: CheckpointPath, result: _SearchResult) -> None:
    with write_atomically(path.path) as temporary_path:
        temporary_path.write_text(result.model_dump_json(), encoding="utf-8")
    path.upload()
