"""Resolving a sampling config to target class fractions, and class names to source classes."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from generator.style.card import StyleCard
from scenemill.config.sampling import SamplingConfig
from scenemill.core.delivered_counts import ResolvedFilter
from scenemill.core.graph_filters import GraphFilter
from scenemill.core.label_sets import BUILT_IN_LABEL_SETS, resolve_source_class
from scenemill.core.labels import IGNORE, LabelSet, normalize_class_name
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.datasets import scan_dataset
from scenemill.errors import InputError
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.jobs.sample.summaries import get_fractions

OTHER_CLASSES = "(others)"


@dataclass(frozen=True)
class SamplingTarget:
    title: str
    class_names: list[str]
    fractions_C: np.ndarray
    get_class_index: Callable[[str], int]

    def list_source_classes(self, labels: LabelSet) -> dict[str, list[str]]:
        """Return, for each of the target's classes, those of the sources and of `labels` that it covers."""
        names = sorted(set(SOURCE_CLASSES).union(*(label_class.source_classes for label_class in labels.classes)))
        return {
            class_name: [name for name in names if self.get_class_index(name) == index]
            for index, class_name in enumerate(self.class_names)
        }

    def keep_pool_fractions(self, source_classes: Collection[str], pool_C: np.ndarray) -> "SamplingTarget":
        """Return a target in which `source_classes` have their fractions of `pool_C`, and the others share the rest."""
        is_kept_C = np.isin(np.arange(len(pool_C)), list(map(self.get_class_index, source_classes)))
        if not is_kept_C.any():
            return self
        scale = (1 - pool_C[is_kept_C].sum()) / (self.fractions_C[~is_kept_C].sum() or 1)
        kept_names = ", ".join(np.array(self.class_names)[is_kept_C])
        return replace(
            self,
            title=f"{self.title}, with the captured fractions of {kept_names}",
            fractions_C=np.where(is_kept_C, pool_C, scale * self.fractions_C),
        )

    def warn_missing_classes(self, available_classes: Iterable[str]) -> None:
        available_indices = set(map(self.get_class_index, available_classes))
        missing_names = [
            name
            for index, name in enumerate(self.class_names)
            if self.fractions_C[index] and index not in available_indices
        ]
        if missing_names:
            logger.warning("No graph supplies %s, so no sample will show that", ", ".join(missing_names))


def get_style_target(style_card: StyleCard) -> SamplingTarget:
    class_names = style_card.labels.names
    fractions_C = np.array([style_card.class_frequencies[name] for name in class_names])
    return SamplingTarget(f"style {style_card.name}", class_names, fractions_C, style_card.get_class_index)


def resolve_target(context: JobContext, config: SamplingConfig, style_card: StyleCard) -> SamplingTarget:
    if not config.target:
        return get_style_target(style_card)
    if isinstance(config.target, dict):
        return _build_explicit_target(context, config.target, style_card)
    dataset = context.open_dataset(config.target, "train")
    labels = dataset.labels
    if context.labels and not dataset.labels.find_split_classes(context.labels):
        labels = context.labels
    fractions_C = scan_dataset(dataset).compute_class_frequencies(labels)
    return SamplingTarget(dataset.title, labels.names, fractions_C, labels.get_class_index)


def restore_target(context: JobContext, summary: dict[str, Any], style_card: StyleCard) -> SamplingTarget:
    """Return the target of a stored selection's `summary`, or the style's if release 0.4.0 lost its label set."""
    fractions = get_fractions(summary, "asked")
    if covers := summary.get("covers"):
        indices = {source: index for index, name in enumerate(fractions) for source in covers[name]}
        fractions_C = np.array(list(fractions.values()))
        return SamplingTarget(summary["target"], list(fractions), fractions_C, lambda name: indices.get(name, IGNORE))
    if fractions.pop(OTHER_CLASSES, None) is not None:
        return _build_explicit_target(context, fractions, style_card)
    for labels in (style_card.labels, context.labels, *BUILT_IN_LABEL_SETS.values()):
        if labels and set(labels.names) == fractions.keys():
            get_class_index = style_card.get_class_index if labels is style_card.labels else labels.get_class_index
            fractions_C = np.array([fractions[name] for name in labels.names])
            return SamplingTarget(summary["target"], labels.names, fractions_C, get_class_index)
    return get_style_target(style_card)


def resolve_filters(context: JobContext, expressions: list[str], style_card: StyleCard) -> list[ResolvedFilter]:
    filters = []
    for expression in dict.fromkeys(expressions):
        class_name = GraphFilter.parse(expression).class_name
        classes = resolve_source_classes(context, class_name, style_card.labels, f"condition {expression!r}")
        filters.append(ResolvedFilter(expression=expression, classes=sorted(classes)))
    return filters


def resolve_source_classes(context: JobContext, raw_name: str, default_labels: LabelSet, origin: str) -> frozenset[str]:
    """Looks `raw_name` up in --labels, the source classes, then `default_labels`, so `bus` never means any car."""
    name = normalize_class_name(raw_name)
    label_sets: list[LabelSet | None] = [context.labels, None if name in SOURCE_CLASSES else default_labels]
    for labels in label_sets:
        if labels and name in labels.names:
            return labels.classes[labels.names.index(name)].source_classes
    name = resolve_source_class(raw_name, context.labels or default_labels, origin)
    return frozenset({name, "road line"} if name == "road" else {name})


def resolve_focus_classes(context: JobContext, focus: list[str], style_card: StyleCard) -> dict[str, frozenset[str]]:
    classes_by_name = {
        raw_name: resolve_source_classes(context, raw_name, style_card.labels, "focus") for raw_name in focus
    }
    for raw_name, source_classes in classes_by_name.items():
        if min(map(style_card.get_class_index, source_classes)) == IGNORE:
            raise InputError(
                f"focus: style {style_card.name} cannot generate {raw_name}; remove it or use another style"
            )
    return classes_by_name


def resolve_scored_classes(context: JobContext, labels: LabelSet, focus: list[str]) -> list[str]:
    """Returns the source classes of `focus`, each of which must have a class in `labels`."""
    source_classes: set[str] = set()
    for raw_name in focus:
        names = resolve_source_classes(context, raw_name, labels, "focus")
        if min(map(labels.get_class_index, names)) == IGNORE:
            raise InputError(f"focus: the label set {labels.name} has no class for {raw_name}; remove it")
        source_classes |= names
    return sorted(source_classes)


def _build_explicit_target(context: JobContext, fractions: dict[str, float], style_card: StyleCard) -> SamplingTarget:
    """The fraction that the named classes leave may be filled by any other classes."""
    raw_names = list(fractions)
    class_indices: dict[str, int] = {}
    for index, raw_name in enumerate(raw_names):
        for name in resolve_source_classes(context, raw_name, style_card.labels, "target"):
            if class_indices.setdefault(name, index) != index:
                other_name = raw_names[class_indices[name]]
                raise InputError(f"target: {other_name!r} and {raw_name!r} both include {name}; keep one")
    fractions_C = np.array([*fractions.values(), max(0, 1 - sum(fractions.values()))])

    def get_class_index(name: str) -> int:
        return class_indices.get(name, IGNORE if style_card.get_class_index(name) == IGNORE else len(raw_names))

    class_names = [*raw_names, OTHER_CLASSES]
    return SamplingTarget("the typed target", class_names, fractions_C / fractions_C.sum(), get_class_index)
