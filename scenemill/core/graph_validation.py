"""Detection of contradictions in a scene graph.

Relations have their loose meaning here: "left of" holds for any smaller x, whatever else relates the two nodes.
"""

import graphlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from scenemill.core.graph import Edge, Node, SceneGraph
from scenemill.core.images import decode_image, read_png_size
from scenemill.core.relations import Relation, compute_depth_bins, compute_grid_cells, get_opposite_relation
from scenemill.errors import InputError

_REMEDY = "use `scenemill graphs edit`, or remove the node's box, distance and region"


@dataclass(frozen=True)
class NodeOrdering:
    """The partial order that a relation and its opposite impose on nodes."""

    before: Relation
    """The relation whose subject precedes its object."""
    attribute: str
    get_coarse_value: Callable[[Node], int | None]
    get_exact_value: Callable[[Node], float | None]

    def get_ordered_pair(self, edge: Edge) -> tuple[str, str] | None:
        """Return the edge's node ids in ascending order, or None if its relation belongs to another ordering."""
        subject_id, relation, object_id = edge
        if relation == self.before:
            return subject_id, object_id
        if relation == get_opposite_relation(self.before):
            return object_id, subject_id
        return None

    def is_violated(self, first: Node, second: Node) -> bool:
        """Return whether the nodes' attributes rule out that `first` precedes `second`."""
        for get_value in (self.get_exact_value, self.get_coarse_value):
            first_value, second_value = get_value(first), get_value(second)
            if first_value is not None and second_value is not None and first_value > second_value:
                return True
        return False


def _make_axis_ordering(axis: int, before: Relation, attribute: str) -> NodeOrdering:
    return NodeOrdering(
        before,
        attribute,
        lambda node: node.cell[axis] if node.cell else None,
        lambda node: node.box[axis] + node.box[axis + 2] if node.box else None,
    )


HORIZONTAL = _make_axis_ordering(0, "left of", "column")
VERTICAL = _make_axis_ordering(1, "above", "row")
DEPTH = NodeOrdering("in front of", "depth", lambda node: node.depth, lambda node: node.distance)
NESTING = NodeOrdering(
    "inside",
    "box",
    lambda _: None,
    lambda node: (node.box[2] - node.box[0]) * (node.box[3] - node.box[1]) if node.box else None,
)
ORDERINGS = {
    relation: ordering
    for ordering in (HORIZONTAL, VERTICAL, DEPTH, NESTING)
    for relation in (ordering.before, get_opposite_relation(ordering.before))
}


def is_edge_feasible(edge: Edge, nodes: dict[str, Node]) -> bool:
    """Return whether the edge is consistent with the attributes of its two nodes."""
    ordering = ORDERINGS[edge[1]]
    first, second = (nodes[node_id] for node_id in ordering.get_ordered_pair(edge) or ())
    if ordering is NESTING and first.box and second.box:
        left, top, right, bottom = second.box
        return left <= (first.box[0] + first.box[2]) / 2 <= right and top <= (first.box[1] + first.box[3]) / 2 <= bottom
    return not ordering.is_violated(first, second)


def filter_feasible_edges(nodes: Sequence[Node], edges: Iterable[Edge]) -> tuple[Edge, ...]:
    nodes_by_id = {node.id: node for node in nodes}
    return tuple(
        edge
        for edge in edges
        if edge[0] in nodes_by_id and edge[2] in nodes_by_id and is_edge_feasible(edge, nodes_by_id)
    )


def validate_graph(graph: SceneGraph, origin: object) -> None:
    for find_errors in (_find_mask_errors, _find_node_errors, _find_edge_errors):
        if message := next(find_errors(graph), None):
            raise InputError(f"{origin}: {message}")


def _find_mask_errors(graph: SceneGraph) -> Iterator[str]:
    areas_R: np.ndarray = np.zeros(0)
    for key, png in (("regions", graph.regions), ("markings", graph.markings)):
        if png is None:
            continue
        if not graph.size or read_png_size(png) != graph.size:
            yield f"`{key}` is not a PNG of the graph's size ({graph.size}); export the graph again"
        pixels_HW = decode_image(png, f"its `{key}`")
        if pixels_HW.ndim != 2:
            yield f"`{key}` is not a greyscale PNG; export the graph again"
        if key == "regions":
            areas_R = np.bincount(pixels_HW.ravel())
    node_ids_by_region: dict[int, str] = {}
    for node in graph.nodes:
        if node.region is None:
            continue
        if node.region >= len(areas_R) or not areas_R[node.region] or not node.box:
            yield f"node {node.id!r} has region {node.region}, but no box or no such mask; remove its `region`"
        first_id = node_ids_by_region.setdefault(node.region, node.id)
        if first_id != node.id:
            yield f"nodes {first_id!r} and {node.id!r} share region {node.region}; remove it from one"


