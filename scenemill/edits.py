"""Scene graph edits. Every edit returns a new graph in which only the edited nodes lose their masks."""

from collections.abc import Sequence
from typing import Any

from scenemill.core.graph import Edge, Node, SceneGraph, make_node_id
from scenemill.core.graph_validation import (
    DEPTH,
    HORIZONTAL,
    NESTING,
    ORDERINGS,
    VERTICAL,
    NodeOrdering,
    is_edge_feasible,
    validate_graph,
)
from scenemill.core.label_sets import resolve_source_class
from scenemill.core.labels import LabelSet
from scenemill.core.relations import DEPTH_MARGIN, parse_relation
from scenemill.core.schema import suggest_choice
from scenemill.core.source_classes import OBJECTS
from scenemill.errors import InputError

__all__ = ["add", "change", "relate", "remove", "unrelate"]

Cell = Sequence[int | None]
_CLEARED_GEOMETRY = dict.fromkeys(("box", "box3d", "visible", "region"))


def add(
    graph: SceneGraph,
    class_name: str,
    cell: Cell | None = None,
    depth: int | None = None,
    id: str | None = None,
    labels: LabelSet | None = None,
) -> SceneGraph:
    """Append a node. With `labels`, `class_name` may be a class of that label set."""
    origin = f"adding {class_name!r}"
    source_class = resolve_source_class(class_name, labels, origin)
    node_id = id or make_node_id(source_class, {node.id for node in graph.nodes})
    node = Node.parse({"id": node_id, "class": source_class, "cell": cell, "depth": depth}, origin)
    return _rebuild_graph(graph, [*graph.nodes, node], graph.edges, origin)


def remove(graph: SceneGraph, node_id: str) -> SceneGraph:
    """Remove a node and its edges. Its pixels stay in `regions` without a node, so the layout model fills them."""
    removed_node = _get_node(graph, node_id)
    nodes = [node for node in graph.nodes if node is not removed_node]
    return _rebuild_graph(graph, nodes, _drop_incident_edges(graph.edges, removed_node), f"removing {node_id!r}")


def change(
    graph: SceneGraph,
    node_id: str,
    class_name: str | None = None,
    cell: Cell | None = None,
    depth: int | None = None,
    labels: LabelSet | None = None,
) -> SceneGraph:
    """Change a node's class, grid cell or depth bin. An argument that is None leaves that attribute unchanged."""
    node = _get_node(graph, node_id)
    origin = f"changing {node_id!r}"
    new_class = node.class_name if class_name is None else resolve_source_class(class_name, labels, origin)
    has_new_depth = depth not in (None, node.depth)
    is_moved = has_new_depth or (cell is not None and tuple(cell) != node.cell)
    if new_class == node.class_name and not is_moved:
        return graph
    values = node.to_keyed_values() | _CLEARED_GEOMETRY | {"class": new_class}
    if not is_moved and not OBJECTS & {new_class, node.class_name}:
        values["box"] = node.box  # One background class replaces another in the same box.
    elif cell is not None:
        values["cell"] = cell
    elif node.cell and (has_new_depth or node.box):
        values["cell"] = (node.cell[0], None)  # The row must be unconstrained for the object to stay on the ground.
    if has_new_depth:
        values |= {"depth": depth, "distance": None}
    return _replace_nodes(graph, [Node.parse(values, origin)], origin)


