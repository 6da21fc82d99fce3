"""Rendering one graph in memory, and recording how the image deviates from the graph."""

from dataclasses import dataclass

import numpy as np

from generator.options import resolve_generator_options
from generator.style.style import Style
from scenemill.batches.manifest import GeneratorOptions
from scenemill.config.generation import RenderConfig
from scenemill.core.graph import SceneGraph
from scenemill.core.images import decode_image
from scenemill.core.labels import IGNORE
from scenemill.core.schema import make_optional_field
from workers.context import JobContext
from workers.jobs.object_banks import attach_object_bank
from workers.model_cache import get_cached_model
from workers.model_registry import LAYOUT_MODELS
from workers.services.views import ServiceResult


class RenderNotes(ServiceResult):
    """A field that does not apply to this kind of render is None, and is omitted from JSON."""

    filled: list[str] | None = make_optional_field()
    """Nodes that the layout model added."""
    hidden: list[str] | None = make_optional_field()
    """Nodes that are fully occluded."""
    added: list[str] | None = make_optional_field()
    """Nodes that were inserted into the start image."""
    existing: list[str] | None = make_optional_field(alias="already")
    """Nodes that the start image already shows."""
    absent: list[str] | None = make_optional_field()
    """Nodes that the start image lacks and whose class cannot be inserted."""
    unmet: list[str] | None = make_optional_field()
    """Constraints of the graph that the image does not satisfy."""
    unsupported_classes: list[str] | None = make_optional_field(alias="unpainted")
    """Classes that the style lacks. Their pixels are unlabelled."""


@dataclass(frozen=True)
class RenderStep:
    image_HW3: np.ndarray
    mask_HW: np.ndarray


@dataclass(frozen=True)
class Rendering:
    steps: list[RenderStep]
    """One step for a plain render. For a completion: the start image, then one step per inserted object."""
    instance_mask_HW: np.ndarray
    """uint16, for the last step; 0 where there is no person or vehicle."""
    graph: SceneGraph
    """The graph of the last step, with its masks."""
    notes: RenderNotes


def render_graph(
    context: JobContext,
    graph: SceneGraph,
    style: Style,
    config: RenderConfig,
    options: GeneratorOptions | None = None,
    sample_index: int = 0,
) -> Rendering:
    """With a batch's `options` and seed, the image is that batch's sample at `sample_index` for this graph."""
    if not options:
        options = resolve_generator_options(style, config.model_copy(update={"backend": config.backend or "neural"}))
    layout_model = LAYOUT_MODELS.find_model(context, config.layout_model)
    device_config = context.device_config
    size = config.size or graph.size or style.card.default_size

    from generator.samples import SampleGenerator  # Imports torch.

    cache_key = ("render", style.digest, layout_model.digest, config.layout, options.model_dump_json(), device_config)
    sample_generator = get_cached_model(
        cache_key,
        lambda: SampleGenerator(
            attach_object_bank(context, style, options.backend), options, device_config, layout_model, config.layout
        ),
    )
    laid_out_graph = sample_generator.predict_layout(graph, size, config.seed, sample_index)
    inputs = [(sample_index, graph.pack().id, laid_out_graph)]
    (sample,) = sample_generator.generate_from_graphs("render", inputs, size, config.seed)
    return Rendering(
        steps=[RenderStep(decode_image(sample.image), decode_image(sample.labels))],
        instance_mask_HW=decode_image(sample.instances),
        graph=laid_out_graph,
        notes=_compare_graphs(graph, laid_out_graph, style),
    )


def _compare_graphs(requested_graph: SceneGraph, laid_out_graph: SceneGraph, style: Style) -> RenderNotes:
    requested_ids = {node.id for node in requested_graph.nodes}
    visible_ids = {node.id for node in laid_out_graph.nodes}
    unmet_edges = sorted(set(requested_graph.edges) - set(laid_out_graph.edges))
    class_names = {node.class_name for node in requested_graph.nodes}
    return RenderNotes(
        filled=sorted(visible_ids - requested_ids),
        hidden=sorted(requested_ids - visible_ids),
        unmet=[" ".join(edge) for edge in unmet_edges if {edge[0], edge[2]} <= visible_ids],
        unsupported_classes=sorted(name for name in class_names if style.card.get_class_index(name) == IGNORE),
    )
