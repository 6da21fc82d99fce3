"""Visualisation of a scene graph over a semi-transparent copy of its layout."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from scenemill.core.graph import Node, SceneGraph
from scenemill.core.images import resize_mask
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.size import DEFAULT_SIZE

_MAX_LABELLED_EDGES = 24
_EDGE_COLOR = "#1f2937"
_UNLABELLED_EDGE_COLOR = "#9ca3af"
_EDGE_LABEL_OFFSETS_Y = (0, 26, -26, 52, -52, 78, -78)


def draw_graph(graph: SceneGraph, width: int = 1024) -> Image.Image:
    """Every node must have a box. Where labels would overlap, people, vehicles and larger nodes have priority."""
    frame_size = graph.size or DEFAULT_SIZE
    size = frame_size.scale_to_width(min(width, 2 * width * frame_size.width // frame_size.height))
    image = Image.new("RGB", size, "#f3f4f6")
    if graph.regions:
        mask_HW = resize_mask(graph.to_layout(CITYSCAPES19.get_class_index).mask_HW, size)
        image = Image.blend(image, Image.fromarray(CITYSCAPES19.palette[mask_HW]), 0.25)
    canvas = ImageDraw.Draw(image)
    font = ImageFont.load_default(15)
    label_boxes: list[tuple[float, ...]] = []
    centers = {
        node.id: np.reshape(node.box or (), (2, 2)).mean(axis=0) * size.width / frame_size.width for node in graph.nodes
    }

    def draw_label(text: str, anchor_2: np.ndarray, text_color: str, fill_color: str | tuple[int, ...]) -> bool:
        """Return False, without drawing, if the label would overlap an earlier one."""
        half_size_2 = np.array((canvas.textlength(text, font) / 2 + 5, 11))
        center_2 = anchor_2.clip(half_size_2, size - half_size_2)
        left, top = (center_2 - half_size_2).tolist()
        right, bottom = (center_2 + half_size_2).tolist()
        if any(left < box[2] and box[0] < right and top < box[3] and box[1] < bottom for box in label_boxes):
            return False
        label_boxes.append((left, top, right, bottom))
        canvas.rounded_rectangle((left, top, right, bottom), 4, fill_color)
        canvas.text(tuple(center_2.tolist()), text, text_color, font, "mm")
        return True

    has_edge_labels = len(graph.edges) <= _MAX_LABELLED_EDGES
    line_color = _EDGE_COLOR if has_edge_labels else _UNLABELLED_EDGE_COLOR
    line_width = 2 if has_edge_labels else 1
    edge_labels: dict[frozenset[str], list[str]] = {}
    for subject_id, relation, object_id in graph.edges:
        canvas.line(centers[subject_id].tolist() + centers[object_id].tolist(), line_color, line_width)
        if has_edge_labels:
            edge_labels.setdefault(frozenset((subject_id, object_id)), []).append(
                f"{subject_id} {relation} {object_id}"
            )
    for node in graph.nodes:
        canvas.circle(centers[node.id].tolist(), 4, _get_node_color(node))
    for node in sorted(graph.nodes, key=_compute_label_priority, reverse=True):
        name = node.id if node.id.startswith(node.class_name.replace(" ", "-")) else f"{node.id}: {node.class_name}"
        text = name if node.depth is None else f"{name}, depth {node.depth}"
        color = _get_node_color(node)
        draw_label(text, centers[node.id], "black" if np.dot(color, (3, 6, 1)) > 1500 else "white", color)
    for node_ids, texts in edge_labels.items():
        midpoint_2 = np.mean([centers[node_id] for node_id in node_ids], axis=0)
        for offset_y in _EDGE_LABEL_OFFSETS_Y:
            if draw_label(", ".join(texts), midpoint_2 + np.array((0, offset_y)), _EDGE_COLOR, "white"):
                break
    return image


def _get_node_color(node: Node) -> tuple[int, ...]:
    return tuple(CITYSCAPES19.palette[CITYSCAPES19.get_class_index(node.class_name)].tolist())


def _compute_label_priority(node: Node) -> float:
    is_thing = CITYSCAPES19.is_thing[CITYSCAPES19.get_class_index(node.class_name)]
    return np.ptp(np.reshape(node.box or (), (2, 2)), axis=0).prod() * (1 + 20 * is_thing)
