"""The models, the source and the operations that produce the batch of a recipe."""

from collections.abc import Iterator
from functools import cached_property, partial

from generator.layout.model import LayoutModel
from generator.layout.sampling import LayoutSampler
from generator.options import resolve_generator_options
from generator.style.style import Style
from scenemill.batches.manifest import BatchPlan
from scenemill.batches.samples import Sample
from scenemill.config.recipe import CaptureConfig, Recipe
from scenemill.config.sampling import SamplingConfig
from scenemill.config.staging import add_focus_objects
from scenemill.core.delivered_counts import ResolvedFilter
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.core.size import Size, parse_size
from sim_bridge.source import FrameSource
from workers.context import JobContext
from workers.jobs.batch.generation import generate_samples, plan_batch, store_shard
from workers.jobs.batch.graph_validation import needs_layout_model, validate_graphs
from workers.jobs.capture.frames import open_frame_source
from workers.jobs.capture.style_defaults import apply_style_defaults
from workers.jobs.sample.recounting import LayoutCheck, fit_selection_to_size, get_selection_filters
from workers.jobs.sample.sampler import GraphSampler
from workers.jobs.sample.targets import resolve_focus_classes
from workers.jobs.score.scorer import Scorer
from workers.model_registry import LAYOUT_MODELS, STYLES
from workers.store.collections import find_collection, list_captures
from workers.store.models import CaptureRow, SelectionRow
from workers.store.selections import find_selection, list_selection_captures

_MAX_HELD_OUT_FRAMES = 120
_HELD_OUT_SEED_OFFSET = 1 << 32
"""Exceeds every seed that a recipe can set, so no training graph comes from the held-out towns."""


class BatchPipeline:
    def __init__(self, context: JobContext, recipe: Recipe) -> None:
        self.context = context
        self.recipe = recipe

    @cached_property
    def style(self) -> Style:
        return STYLES.find_model(self.context, self.recipe.generate.style)

    @property
    def labels(self) -> LabelSet:
        return self.style.card.labels

    @cached_property
    def size(self) -> Size:
        recipe = self.recipe
        if recipe.generate.size:
            return recipe.generate.size
        summary = find_selection(self.context.store, recipe.selection).summary if recipe.selection else {}
        return parse_size(summary.get("size") or self.style.card.default_size)

    @cached_property
    def layout_model(self) -> LayoutModel:
        return LAYOUT_MODELS.find_model(self.context, self.recipe.generate.layout_model)

    @cached_property
    def sampler(self) -> GraphSampler:
        return GraphSampler(self.context, self.recipe.sample, self.recipe.focus, self.style.card, self.size)

    @cached_property
    def focus_classes(self) -> set[str]:
        """The names of source classes."""
        return set().union(*resolve_focus_classes(self.context, self.recipe.focus, self.style.card).values())

    @cached_property
    def source(self) -> FrameSource | None:
        config = self.recipe.capture
        if not config:
            return None
        config = config.model_copy(update={"size": config.size or self.size})
        config = apply_style_defaults(self.context, config, self.recipe.seed, self.style.card)
        source = open_frame_source(self.context, config, self.recipe.seed)
        focus_classes = self.focus_classes - source.static_classes
        focus_options = {
            "mix": config.mix.boost_classes(focus_classes),
            "stage": add_focus_objects(config.stage, focus_classes & set(source.class_names), source.stage_surfaces),
        }
        focused_config = config.model_copy(
            update={name: value for name, value in focus_options.items() if name in source.supported_options}
        )
        return source if focused_config == config else open_frame_source(self.context, focused_config, self.recipe.seed)

    @cached_property
    def scorer(self) -> Scorer | None:
        config = self.recipe.score
        return Scorer(self.context, config, [self.labels], self.recipe.seed) if config else None

    @property
    def collections(self) -> list[str]:
        """A capture adds its graphs to the first collection."""
        if self.recipe.collection or not self.source:
            return self.recipe.collections
        # The digest includes the frame count, so that the pool never exceeds what this recipe captures.
        return [f"{self.recipe.name:.80}-{compute_digest(self.source.settings, self.source.frame_count)[:8]}"]

    @property
    def is_self_check(self) -> bool:
        return self.recipe.score is not None and not self.recipe.score.val

    def validate_recipe(self) -> None:
        """Raises every InputError that can be detected before the long stages."""
        store = self.context.store
        recipe = self.recipe
        resolve_generator_options(self.style, recipe.generate, recipe.generate.check)
        self.sampler.warn_merged_focus_classes()
        selection = find_selection(store, recipe.selection) if recipe.selection else None
        training_hashes = validate_graphs(store, recipe, self.source, selection, self.style, self.layout_model)
        if self.scorer:
            self.scorer.validate_inputs(training_hashes)

    def create_selection(self, collections: list[str]) -> SelectionRow:
        store = self.context.store
        if self.recipe.selection:
            selection = find_selection(store, self.recipe.selection)
            filters = get_selection_filters(self.context, selection.summary, self.style.card)
            check_layout = self._create_layout_check(filters, list_selection_captures(store, selection))
            return fit_selection_to_size(self.context, selection, self.size, self.style.card, check_layout)
        captures = [capture for name in collections for capture in list_captures(store, find_collection(store, name))]
        check_layout = self._create_layout_check(self.sampler.filters, captures)
        return self.sampler.select_graphs(collections, self.recipe.seed, check_layout=check_layout)

    def plan_batch(self, selection: SelectionRow) -> BatchPlan:
        return plan_batch(self.context, self.recipe, selection, self.style, self.layout_model, self.size)

    def generate_samples(self, plan: BatchPlan, selection: SelectionRow, indices: range) -> Iterator[Sample]:
        return generate_samples(self.context, plan, selection, indices)

    def generate_shard(self, plan: BatchPlan, selection: SelectionRow, shard_index: int) -> None:
        store_shard(self.context.store, plan, shard_index, partial(self.generate_samples, plan, selection))

    def create_held_out_pipeline(self) -> "BatchPipeline":
        """The pipeline of the validation images of a self-check."""
        capture_config = self.recipe.capture or CaptureConfig()
        count = min(self.recipe.sample.count or capture_config.count or _MAX_HELD_OUT_FRAMES, _MAX_HELD_OUT_FRAMES)
        recipe = Recipe(
            name="self-check",
            capture=CaptureConfig(count=count, camera=capture_config.camera),
            sample=SamplingConfig(strategy="uniform"),
            generate=self.recipe.generate.model_copy(update={"size": self.size}),
        )
        return BatchPipeline(self.context, recipe.model_copy(update={"seed": self.recipe.seed + _HELD_OUT_SEED_OFFSET}))

    def _create_layout_check(self, filters: list[ResolvedFilter], captures: list[CaptureRow]) -> LayoutCheck | None:
        """Only the layout model shows whether a graph without masks meets `filters`."""
        if not (filters and needs_layout_model("exact", [capture.settings for capture in captures])):
            return None
        layouts = LayoutSampler(
            self.layout_model, self.recipe.generate.layout, self.style.card.get_class_index, filters
        )
        return partial(layouts.can_lay_out, size=self.size, seed=self.recipe.seed)
