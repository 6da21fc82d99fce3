"""Rendering one graph to files: its image, its mask, its drawing and the laid-out graph."""

from os import PathLike
from typing import Any

import pydantic

from scenemill.batches.directory_layout import make_id_tables
from scenemill.core.graph_drawing import draw_graph
from scenemill.core.images import encode_png, mark_generated
from scenemill.core.schema import compute_digest
from scenemill.core.size import Size
from scenemill.graph_files import write_graph
from scenemill.runtime.outputs import OutputDirectory
from workers.services.render.in_memory import RenderNotes
from workers.services.render.request import GraphInput, execute_render_request, parse_render_request

IMAGE_FILE = "image.png"
MASK_FILE = "labelIds.png"
DRAWING_FILE = "graph.png"
GRAPH_FILE = "graph.json"


class RenderResult(RenderNotes):
    output_directory: str = pydantic.Field(alias="out")
    files: list[str]
    size: str


def render_to_directory(
    graph: GraphInput, output_directory: str | PathLike[str], device: str, settings: dict[str, Any]
) -> RenderResult:
    """`settings` are the options of `scenemill render`."""
    request = parse_render_request(graph, device, settings)
    output = OutputDirectory(output_directory, compute_digest(request.graph, request.config))
    rendering = execute_render_request(request)

    file_names = [IMAGE_FILE, MASK_FILE, DRAWING_FILE, GRAPH_FILE]
    steps_by_prefix = {"": rendering.steps[-1]}
    if request.config.steps:
        for step_index, step in enumerate(rendering.steps):
            prefix = f"step-{step_index}-"
            steps_by_prefix[prefix] = step
            file_names += [prefix + IMAGE_FILE, prefix + MASK_FILE]
    label_id_table = make_id_tables(request.labels)[0]
    with output.acquire_lock(), output.stage_files() as staging_directory:
        for prefix, step in steps_by_prefix.items():
            (staging_directory / f"{prefix}{IMAGE_FILE}").write_bytes(mark_generated(encode_png(step.image_HW3)))
            (staging_directory / f"{prefix}{MASK_FILE}").write_bytes(encode_png(label_id_table[step.mask_HW]))
        draw_graph(rendering.graph).save(staging_directory / DRAWING_FILE)
        write_graph(rendering.graph, staging_directory / GRAPH_FILE)
    size = Size.from_array(rendering.steps[-1].image_HW3)
    return RenderResult(output_directory=str(output.path), files=file_names, size=str(size), **dict(rendering.notes))
