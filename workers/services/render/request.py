"""Validating and executing a render request, independently of where its result goes."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from generator.backends.registry import validate_insertion_backend
from generator.options import resolve_generator_options
from generator.style.style import Style
from scenemill.config.generation import RenderConfig
from scenemill.core.graph import SceneGraph
from scenemill.core.labels import LabelSet
from scenemill.graph_files import parse_graph
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.model_registry import STYLES
from workers.services.graph_files import resolve_graph
from workers.services.render.in_memory import Rendering, RenderNotes, render_graph

GraphInput = SceneGraph | Mapping[str, Any] | str | PathLike[str]
"""A graph, its values, the path of its file, or a stored graph's id."""


@dataclass(frozen=True)
class RenderRequest:
    context: JobContext
    config: RenderConfig
    style: Style
    labels: LabelSet
    graph: SceneGraph


def parse_render_request(graph: GraphInput, device: str, settings: dict[str, Any]) -> RenderRequest:
    config = RenderConfig.parse(settings, "render")
    context = JobContext(device, config.labels)
    style = STYLES.find_model(context, config.style)
    labels = context.labels or style.card.labels
    if isinstance(graph, SceneGraph):
        scene_graph = parse_graph(graph, labels)
    elif isinstance(graph, Mapping):
        scene_graph = parse_graph(dict(graph), labels)
    else:
        scene_graph = resolve_graph(context, Path(graph), labels)
    return RenderRequest(context, config, style, labels, scene_graph)


def execute_render_request(request: RenderRequest) -> Rendering:
    if request.config.start:
        from workers.services.render.completion import complete_image  # Imports torch.

        options = resolve_generator_options(request.style, request.config)
        validate_insertion_backend(options.backend)
        rendering = complete_image(request.context, request.graph, request.style, request.config)
    else:
        rendering = render_graph(request.context, request.graph, request.style, request.config)
    _log_warnings(rendering.notes, request.style)
    return rendering


def _log_warnings(notes: RenderNotes, style: Style) -> None:
    for title, entries in (
        ("Fully occluded by nearer nodes", notes.hidden),
        ("Not satisfied by the image", notes.unmet),
        (f"Unlabelled, because style {style.card.name} lacks", notes.unsupported_classes),
        ("Not in the start image, and of a class that cannot be inserted", notes.absent),
    ):
        if entries:
            logger.warning("%s: %.300s", title, ", ".join(entries))
