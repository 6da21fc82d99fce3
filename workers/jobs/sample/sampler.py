"""Sampling graphs from collections into a stored selection.

Shapes: N graphs, C classes of the target, F focus classes.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from generator.style.card import StyleCard
from graphgen import rare, samplers
from scenemill.config.class_mix import ClassMix
from scenemill.config.sampling import SamplingConfig
from scenemill.core.class_counts import GraphMetric, GraphPool, compute_total_variation
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES
from scenemill.errors import InputError
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.jobs.sample.recounting import LayoutCheck, Recounter, drop_failing_layouts
from workers.jobs.sample.summaries import describe_class_fractions
from workers.jobs.sample.targets import OTHER_CLASSES, resolve_filters, resolve_focus_classes, resolve_target
from workers.store.collections import find_collection, list_captures
from workers.store.counts import load_pool
from workers.store.models import SelectionRow
from workers.store.selections import add_selection, load_used_graph_digests

FOCUS_FRACTION = 0.5
_FRACTION_TOLERANCE = 0.02
_MIN_CANDIDATE_COUNT = 2000

type _ClassDraws = list[tuple[list[str], rare.ClassSamplingResult]]
"""The result of each class-driven sampling pass, with the names of its classes."""


class GraphSample(NamedTuple):
    row_ids: list[int]
    """Those after the first `selected_count` are reserves."""
    selected_count: int
    summary: dict[str, Any]


class GraphSampler:
    """Can be constructed before the graphs exist, so that `config` is validated before a long capture."""

    def __init__(
        self, context: JobContext, config: SamplingConfig, focus: list[str], style_card: StyleCard, size: Size
    ) -> None:
        """Filters, focus and class fractions apply to images of `size`."""
        self._store = context.store
        self._config = config
        self._style_card = style_card
        self._size = size
        self.target = self._requested_target = resolve_target(context, config, style_card)
        self.filters = resolve_filters(context, config.require, style_card)
        self._filter_metrics = [resolved.metric for resolved in self.filters]
        self.focus = resolve_focus_classes(context, focus, style_card)

    def warn_merged_focus_classes(self) -> None:
        card = self._style_card
        for raw_name, source_classes in self.focus.items():
            label = card.labels.names[min(map(card.get_class_index, source_classes))]
            if label not in (raw_name.lower(), *source_classes):
                logger.warning("Style %s labels %s as %s", card.name, raw_name, label)

    def validate_pool(self, collections: list[str]) -> None:
        """Raises InputError if too few graphs are eligible. It never counts a large pool again, to be quick."""
        pool, recounter = self._load_pool(collections)
        if recounter and self.filters and len(pool) <= _MIN_CANDIDATE_COUNT:
            recounter.update_pool(pool, np.arange(len(pool)))
            recounter = None
        masks = self._evaluate_filters(pool)
        self._filter_pool(pool, self._drop_reversible_masks(masks) if recounter else masks, collections)

    def select_graphs(
        self, collections: list[str], seed: int, name: str | None = None, check_layout: LayoutCheck | None = None
    ) -> SelectionRow:
        if existing_row := self._store.find_from_previous_attempt(SelectionRow):
            return existing_row
        return add_selection(self._store, name, *self.sample_graphs(collections, seed, check_layout))

    def sample_graphs(self, collections: list[str], seed: int, check_layout: LayoutCheck | None = None) -> GraphSample:
        pool, recounter = self._load_pool(collections)
        if self._config.strategy == "match" and not self._config.target:
            # The default target must not undo what a capture was asked for.
            mixed_classes = self._list_mixed_classes(collections)
            self.target = self._requested_target.keep_pool_fractions(mixed_classes, pool.compute_class_fractions())
        target = self.target
        exact_row_ids = pool.row_ids_N
        if recounter:
            exact_row_ids = pool.row_ids_N[self._recount_candidates(pool, recounter, make_rng("candidates", seed))]
        pool, count, match_counts = self._filter_pool(pool, self._evaluate_filters(pool), collections)
        candidates = np.flatnonzero(np.isin(pool.row_ids_N, exact_row_ids))
        order, class_draws = self._sample_order(pool.select_subset(candidates), count, make_rng("sample", seed))
        order = candidates[order]
        if check_layout:
            other_candidates = make_rng("replacements", seed).permutation(np.setdiff1d(candidates, order))
            all_candidates = np.append(order, other_candidates)
            order = drop_failing_layouts(self._store, pool, all_candidates, count, check_layout)[: len(order)]
            if len(order) < (self._config.count or 1):
                raise InputError(
                    f"{count} graphs were requested, but the predicted layouts of only {len(order)} meet "
                    f"{', '.join(map(repr, self._config.require))}; capture more, lower the count or relax `require`"
                )
            count = min(count, len(order))
        achieved_C = pool.compute_class_fractions(order[:count])
        pool_C = pool.compute_class_fractions()
        pool_fractions = dict(zip(target.class_names, pool_C.tolist(), strict=True))
        is_visible_FN = self._get_focus_coverage(pool).T >= rare.MIN_COVERAGE
        summary: dict[str, Any] = {
            **self._config.model_dump(mode="json"),
            "collections": collections,
            "seed": seed,
            "size": str(self._size),
            "filters": [resolved.model_dump(mode="json") for resolved in self.filters],
            "count": count,
            "reserves": len(order) - count,
            "pool": len(pool),
            "narrowing": match_counts,
            "target": target.title,
            "pool_distance": compute_total_variation(pool_C, target.fractions_C),
            **describe_class_fractions(target.class_names, target.fractions_C, achieved_C, pool_fractions),
            "covers": target.list_source_classes(self._style_card.labels),
            "focus": {
                raw_name: {"chosen": int(is_visible_N[order[:count]].sum()), "pool": int(is_visible_N.sum())}
                for raw_name, is_visible_N in zip(self.focus, is_visible_FN, strict=True)
            },
            "short": [*_describe_graph_shortages(class_draws), *self._describe_pixel_shortages(achieved_C, pool_C)],
        }
        for shortage in summary["short"]:
            logger.warning("%s", shortage)
        return GraphSample(pool.row_ids_N[order].tolist(), count, summary)

    def _list_mixed_classes(self, collections: list[str]) -> set[str]:
        """Returns the classes whose frequency a capture changed with `mix` or `stage`."""
        class_names: set[str] = set()
        for name in collections:
            for capture in list_captures(self._store, find_collection(self._store, name)):
                class_names |= ClassMix(**capture.settings.get("mix", {})).list_changed_classes()
                class_names.update(entry["class"] for entry in capture.settings.get("stage") or ())
        return class_names.intersection(SOURCE_CLASSES)

    def _load_pool(self, collections: list[str]) -> tuple[GraphPool, Recounter | None]:
        """Also returns a recounter if the stored counts do not hold for the delivered images."""
        target = self.target
        metrics = [*self._filter_metrics, *(GraphMetric("cover", classes) for classes in self.focus.values())]
        collection_rows = [find_collection(self._store, collection) for collection in collections]
        pool = load_pool(self._store, collection_rows, target.get_class_index, len(target.class_names), metrics)
        recounter = Recounter(self._store, self._size, self._style_card, target, metrics)
        return pool, recounter if recounter.is_required(collection_rows, bool(self.filters)) else None

    def _drop_reversible_masks(self, masks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Keeps the filters that a graph fails at any size if it fails them by its stored counts."""
        reversible = {resolved.expression for resolved in self.filters if resolved.graph_filter.can_pass_by_cropping}
        return {key: mask_N for key, mask_N in masks.items() if key not in reversible}

    def _recount_candidates(self, pool: GraphPool, recounter: Recounter, rng: np.random.Generator) -> np.ndarray:
        """Replaces stored counts in `pool`, and returns the indices of those graphs.

        In a large pool, the stored counts serve as estimates that choose the candidates.
        """
        count = self._config.count or len(pool)
        candidate_count = max(_MIN_CANDIDATE_COUNT, 2 * count)
        if len(pool) <= candidate_count:
            recounter.update_pool(pool, np.arange(len(pool)))
            return np.arange(len(pool))
        masks = self._evaluate_filters(pool)
        is_likely_N = _combine_masks(masks.values(), len(pool))
        is_possible_N = _combine_masks(self._drop_reversible_masks(masks).values(), len(pool))
        likely = np.flatnonzero(is_likely_N)
        if len(likely) > candidate_count:
            order, _ = self._sample_order(pool.select_subset(likely), candidate_count, rng)
            likely = np.append(likely[order], rng.permutation(np.delete(likely, order)))
        order = np.append(likely, rng.permutation(np.flatnonzero(is_possible_N & ~is_likely_N)))
        stop = match_count = 0
        while stop < len(order) and match_count < (candidate_count if stop < len(likely) else count):
            indices = order[stop : stop + (_MIN_CANDIDATE_COUNT if stop else candidate_count)]
            recounter.update_pool(pool, indices)
            match_count += _combine_masks(
                self._evaluate_filters(pool.select_subset(indices)).values(), len(indices)
            ).sum()
            stop += len(indices)
        return order[:stop]

    def _evaluate_filters(self, pool: GraphPool) -> dict[str, np.ndarray]:
        masks = {
            resolved.expression: resolved.graph_filter.evaluate(values_N)
            for resolved, values_N in zip(self.filters, pool.metrics_NM.T, strict=False)
        }
        if self._config.unused:
            masks["unused"] = ~np.isin(pool.digests_N, load_used_graph_digests(self._store))
        return masks

    def _filter_pool(
        self, pool: GraphPool, masks: dict[str, np.ndarray], collections: list[str]
    ) -> tuple[GraphPool, int, dict[str, int]]:
        """Returns the eligible graphs, the number to sample, and the number that pass each filter separately."""
        match_counts = {expression: int(is_match_N.sum()) for expression, is_match_N in masks.items()}
        eligible = pool.select_subset(np.all(list(masks.values()), axis=0)) if masks else pool
        count = self._config.count or max(1, len(eligible))
        if count > len(eligible):
            details = "".join(
                f", {match_count} are unused" if expression == "unused" else f", {match_count} meet {expression!r}"
                for expression, match_count in match_counts.items()
            )
            if len(masks) > 1:
                details += f", and {len(eligible)} pass every filter"
            raise InputError(
                f"{count} graphs were requested, but there are {len(pool)} distinct graphs in "
                f"{', '.join(map(repr, collections))}{details}; "
                "graphs are never repeated, so capture more or lower the count"
            )
        return eligible, count, match_counts

    def _sample_order(self, pool: GraphPool, count: int, rng: np.random.Generator) -> tuple[np.ndarray, _ClassDraws]:
        """Samples for the focus and rare classes first. The strategy supplies the remainder and the reserves."""
        selected = np.zeros(0, int)
        class_draws: _ClassDraws = []
        if self._config.strategy == "balanced":
            class_names, coverage_NC = self._get_balanced_classes(pool)
            balanced_draw = rare.sample_balanced_classes(coverage_NC, count, rng)
            selected = balanced_draw.graph_indices
            class_draws.append((class_names, balanced_draw))
        elif self.focus:
            focus_count = int(np.ceil(count * FOCUS_FRACTION))
            focus_draw = rare.sample_focus_classes(self._get_focus_coverage(pool), focus_count, rng)
            selected = focus_draw.graph_indices
            class_draws.append((list(self.focus), focus_draw))
        if self._config.strategy == "rare":
            remaining = np.delete(np.arange(len(pool)), selected)
            rare_draw = rare.sample_rare_classes(pool.coverage_NC[remaining], count - len(selected), rng)
            selected = np.append(selected, remaining[rare_draw.graph_indices])
            class_draws.append((self.target.class_names, rare_draw))
        remaining = np.delete(np.arange(len(pool)), selected)
        remaining_pool = pool.select_subset(remaining) if len(selected) else pool
        missing_count = count - len(selected)
        if self._config.strategy == "match" and missing_count:
            order = samplers.sample_matching_target(remaining_pool, missing_count, self.target.fractions_C, rng)
        else:
            order = samplers.sample_uniform(remaining_pool, rng)
        reserve_count = -(-count // 10)
        order = np.append(selected, remaining[order])[: count + reserve_count]
        if len(selected):  # Any prefix of a selection must have the distribution of the whole.
            rng.shuffle(order[:count])
        return order, class_draws

    def _get_balanced_classes(self, pool: GraphPool) -> tuple[list[str], np.ndarray]:
        """Returns the focus classes, or else those that the target asks for, with their (N, C) coverage."""
        if self.focus:
            return list(self.focus), self._get_focus_coverage(pool)
        names = self.target.class_names
        indices = [index for index in np.flatnonzero(self.target.fractions_C) if names[index] != OTHER_CLASSES]
        return [names[index] for index in indices], pool.coverage_NC[:, indices]

    def _get_focus_coverage(self, pool: GraphPool) -> np.ndarray:
        return pool.metrics_NM[:, len(self._filter_metrics) :]

    def _describe_pixel_shortages(self, achieved_C: np.ndarray, pool_C: np.ndarray) -> list[str]:
        # Selecting every graph without naming a target requests no class fractions.
        if self._config.strategy != "match" or self.focus or not (self._config.target or self._config.count):
            return []
        target_C = self.target.fractions_C
        is_below_tolerance_C = target_C - achieved_C > _FRACTION_TOLERANCE
        is_below_half_C = (achieved_C < target_C / 2) & (target_C > _FRACTION_TOLERANCE / 10)
        return [
            f"Short of {self.target.class_names[index]}: {target_C[index]:.1%} of the pixels were asked for and "
            f"{achieved_C[index]:.1%} reached; the pool has {pool_C[index]:.1%}"
            for index in np.flatnonzero(is_below_tolerance_C | is_below_half_C)
        ]


def _combine_masks(masks: Iterable[np.ndarray], graph_count: int) -> np.ndarray:
    return np.all([np.ones(graph_count, bool), *masks], axis=0)


def _describe_graph_shortages(class_draws: _ClassDraws) -> list[str]:
    """The text is stored in selection summaries and returned in results."""
    return [
        f"Short of {name}: {requested} graphs with it were requested and {satisfied} were available"
        for class_names, draw in class_draws
        for name, requested, satisfied in zip(class_names, draw.requested_C, draw.satisfied_C, strict=True)
        if satisfied < requested
    ]
