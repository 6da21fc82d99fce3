"""Conversion of a frame to a scene graph, and of a graph to class counts."""

import math
from collections import Counter

import numpy as np

from graphgen.edges import build_sparse_edges
from graphgen.regions import extract_regions
from scenemill.core.class_counts import ClassCount, GraphCounts
from scenemill.core.frame import Annotation, Frame
from scenemill.core.graph import Node, PackedGraph, SceneGraph, encode_regions
from scenemill.core.images import decode_image, encode_binary_png
from scenemill.core.region_maps import RegionRuns
from scenemill.core.relations import compute_depth_bins, compute_grid_cells
from scenemill.core.size import DEFAULT_SIZE
from scenemill.core.source_classes import THINGS


def build_scene_graph(frame: Frame) -> SceneGraph:
    """Create one node per visible object and background segment. A fully occluded object has no node."""
    regions_HW = None
    if frame.semantic_HW is None:
        nodes = _build_nodes_from_boxes(frame)
    else:
        regions_HW, instances = extract_regions(frame, frame.semantic_HW)
        runs = RegionRuns(regions_HW)
        if frame.depth_HW is None:
            distances_N = np.full(len(instances), np.nan)
        else:
            distances_N = _compute_median_depths(runs, frame.depth_HW)
        nodes = _build_nodes(frame, instances, runs.boxes_R4[1:], distances_N)
    return SceneGraph(
        nodes=nodes,
        edges=build_sparse_edges(nodes, regions_HW),
        size=frame.size,
        camera=frame.camera,
        image_hash=frame.image_hash,
        regions=None if regions_HW is None else encode_regions(regions_HW),
        markings=None if frame.markings_HW is None else encode_binary_png(frame.markings_HW),
    )


def build_packed_graph(frame: Frame) -> tuple[PackedGraph, GraphCounts]:
    """Return what a collection stores for `frame`."""
    graph = build_scene_graph(frame)
    return graph.pack(), count_classes(graph)


def count_classes(graph: SceneGraph) -> GraphCounts:
    """A node without a mask contributes the area of its box."""
    areas_R = RegionRuns(decode_image(graph.regions)).areas_R if graph.regions else np.zeros(0)
    classes: dict[str, ClassCount] = {}
    for node in graph.nodes:
        pixel_count, instance_count, min_distance = classes.get(node.class_name, (0, 0, math.inf))
        left, top, right, bottom = node.box or (0, 0, 0, 0)
        area = int(areas_R[node.region]) if node.region else (right - left) * (bottom - top)
        distance = math.inf if node.distance is None else node.distance
        classes[node.class_name] = ClassCount(pixel_count + area, instance_count + 1, min(min_distance, distance))
    return GraphCounts(math.prod(graph.size or DEFAULT_SIZE), classes)


def _build_nodes_from_boxes(frame: Frame) -> list[Node]:
    """Without a depth map, a node's distance is that of its 3D box's centre."""
    annotations = {instance_id: annotation for instance_id, annotation in frame.objects.items() if annotation.box}
    instances = [(annotation.class_name, instance_id) for instance_id, annotation in annotations.items()]
    boxes_N4 = np.array([annotation.box for annotation in annotations.values()]).reshape(-1, 4)
    boxes_N4 = boxes_N4.clip(0, frame.size * 2).round().astype(int)
    distances_N = np.array(
        [max(0, annotation.box3d.center[2]) if annotation.box3d else np.nan for annotation in annotations.values()]
    )
    visible_indices = np.flatnonzero((boxes_N4[:, 2:] > boxes_N4[:, :2]).all(axis=1))
    visible_instances = [instances[index] for index in visible_indices]
    return _build_nodes(frame, visible_instances, boxes_N4[visible_indices], distances_N[visible_indices])


def _build_nodes(
    frame: Frame, instances: list[tuple[str, int]], boxes_N4: np.ndarray, distances_N: np.ndarray
) -> list[Node]:
    """`instances` has the class name and instance id of every node."""
    distances_N = distances_N.round(2)
    distances = distances_N.tolist()
    depth_bins = compute_depth_bins(distances_N).tolist()
    boxes = boxes_N4.tolist()
    cells = compute_grid_cells(boxes_N4, frame.size).tolist()
    class_counts = Counter[str]()
    nodes = []
    for index, (class_name, instance_id) in enumerate(instances):
        class_counts[class_name] += 1
        annotation = frame.objects.get(instance_id)
        # A rider can have the same instance id as its bike, and the annotation then describes the bike.
        if annotation is None or annotation.class_name != class_name:
            annotation = Annotation(class_name)
        distance = distances[index]
        nodes.append(
            Node(
                id=f"{class_name.replace(' ', '-')}-{class_counts[class_name]}",
                class_name=class_name,
                cell=cells[index],
                depth=None if math.isnan(distance) else depth_bins[index],
                box=boxes[index],
                box3d=annotation.box3d,
                distance=distance if math.isfinite(distance) else None,
                visible=annotation.visible,
                region=None if frame.semantic_HW is None else index + 1,
                crowd=True if class_name in THINGS and not instance_id and frame.semantic_HW is not None else None,
            )
        )
    return nodes


def _compute_median_depths(runs: RegionRuns, depth_HW: np.ndarray) -> np.ndarray:
    """Return (R - 1,) medians. `np.median` would take several times as long."""
    medians = []
    for depths in runs.group_values(depth_HW.astype(np.float32, copy=False))[1:]:
        depths.sort()
        medians.append((depths.item((len(depths) - 1) // 2) + depths.item(len(depths) // 2)) / 2)
    return np.array(medians)
