"""The graph editor page. Every request carries the whole graph; the browser keeps the history of edits."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from frontend.web.pages import SessionStore, render_page
from scenemill.core.graph import Node
from scenemill.core.relations import GRID, RELATIONS
from scenemill.core.source_classes import THINGS
from workers.services import editor
from workers.services.editor import DEPTH_LABELS, EditForm, EditResult
from workers.services.resource_names import list_collection_names, list_style_names

_DEPTH_CHOICES = dict(enumerate(DEPTH_LABELS))
_COLUMN_CHOICES = {column: f"column {column}" for column in range(GRID)}
_ANY_DEPTH = {"": "any depth"}
_ANY_COLUMN = {"": "any column"}
router = APIRouter()


@dataclass(frozen=True)
class ObjectRow:
    node: Node
    column: int | None
    class_choices: list[str]
    column_choices: dict[int | str, str]
    depth_choices: dict[int | str, str]
    """An attribute that is set cannot be unset, so only an unset one offers "any"."""


@router.get("/editor")
def open_editor(
    request: Request,
    _store: SessionStore,
    graph_id: Annotated[str, Query(alias="graph")] = "",
    batch: str = "",
    sample: str = "0",
    style: str = "",
) -> Response:
    """The page's script requests the first rendering, because the browser may have a later state of this page."""
    form = EditForm.parse({"graph_id": graph_id, "batch": batch, "sample": sample, "style": style}, "the address")
    return render_page(request, "editor", form=form, result=None)


@router.post("/editor")
def edit_graph(request: Request, store: SessionStore, form: Annotated[EditForm, Form()]) -> Response:
    result = editor.apply_edit(store, form)
    graph = result.graph
    objects = [node for node in graph.nodes if node.class_name in THINGS or not node.region]
    object_ids = [node.id for node in objects]
    node_ids = list(dict.fromkeys([*object_ids, *(node.id for node in graph.nodes)]))
    notes = {
        "Fully occluded": result.notes.hidden,
        "Not satisfied in the image": result.notes.unmet,
        "Not supported by this style": result.notes.unsupported_classes,
    }
    other_style_names = [name for name in list_style_names(store) if name != result.default_style_name]
    return render_page(
        request,
        "editor",
        form=form,
        result=result,
        graph_json=graph.model_dump_json(exclude_none=True),
        view_box=_get_view_box(result),
        boxed_nodes=_list_boxed_nodes(result, object_ids),
        notes={title: names for title, names in notes.items() if names},
        object_rows=[_make_object_row(node, result.class_names) for node in objects],
        edges=sorted(graph.edges, key=lambda edge: -len({edge[0], edge[2]} & set(object_ids))),
        node_ids=node_ids,
        default_other_id=node_ids[1] if len(node_ids) > 1 else None,
        relations=RELATIONS,
        column_choices=_ANY_COLUMN | _COLUMN_CHOICES,
        depth_choices=_ANY_DEPTH | _DEPTH_CHOICES,
        style_choices={"": result.default_style_name} | {name: name for name in other_style_names},
        collection_names=list_collection_names(store),
        saved_collection=form.collection if form.action == "save" and not result.error else None,
    )


def _make_object_row(node: Node, class_names: list[str]) -> ObjectRow:
    column = node.cell[0] if node.cell else None
    return ObjectRow(
        node=node,
        column=column,
        class_choices=list(dict.fromkeys([*class_names, node.class_name])),
        column_choices=(_ANY_COLUMN if column is None else {}) | _COLUMN_CHOICES,
        depth_choices=(_ANY_DEPTH if node.depth is None else {}) | _DEPTH_CHOICES,
    )


def _get_view_box(result: EditResult) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of the part of the graph's frame that the image shows."""
    rows, columns = (result.laid_out_graph.size or result.image_size).get_center_crop(result.image_size)
    return columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start


def _list_boxed_nodes(result: EditResult, node_ids: list[str]) -> list[Node]:
    """Largest first, so that a box never covers a smaller one."""

    def compute_area(node: Node) -> int:
        left, top, right, bottom = node.box or (0, 0, 0, 0)
        return (right - left) * (bottom - top)

    return sorted((node for node in result.laid_out_graph.nodes if node.id in node_ids), key=compute_area, reverse=True)
