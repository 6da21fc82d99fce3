"""Renders frames of a town by ray casting with Open3D."""

from collections.abc import Sequence

import numpy as np

from scenemill.core.camera import Box3D
from scenemill.core.frame import Annotation, Frame
from scenemill.core.region_maps import RegionRuns
from scenemill.core.source_classes import GROUND, SOURCE_CLASSES, THINGS
from scenemill.runtime.parallel import THREAD_COUNT
from sim_bridge.boxes import OrientedBox, to_box3ds
from sim_bridge.libraries import load_open3d
from sim_bridge.procedural.mesh import Mesh, make_quad_mesh, merge_meshes
from sim_bridge.procedural.town import PlacedObject, Town
from sim_bridge.procedural.viewpoints import Viewpoint

_IS_GROUND = np.array([name in GROUND for name in SOURCE_CLASSES])
_ROAD, _ROAD_LINE, _SKY, _BRIDGE = map(SOURCE_CLASSES.index, ("road", "road line", "sky", "bridge"))
_PAINT_HEIGHT_M = 0.012


class LabelledScene:
    """Meshes whose triangles have labels. A label is `instance_id << 8 | class_index`."""

    def __init__(self, parts: Sequence[tuple[str, int, Mesh]]) -> None:
        """`parts` has the class name, the instance id or 0, and the mesh in world coordinates."""
        merged_mesh = merge_meshes(mesh for _, _, mesh in parts)
        self._scene = load_open3d().t.geometry.RaycastingScene(nthreads=THREAD_COUNT)
        self._scene.add_triangles(
            merged_mesh.vertices_V3.astype(np.float32), merged_mesh.triangles_T3.astype(np.uint32)
        )
        labels = [instance_id << 8 | SOURCE_CLASSES.index(class_name) for class_name, instance_id, _ in parts]
        triangle_counts = [len(mesh.triangles_T3) for _, _, mesh in parts]
        # The final label is for rays that hit nothing.
        self._labels = np.repeat(np.array([*labels, _SKY], np.int32), [*triangle_counts, 1])

    def cast_rays(self, rays_N6: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the label and depth of each ray's first hit."""
        if not rays_N6.size:  # Open3D rejects an empty array.
            return np.empty(0, np.int32), np.empty(0, np.float32)
        hits = self._scene.cast_rays(rays_N6, nthreads=THREAD_COUNT)
        labels_N = self._labels.take(hits["primitive_ids"].numpy().astype(np.int64), mode="clip")
        # A ground surface hit from below is labelled as a bridge.
        upward_ground_hits = np.nonzero((rays_N6[..., 5] > 0) & _IS_GROUND.take(labels_N & 255))
        normals_P3 = hits["primitive_normals"].numpy()[upward_ground_hits]
        directions_P3 = rays_N6[upward_ground_hits][:, 3:]
        is_underside_P = (normals_P3 * directions_P3).sum(axis=1) * normals_P3[:, 2] > 1e-4
        labels_N[upward_ground_hits] = np.where(is_underside_P, _BRIDGE, labels_N[upward_ground_hits])
        return labels_N, hits["t_hit"].numpy()


class Raycaster:
    def __init__(self, town: Town) -> None:
        self._objects = town.objects
        parts = [(placed.class_name, index + 1, placed.world_mesh) for index, placed in enumerate(town.objects)]
        parts += [(class_name, 0, mesh) for class_name, mesh in town.surfaces]
        paint_Q43 = np.concatenate([np.empty((0, 4, 3)), *town.network.markings])
        parts.append(("road line", 0, make_quad_mesh(np.add(paint_Q43, (0, 0, _PAINT_HEIGHT_M)))))
        self._scene = LabelledScene(parts)

    def render_frame(self, viewpoint: Viewpoint) -> Frame:
        labels_HW, depth_HW = self._render_label_and_depth_maps(viewpoint)
        classes_HW = labels_HW.astype(np.uint8)
        markings_HW = classes_HW == _ROAD_LINE
        classes_HW[markings_HW] = _ROAD
        instance_HW = labels_HW >> 8
        visible_ids = np.flatnonzero(RegionRuns(instance_HW).areas_R).tolist()
        things = {
            instance_id: self._objects[instance_id - 1]
            for instance_id in visible_ids
            if instance_id and self._objects[instance_id - 1].class_name in THINGS
        }
        boxes = compute_camera_boxes(list(things.values()), viewpoint)
        objects = {
            instance_id: Annotation(placed_object.class_name, box)
            for (instance_id, placed_object), box in zip(things.items(), boxes, strict=True)
        }
        return Frame(
            viewpoint.size, classes_HW, instance_HW, depth_HW, viewpoint.camera, objects, markings_HW=markings_HW
        )

    def _render_label_and_depth_maps(self, viewpoint: Viewpoint) -> tuple[np.ndarray, np.ndarray]:
        """Casts a quarter of the pixels, and the others only where their neighbours' labels differ.

        The quarter is a checkerboard over the even rows, so it meets every pole that is one pixel wide.
        """
        width, height = viewpoint.size
        # With a margin, every pixel has its neighbours. With an odd width, the checkerboard is every second flat index.
        columns_W6, rows_H6 = compute_ray_components(
            viewpoint, np.arange(-1, (width | 1) + 1), np.arange(-2, (height | 1) + 2)
        )
        labels_HW = np.zeros((len(rows_H6), len(columns_W6)), np.int32)
        depth_HW = np.empty(labels_HW.shape, np.float32)

        def cast_pixels(indices_N: np.ndarray, rows_h6: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows_N, columns_N = np.divmod(indices_N, len(columns_W6))
            return self._scene.cast_rays(rows_h6.take(rows_N, axis=0) + columns_W6.take(columns_N, axis=0))

        labels_N, depths_N = labels_HW[::2].flatten(), np.ones(depth_HW[::2].size, np.float32)
        labels_N[::2], depths_N[::2] = cast_pixels(np.arange(0, len(labels_N), 2), rows_H6[::2])
        start = len(columns_W6)
        stop = len(labels_N) - start
        left, right, above, below = (slice(start + shift, stop + shift, 2) for shift in (-1, 1, -start, start))
        labels_N[start:stop:2] = left_labels = labels_N[left]
        depths_N[start:stop:2] = _interpolate_depths(depths_N[left], depths_N[right])
        is_edge = (left_labels != labels_N[right]) | (left_labels != labels_N[above]) | (left_labels != labels_N[below])
        indices_N = start + 2 * np.flatnonzero(is_edge)
        labels_N[indices_N], depths_N[indices_N] = cast_pixels(indices_N, rows_H6[::2])
        labels_HW[::2], depth_HW[::2] = labels_N.reshape(-1, start), depths_N.reshape(-1, start)

        labels_HW, depth_HW, rows_H6 = labels_HW[2:-2], depth_HW[2:-2], rows_H6[2:-2]
        labels_HW[1::2] = labels_HW[:-1:2]
        depth_HW[1::2] = _interpolate_depths(depth_HW[:-1:2], depth_HW[2::2])
        indices_N = np.flatnonzero(labels_HW[:-1:2] != labels_HW[2::2])
        labels_HW[1::2].flat[indices_N], depth_HW[1::2].flat[indices_N] = cast_pixels(indices_N, rows_H6[1::2])
        return labels_HW[:height, 1 : width + 1].copy(), depth_HW[:height, 1 : width + 1].copy()


def _interpolate_depths(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """On a plane, inverse depth is linear in image coordinates."""
    with np.errstate(divide="ignore"):
        return 2 / (1 / first + 1 / second)


def compute_ray_components(
    viewpoint: Viewpoint, columns_W: np.ndarray, rows_H: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns (W, 6) and (H, 6); a pixel's ray is the sum of its column's and its row's.

    Directions are 1 along the optical axis, so that the distance to a hit is its depth.
    """
    camera = viewpoint.camera
    right, down, forward = viewpoint.axes_33
    columns_W6 = np.zeros((len(columns_W), 6), np.float32)
    rows_H6 = np.zeros((len(rows_H), 6), np.float32)
    columns_W6[:, 3:] = np.outer((columns_W + 0.5 - camera.cx) / camera.fx, right) + forward
    rows_H6[:, 3:] = np.outer((rows_H + 0.5 - camera.cy) / camera.fy, down)
    rows_H6[:, :3] = viewpoint.origin_3
    return columns_W6, rows_H6


def compute_camera_boxes(placed_objects: Sequence[PlacedObject], viewpoint: Viewpoint) -> list[Box3D]:
    return to_box3ds([_compute_camera_box(placed_object, viewpoint) for placed_object in placed_objects])


def _compute_camera_box(placed_object: PlacedObject, viewpoint: Viewpoint) -> OrientedBox:
    min_corner, max_corner = placed_object.mesh.bounds_23 * placed_object.scale
    forward, left, up = (min_corner + max_corner) / 2
    center = np.add(placed_object.pose.apply_offset(forward, -left)[:3], (0, 0, up))
    cos, sin = np.cos(placed_object.pose.heading), np.sin(placed_object.pose.heading)
    object_axes_33 = np.array([(sin, -cos, 0), (0, 0, -1), (cos, sin, 0)])
    return OrientedBox(
        placed_object.class_name,
        viewpoint.axes_33 @ (center - viewpoint.origin_3),
        viewpoint.axes_33 @ object_axes_33.T,
        (max_corner - min_corner)[[1, 2, 0]],
    )