def relate(graph: SceneGraph, subject_id: str, relation: str, object_id: str) -> SceneGraph:
    """Add an edge, replacing any edge between the two nodes along the same axis.

    Two objects in the opposite order swap coordinates on that axis. Otherwise one node moves, an object if possible.
    """
    subject_node = _get_node(graph, subject_id)
    object_node = _get_node(graph, object_id)
    origin = f"relating {subject_id!r} to {object_id!r}"
    try:
        new_edge = (subject_id, parse_relation(relation), object_id)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None
    ordering = ORDERINGS[new_edge[1]]
    other_edges = tuple(
        edge
        for edge in graph.edges
        if {edge[0], edge[2]} != {subject_id, object_id} or ORDERINGS[edge[1]] is not ordering
    )
    graph = graph.model_copy(update={"edges": other_edges})
    is_reversed = not is_edge_feasible(new_edge, {subject_id: subject_node, object_id: object_node})
    if is_reversed and ordering is not NESTING and {subject_node.class_name, object_node.class_name} <= OBJECTS:
        swapped_nodes = [
            _move_node(subject_node, object_node, ordering),
            _move_node(object_node, subject_node, ordering),
        ]
        graph = _replace_nodes(graph, swapped_nodes, origin)
    elif is_reversed or _is_tied(subject_node, object_node, ordering):
        should_move_object = object_node.class_name in OBJECTS and subject_node.class_name not in OBJECTS
        moved_node = _move_node(object_node if should_move_object else subject_node, None, ordering)
        graph = _replace_nodes(graph, [moved_node], origin)
    return _rebuild_graph(graph, graph.nodes, [*graph.edges, new_edge], origin)


def unrelate(graph: SceneGraph, one_id: str, other_id: str) -> SceneGraph:
    """Remove every edge between two nodes. Neither node moves."""
    node_ids = {_get_node(graph, one_id).id, _get_node(graph, other_id).id}
    edges = tuple(edge for edge in graph.edges if {edge[0], edge[2]} != node_ids)
    if edges == graph.edges:
        raise InputError(f"no edge joins {one_id!r} and {other_id!r}; see `scenemill graphs show`")
    return graph.model_copy(update={"edges": edges})


def _is_tied(first: Node, second: Node, ordering: NodeOrdering) -> bool:
    first_value, second_value = ordering.get_exact_value(first), ordering.get_exact_value(second)
    return first_value is not None and second_value is not None and abs(first_value - second_value) <= DEPTH_MARGIN


def _move_node(node: Node, target: Node | None, ordering: NodeOrdering) -> Node:
    """Give `node` the coordinate of `target` along `ordering`, or unset that coordinate if `target` is None."""
    column, row = node.cell or (None, None)
    coordinate = ordering.get_coarse_value(target) if target else None
    if ordering is HORIZONTAL:
        cell = (coordinate, row)
    elif ordering is VERTICAL:
        cell = (column, coordinate)
    else:
        cell = (column, None)
    changes: dict[str, Any] = {"cell": None if ordering is NESTING or cell == (None, None) else cell}
    if ordering is DEPTH:
        changes |= {"depth": coordinate, "distance": target.distance if target else None}
    return node.model_copy(update=_CLEARED_GEOMETRY | changes)


def _replace_nodes(graph: SceneGraph, replacements: list[Node], origin: str) -> SceneGraph:
    """A node that loses its box also loses the edges derived from it. User-written edges stay and must still hold."""
    replacements_by_id = {node.id: node for node in replacements}
    edges = graph.edges
    for node in graph.nodes:
        if node.id in replacements_by_id and node.box and not replacements_by_id[node.id].box:
            edges = _drop_incident_edges(edges, node)
    return _rebuild_graph(graph, [replacements_by_id.get(node.id, node) for node in graph.nodes], edges, origin)


def _drop_incident_edges(edges: Sequence[Edge], node: Node) -> tuple[Edge, ...]:
    return tuple(edge for edge in edges if node.id not in (edge[0], edge[2]))


def _rebuild_graph(graph: SceneGraph, nodes: Sequence[Node], edges: Sequence[Edge], origin: str) -> SceneGraph:
    edited_graph = SceneGraph.parse(graph.to_keyed_values() | {"nodes": nodes, "edges": edges}, origin)
    validate_graph(edited_graph, origin)
    return edited_graph


def _get_node(graph: SceneGraph, node_id: str) -> Node:
    nodes = {node.id: node for node in graph.nodes}
    if node_id not in nodes:
        raise InputError(f"the graph has no node {node_id!r}; {suggest_choice(node_id, list(nodes))}")
    return nodes[node_id]