def _find_node_errors(graph: SceneGraph) -> Iterator[str]:
    for node in graph.nodes:
        if (
            node.depth is not None
            and node.distance is not None
            and compute_depth_bins(np.array(node.distance)) != node.depth
        ):
            yield f"node {node.id!r} has depth {node.depth}, but its distance is {node.distance} m; {_REMEDY}"
        if not node.box:
            continue
        left, top, right, bottom = node.box
        if not graph.size:
            yield f"node {node.id!r} has a box in pixels, but the graph has no `size`; add one, such as 512x256"
        elif not (0 <= left < right <= graph.size.width and 0 <= top < bottom <= graph.size.height):
            yield f"node {node.id!r} has the box {list(node.box)}; give left, top, right and bottom within {graph.size}"
        elif node.cell:
            box_cell = compute_grid_cells(np.array([node.box]), graph.size)[0].tolist()
            if any(stated not in (None, actual) for stated, actual in zip(node.cell, box_cell, strict=True)):
                yield f"node {node.id!r} has cell {list(node.cell)}, but its box is in {box_cell}; {_REMEDY}"


def _find_edge_errors(graph: SceneGraph) -> Iterator[str]:
    nodes = {node.id: node for node in graph.nodes}
    for edge in graph.edges:
        if edge[0] == edge[2]:
            yield f"the edge {_format_edges([edge])} joins a node to itself; remove it"
        if not is_edge_feasible(edge, nodes):
            yield _format_conflict([edge], ORDERINGS[edge[1]], nodes[edge[0]], nodes[edge[2]])
    for ordering in (HORIZONTAL, VERTICAL, DEPTH, NESTING):
        yield from _find_transitive_errors(ordering, graph.edges, nodes)


def _find_transitive_errors(ordering: NodeOrdering, edges: Iterable[Edge], nodes: dict[str, Node]) -> Iterator[str]:
    predecessors: dict[str, dict[str, Edge]] = {}
    for edge in edges:
        pair = ordering.get_ordered_pair(edge)
        # Nodes with boxes can have equal coordinates, and the edges between them can then form a valid cycle.
        if pair and (ordering is DEPTH or not all(nodes[node_id].box for node_id in pair)):
            predecessors.setdefault(pair[1], {})[pair[0]] = edge
    try:
        sorted_ids = list(graphlib.TopologicalSorter(predecessors).static_order())
    except graphlib.CycleError as error:
        cycle = [predecessors[second_id][first_id] for first_id, second_id in itertools.pairwise(error.args[1])]
        yield f"the edges {_format_edges(cycle)} contradict each other; remove or reverse one"
        return
    # By node id: the ancestor with the highest coarse value, and the path of edges from it.
    paths: dict[str, tuple[Node, list[Edge]]] = {}
    for node_id in sorted_ids:
        node = nodes[node_id]
        candidates = [
            (paths[predecessor_id][0], [*paths[predecessor_id][1], edge])
            for predecessor_id, edge in predecessors.get(node_id, {}).items()
            if predecessor_id in paths
        ]
        ancestor, path = max(
            candidates, key=lambda candidate: ordering.get_coarse_value(candidate[0]) or 0, default=(node, [])
        )
        if ordering.is_violated(ancestor, node):
            yield _format_conflict(path, ordering, ancestor, node)
        if path or ordering.get_coarse_value(ancestor) is not None:
            paths[node_id] = (ancestor, path) if ordering.get_coarse_value(node) is None else (node, [])


def _format_conflict(edges: list[Edge], ordering: NodeOrdering, first: Node, second: Node) -> str:
    def format_node(node: Node) -> str:
        value = ordering.get_coarse_value(node)
        if value is not None and ordering.get_coarse_value(first) != ordering.get_coarse_value(second):
            return f"{node.id!r} at {ordering.attribute} {value}"
        if ordering is DEPTH:
            return f"{node.id!r} {node.distance} m away"
        return f"{node.id!r} in the box {list(node.box or ())}"

    return (
        f"{_format_edges(edges)} cannot hold with {format_node(first)} and {format_node(second)}; "
        "change or remove one of these"
    )


def _format_edges(edges: list[Edge]) -> str:
    return ", ".join(repr(" ".join(edge)) for edge in edges[:12])
