"""Moving an object to another position in the image, with perspective."""

import math

import numpy as np

from scenemill.core.graph import Node, SceneGraph
from scenemill.core.graph_validation import filter_feasible_edges, validate_graph
from scenemill.core.relations import compute_depth_bins, compute_grid_cells
from scenemill.errors import InputError

_MIN_ROWS_BELOW_HORIZON = 2
_MIN_BOX_SIDE = 2


def drag_node(
    graph: SceneGraph, laid_out_graph: SceneGraph, node_id: str, offset_x: float, offset_y: float
) -> SceneGraph:
    """Move the bottom centre of the node's box in `laid_out_graph` by the offsets, which are in pixels.

    The node stays on the ground plane, which determines its new size and distance. Edges that no longer hold are
    removed.
    """
    node = next((node for node in laid_out_graph.nodes if node.id == node_id), None)
    size = laid_out_graph.size
    if not (node and node.box and size and any(node.id == node_id for node in graph.nodes)):
        raise InputError(f"{node_id!r} is not visible in the image; change its column or depth instead")
    left, top, right, bottom = node.box
    horizon_y = _estimate_horizon(laid_out_graph)
    new_bottom = min(bottom + offset_y, size.height)
    scale = 1.0
    if bottom - horizon_y >= _MIN_ROWS_BELOW_HORIZON:
        new_bottom = max(new_bottom, horizon_y + _MIN_ROWS_BELOW_HORIZON)
        scale = (new_bottom - horizon_y) / (bottom - horizon_y)
    width, height = np.clip(np.rint(scale * np.array((right - left, bottom - top))), _MIN_BOX_SIDE, size).tolist()
    new_left = round(min(max((left + right - width) / 2 + offset_x, 0), size.width - width))
    new_top = round(max(new_bottom - height, 0))
    box = (new_left, new_top, new_left + int(width), new_top + int(height))
    distance = None if node.distance is None else round(node.distance / scale, 2)
    moved_node = Node(
        id=node.id,
        class_name=node.class_name,
        box=box,
        cell=tuple(compute_grid_cells(np.array([box]), size)[0].tolist()),
        distance=distance,
        depth=node.depth if distance is None else int(compute_depth_bins(np.array(distance))),
    )
    nodes = tuple(moved_node if other.id == node_id else other for other in graph.nodes)
    edited_graph = graph.model_copy(
        update={"nodes": nodes, "edges": filter_feasible_edges(nodes, graph.edges), "size": size}
    )
    validate_graph(edited_graph, f"moving {node_id!r}")
    return edited_graph


def _estimate_horizon(graph: SceneGraph) -> float:
    """Return the horizon's row: from the camera, or else the top of the road, or else the middle of the frame."""
    if camera := graph.camera:
        return camera.cy + camera.fy * math.tan(math.radians(camera.pitch or 0))
    assert graph.size
    road_tops = [node.box[1] for node in graph.nodes if node.class_name == "road" and node.box]
    return min(road_tops, default=graph.size.height / 2)
