"""The graph editor's back end: apply one edit to a graph and render it. The caller holds the state."""

import json
import re
import threading
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import pydantic

from generator.style.style import Style
from scenemill import edits
from scenemill.batches.manifest import GeneratorOptions
from scenemill.config.generation import DEFAULT_STYLE, RenderConfig
from scenemill.core.display_colors import apply_display_colors
from scenemill.core.fields import MAX_COUNT, Name, Seed
from scenemill.core.graph import SceneGraph
from scenemill.core.images import encode_data_url
from scenemill.core.labels import IGNORE
from scenemill.core.relations import DEPTH_SPLITS
from scenemill.core.schema import StrictModel
from scenemill.core.size import MAX_SIDE, Size
from scenemill.core.source_classes import CITYSCAPES
from scenemill.errors import InputError
from scenemill.graph_files import parse_graph
from workers.context import ServiceContext
from workers.model_cache import get_cached_model
from workers.model_registry import LAYOUT_MODELS, STYLES
from workers.services import catalog
from workers.services.gallery import BatchGallery
from workers.services.graph_dragging import drag_node
from workers.services.graph_files import store_graph
from workers.services.render.in_memory import Rendering, RenderNotes, render_graph
from workers.store.models import StyleRow
from workers.store.store import Store

MAX_NODES = 300
DEPTH_LABELS = [
    *(f"{near} to {far} m" for near, far in zip((0, *DEPTH_SPLITS), DEPTH_SPLITS, strict=False)),
    f"over {DEPTH_SPLITS[-1]} m",
]
"""By depth bin."""
_RENDER_LOCK = threading.Lock()
"""Renders run one at a time, so that editor requests cannot saturate the server."""
_EXAMPLE_STREET = {"nodes": [{"id": "road", "class": "road"}]}
_EXAMPLE_CARS = (("car-1", 6, 2), ("car-2", 9, 4))
"""(node id, grid column, depth bin)."""

_BLANK_TO_NONE = pydantic.BeforeValidator(lambda value: value if value != "" else None)
_HexId = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{0,32}$")]
_PixelOffset = Annotated[float, pydantic.Field(ge=-4 * MAX_SIDE, le=4 * MAX_SIDE)]


class EditForm(StrictModel):
    graph: str = ""
    """The graph as JSON. If empty, it is that of the sample or of `graph_id`, or else a street with two cars."""
    graph_id: _HexId = ""
    batch: _HexId = ""
    sample: int = pydantic.Field(0, ge=0, le=MAX_COUNT)
    """With `batch`, the graph is rendered with the settings that generated this sample."""
    style: Annotated[Name | None, _BLANK_TO_NONE] = None
    seed: Annotated[Seed | None, _BLANK_TO_NONE] = None
    """`style` and `seed` default to those of the batch."""
    action: Literal["paint", "add", "change", "drag", "remove", "relate", "unrelate", "save"] = "paint"
    """The default renders the graph without editing it."""
    node: str = ""
    class_name: str = ""
    column: Annotated[int | None, _BLANK_TO_NONE] = None
    depth: Annotated[int | None, _BLANK_TO_NONE] = None
    offset_x: _PixelOffset = 0
    offset_y: _PixelOffset = 0
    relation: str = ""
    old_relation: str = ""
    """Identifies the edge from `node` to `other` that `relate` replaces or `unrelate` removes."""
    other: str = ""
    collection: Annotated[Name | None, _BLANK_TO_NONE] = None


@dataclass(frozen=True)
class EditResult:
    graph: SceneGraph
    laid_out_graph: SceneGraph
    image_size: Size
    image_url: str
    mask_url: str
    """Both URLs are data URLs."""
    notes: RenderNotes
    error: str | None
    """Why the edit was rejected, in which case `graph` is unchanged."""
    class_names: list[str]
    seed: int
    default_style_name: str
    """The style that applies if the form names none."""
    is_batch_style_deleted: bool


@dataclass(frozen=True)
class _Renderer:
    context: ServiceContext
    style: Style
    config: RenderConfig
    options: GeneratorOptions | None = None
    sample_index: int = 0

    def render(self, graph: SceneGraph) -> Rendering:
        return render_graph(self.context, graph, self.style, self.config, self.options, self.sample_index)


def apply_edit(store: Store, form: EditForm) -> EditResult:
    gallery = BatchGallery(store, form.batch) if form.batch else None
    batch_style_row = store.find(StyleRow, digest=gallery.manifest.style.digest) if gallery else None
    error_message = None
    with _RENDER_LOCK:
        renderer = _create_renderer(store, form, gallery, batch_style_row)
        graph = _parse_graph_json(form.graph, renderer.style) if form.graph else _load_graph(form, gallery, renderer)
        try:
            edited_graph = _limit_node_count(_edit_graph(graph, form, renderer))
            rendering = renderer.render(edited_graph)
            if form.action == "save":
                _save_graph(store, rendering.graph, form.collection)
            graph = edited_graph
        except InputError as error:
            error_message = re.sub(r"\bat depth (\d)\b", lambda match: f"at {DEPTH_LABELS[int(match[1])]}", str(error))
            rendering = renderer.render(graph)
    (step,) = rendering.steps
    card = renderer.style.card
    return EditResult(
        graph=graph,
        laid_out_graph=rendering.graph,
        image_size=Size.from_array(step.image_HW3),
        image_url=encode_data_url(step.image_HW3, "png"),
        mask_url=encode_data_url(apply_display_colors(card.labels).palette[step.mask_HW], "png"),
        notes=rendering.notes,
        error=error_message,
        class_names=[name for name in CITYSCAPES if card.get_class_index(name) != IGNORE],
        seed=renderer.config.seed,
        default_style_name=gallery.manifest.style.name if gallery and batch_style_row else DEFAULT_STYLE,
        is_batch_style_deleted=bool(gallery and not batch_style_row),
    )


