"""Drawing the layout of a sample so that it meets the selection's filters. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from generator.layout.model import LayoutModel
from scenemill.config.generation import LayoutKind
from scenemill.core.delivered_counts import DeliveredCounts, ResolvedFilter
from scenemill.core.graph import SceneGraph
from scenemill.core.layout import Layout
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size

if TYPE_CHECKING:
    from generator.layout.inference import LayoutPredictor

MAX_ATTEMPTS = 3
"""How often the consistency filter can have a sample generated."""
_DRAWS_PER_ATTEMPT = 8


class SampledLayout(NamedTuple):
    graph: SceneGraph
    """With masks."""
    layout: Layout
    is_predicted: bool


@dataclass(frozen=True)
class LayoutSampler:
    model: LayoutModel | None
    """If None, every graph must have masks."""
    kind: LayoutKind
    get_class_index: Callable[[str], int]
    filters: list[ResolvedFilter]

    def predict_masks(self, graph: SceneGraph, size: Size, seed: int, index: int, draw_index: int = 0) -> SceneGraph:
        """Return `graph` with masks. Existing masks are retained unless `kind` is `predicted`."""
        if self.kind == "predicted":
            graph = graph.strip_geometry()
        if not self.model or graph.is_laid_out:
            return graph
        return self._predictor.predict_layout(graph, size, make_rng("layout", seed, index, draw_index)).graph

    def sample_layout(self, graph: SceneGraph, size: Size, seed: int, index: int, attempt: int) -> SampledLayout | None:
        """A predicted layout that violates a filter is drawn again, and finally replaced by the graph's own masks.

        Return None if the graph has no masks and every draw violates a filter.
        """
        for draw_index in range(attempt, _DRAWS_PER_ATTEMPT * MAX_ATTEMPTS, MAX_ATTEMPTS):
            predicted_graph = self.predict_masks(graph, size, seed, index, draw_index)
            if predicted_graph is graph:
                return self.use_own_masks(graph, size)
            layout = predicted_graph.to_layout(self.get_class_index).fit_to_size(size)
            if self.passes_filters(predicted_graph, layout):
                return SampledLayout(predicted_graph, layout, True)
        return self.use_own_masks(graph, size) if graph.is_laid_out else None

    def use_own_masks(self, graph: SceneGraph, size: Size) -> SampledLayout:
        return SampledLayout(graph, graph.to_layout(self.get_class_index).fit_to_size(size), False)

    def can_lay_out(self, graph: SceneGraph, index: int, size: Size, seed: int) -> bool:
        """Whether `sample_layout` succeeds for the first attempt at sample `index`."""
        return graph.is_laid_out or self.sample_layout(graph, size, seed, index, 0) is not None

    def passes_filters(self, graph: SceneGraph, layout: Layout) -> bool:
        if not self.filters:
            return True
        return DeliveredCounts(graph, layout.size, self.get_class_index, layout).passes_filters(self.filters)

    @cached_property
    def _predictor(self) -> "LayoutPredictor":
        from generator.layout.inference import LayoutPredictor  # Imports torch.

        assert self.model
        return LayoutPredictor(self.model)
