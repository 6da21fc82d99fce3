"""Rendering one graph to arrays, without writing any file."""

from typing import Any

from scenemill.core.rendered_image import RenderedImage
from workers.services.render.request import GraphInput, execute_render_request, parse_render_request


def render_to_arrays(graph: GraphInput, device: str, settings: dict[str, Any]) -> RenderedImage:
    """`settings` are the options of `scenemill render`."""
    request = parse_render_request(graph, device, settings)
    rendering = execute_render_request(request)
    final_step = rendering.steps[-1]
    return RenderedImage(
        image=final_step.image_HW3,
        class_mask=final_step.mask_HW,
        instance_mask=rendering.instance_mask_HW,
        classes=list(request.labels.names),
        notes=rendering.notes.model_dump(),
    )