def _create_renderer(
    store: Store, form: EditForm, gallery: BatchGallery | None, batch_style_row: StyleRow | None
) -> _Renderer:
    context = ServiceContext(store)
    uses_batch_style = batch_style_row is not None and not form.style
    style_name = form.style or DEFAULT_STYLE
    if style_row := batch_style_row if uses_batch_style else store.find(StyleRow, name=style_name):
        digest = style_row.digest
        # Without the cache, every edit would download the style from remote storage.
        style = get_cached_model(("editor style", digest), lambda: STYLES.load_stored(store, digest))
    else:
        style = STYLES.find_model(context, style_name)
    if not gallery:
        return _Renderer(context, style, RenderConfig(seed=form.seed or 0))
    manifest = gallery.manifest
    config = RenderConfig(size=manifest.size).model_copy(
        update={"seed": manifest.seed if form.seed is None else form.seed}
    )
    if manifest.layout and store.find(LAYOUT_MODELS.row_class, name=manifest.layout.model):
        config = config.model_copy(update={"layout_model": manifest.layout.model})
    return _Renderer(context, style, config, manifest.generator_options if uses_batch_style else None, form.sample)


def _load_graph(form: EditForm, gallery: BatchGallery | None, renderer: _Renderer) -> SceneGraph:
    graph_id = gallery.read_record(form.sample).graph if gallery else form.graph_id
    if not graph_id:
        return _make_example_graph(renderer)
    graph = _limit_node_count(parse_graph(catalog.get_graph(renderer.context.store, graph_id)))
    if gallery and (layout := gallery.manifest.layout):
        # The sample's masks were predicted. They become the graph's own, so that an edit changes only its node.
        return replace(renderer, config=renderer.config.model_copy(update={"layout": layout.kind})).render(graph).graph
    return graph


def _parse_graph_json(text: str, style: Style) -> SceneGraph:
    try:
        values = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise InputError(f"the graph is not valid JSON ({error}); correct it") from None
    return _limit_node_count(parse_graph(values, style.card.labels))


def _limit_node_count(graph: SceneGraph) -> SceneGraph:
    if len(graph.nodes) > MAX_NODES:
        raise InputError(
            f"the graph has {len(graph.nodes)} nodes, above the editor's limit of {MAX_NODES}; use `scenemill render`"
        )
    return graph


def _make_example_graph(renderer: _Renderer) -> SceneGraph:
    """The street is laid out first, so that its masks stay fixed while the cars are edited."""
    graph = renderer.render(parse_graph(_EXAMPLE_STREET)).graph
    for node_id, column, depth in _EXAMPLE_CARS:
        graph = edits.add(graph, "car", (column, None), depth, node_id)
    return edits.relate(graph, "car-1", "in front of", "car-2")


def _edit_graph(graph: SceneGraph, form: EditForm, renderer: _Renderer) -> SceneGraph:
    cell = None if form.column is None else (form.column, None)
    labels = renderer.style.card.labels
    match form.action:
        case "add":
            return edits.add(graph, form.class_name, cell, form.depth, labels=labels)
        case "change":
            if any(node.id == form.node and node.cell and node.cell[0] == form.column for node in graph.nodes):
                cell = None  # The column is unchanged, so the node keeps its row too.
            return edits.change(graph, form.node, form.class_name or None, cell, form.depth, labels)
        case "drag":
            return drag_node(graph, renderer.render(graph).graph, form.node, form.offset_x, form.offset_y)
        case "remove":
            return edits.remove(graph, form.node)
        case "relate":
            return edits.relate(_remove_old_edge(graph, form), form.node, form.relation, form.other)
        case "unrelate":
            return _remove_old_edge(graph, form)
    return graph


def _remove_old_edge(graph: SceneGraph, form: EditForm) -> SceneGraph:
    old_edge = (form.node, form.old_relation, form.other)
    return graph.model_copy(update={"edges": tuple(edge for edge in graph.edges if edge != old_edge)})


def _save_graph(store: Store, laid_out_graph: SceneGraph, collection: str | None) -> None:
    """The graph is stored with its masks, so that a batch has the layout that the editor showed."""
    if not collection:
        raise InputError("the collection is missing; enter the name of a new or an existing one")
    store_graph(laid_out_graph, collection, store)
