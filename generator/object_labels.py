"""The labels that a generated object takes from its graph node: identity, distance, 3D box and visible fraction.

Shapes: O objects, P probe points, R regions.
"""

from collections import Counter
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from scenemill.core.camera import Box3D, Camera
from scenemill.core.graph import Node, SceneGraph
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.source_classes import GROUND, OBJECTS, THINGS

_STEPS = np.linspace(-0.4, 0.4, 5)
_PROBE_COUNT = len(_STEPS) ** 3
_PROBES_3P = np.array([(x, y, z) for y in (*_STEPS, 0.5) for x in _STEPS for z in _STEPS]).T
"""In a box's own frame, whose faces are at -0.5 and 0.5. The last layer is the ground under the others."""
_COMPACT_CLASSES = OBJECTS | {"vegetation"}
"""Classes whose nodes are small enough in depth for their median distance to decide what they occlude."""
_MIN_VISIBLE_FRACTION = 0.01


def describe_objects(
    graph: SceneGraph,
    captured_node_ids: Container[str],
    layout: Layout,
    camera: Camera | None,
    get_class_index: Callable[[str], int],
) -> dict[int, dict[str, Any]]:
    """Return `SampleObject` fields by region. `layout` and `camera` are those of the delivered image.

    The nodes that are not in `captured_node_ids` have outlines from the layout model.
    """
    nodes_by_region = graph.group_nodes_by_region(get_class_index)
    fields_by_region: dict[int, dict[str, Any]] = {}
    boxes_by_region: dict[int, Box3D] = {}
    for region, nodes in nodes_by_region.items():
        node = nodes[0]
        if node.class_name not in THINGS:
            continue
        fields = fields_by_region[region] = {"node": node.id, "distance": node.distance}
        is_captured = all(part.id in captured_node_ids for part in nodes)
        # Graphs of release 0.4.0 lack `crowd`, but those of labelled real images never had instance ids.
        has_no_instance_id = is_captured and (graph.image_hash or any(part.crowd for part in nodes))
        if has_no_instance_id and region not in layout.cutout_regions:
            fields["crowd"] = True
            continue
        if len(nodes) == 1:
            fields["source_class"] = node.class_name
        boxes = [part.box3d for part in nodes if part.box3d]
        if is_captured and camera and region not in layout.cutout_regions and len(boxes) == len(nodes):
            fields["box3d"] = boxes_by_region[region] = boxes[0].extend_to_enclose(boxes[1:])
    if camera and boxes_by_region:
        fractions_O = _estimate_visible_fractions(boxes_by_region, nodes_by_region, layout, camera)
        for region, fraction in zip(boxes_by_region, fractions_O.round(2).tolist(), strict=True):
            fields_by_region[region]["visible"] = fraction
    return fields_by_region


def count_source_pixels(graph: SceneGraph, layout: Layout, labels: LabelSet) -> dict[str, int]:
    """Count the labelled pixels of the delivered `layout` by their nodes' classes, which may be finer than `labels`."""
    class_names = {node.region: node.class_name for node in graph.nodes}
    areas_R = layout.runs.areas_R
    counts = Counter[str]()
    for region in np.flatnonzero((areas_R > 0) & (layout.classes_R != IGNORE)).tolist():
        counts[class_names.get(region) or labels.classes[layout.classes_R[region]].source_name] += int(areas_R[region])
    return dict(sorted(counts.items()))


def _estimate_visible_fractions(
    boxes_by_region: dict[int, Box3D], nodes_by_region: dict[int, list[Node]], layout: Layout, camera: Camera
) -> np.ndarray:
    """Return the (O,) fractions of the probe points in each 3D box that are in the image and not occluded."""
    region_count = len(layout.classes_R)
    distances_R = np.full(region_count, np.inf)
    is_structure_R = np.zeros(region_count, bool)
    for region, (node, *_) in nodes_by_region.items():
        if node.class_name not in _COMPACT_CLASSES:
            is_structure_R[region] = node.class_name not in GROUND and node.class_name != "sky"
        elif node.distance is not None:
            distances_R[region] = node.distance

    boxes = boxes_by_region.values()
    scaled_axes_O33 = np.array([box.axes_33 for box in boxes]) * np.array([box.size for box in boxes])[:, None]
    points_O3P = scaled_axes_O33 @ _PROBES_3P + np.array([box.center for box in boxes])[..., None]
    columns_OP, rows_OP = np.floor(camera.project_points(points_O3P.transpose(0, 2, 1))).transpose(2, 0, 1)
    width, height = layout.size
    clipped_columns_OP, clipped_rows_OP = columns_OP.clip(0, width - 1), rows_OP.clip(0, height - 1)
    is_inside_OP = ((columns_OP == clipped_columns_OP) & (rows_OP == clipped_rows_OP))[:, :_PROBE_COUNT]
    pixel_indices_OP = (clipped_rows_OP * width + clipped_columns_OP).astype(np.intp)
    regions_OP, ground_regions_OP = np.split(layout.regions_HW.take(pixel_indices_OP), [_PROBE_COUNT], axis=1)
    ground_regions_OP = np.tile(ground_regions_OP, len(_STEPS))
    is_occluded_OP = distances_R[regions_OP] < distances_R[list(boxes_by_region), None]
    # A wall is in front of an object where it also hides the ground on which the object stands.
    is_occluded_OP |= is_structure_R[regions_OP] & is_structure_R[ground_regions_OP]
    is_inside_O = is_inside_OP.mean(axis=1)
    fractions_O = (is_inside_OP & ~is_occluded_OP).mean(axis=1)
    for index, region in enumerate(boxes_by_region):
        if (unoccluded_fraction := nodes_by_region[region][0].visible) is not None:
            fractions_O[index] = unoccluded_fraction * is_inside_O[index]
    return np.maximum(fractions_O, _MIN_VISIBLE_FRACTION)
