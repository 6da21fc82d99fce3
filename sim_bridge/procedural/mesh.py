"""Triangle meshes, and the primitives from which every model is built."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Mesh:
    vertices_V3: np.ndarray
    triangles_T3: np.ndarray

    @cached_property
    def bounds_23(self) -> np.ndarray:
        """The minimum and the maximum corner."""
        return np.array([self.vertices_V3.min(axis=0), self.vertices_V3.max(axis=0)])


MeshModel = list[tuple[str, Mesh]]
"""(class, mesh) for each part that is a separate instance, such as a rider and a bicycle."""


def merge_meshes(meshes: Iterable[Mesh]) -> Mesh:
    meshes = list(meshes)
    vertex_offsets = np.cumsum([0, *(len(mesh.vertices_V3) for mesh in meshes[:-1])])
    triangles = [mesh.triangles_T3 + vertex_offset for mesh, vertex_offset in zip(meshes, vertex_offsets, strict=True)]
    return Mesh(np.concatenate([mesh.vertices_V3 for mesh in meshes]), np.concatenate(triangles))


def make_grid_mesh(grid_KM3: np.ndarray) -> Mesh:
    """The surface through a grid of points."""
    return Mesh(grid_KM3.reshape(-1, 3), _triangulate_grid(np.arange(grid_KM3.size // 3).reshape(grid_KM3.shape[:2])))


def make_quad_mesh(quads_Q43: np.ndarray) -> Mesh:
    first_vertices_Q = 4 * np.arange(len(quads_Q43))
    return Mesh(quads_Q43.reshape(-1, 3), (first_vertices_Q[:, None] + (0, 1, 2, 0, 2, 3)).reshape(-1, 3))


def make_loft(rings_KM3: np.ndarray) -> Mesh:
    """The closed surface through a stack of convex rings."""
    return Mesh(rings_KM3.reshape(-1, 3), _triangulate_loft(*rings_KM3.shape[:2]))


def make_layered_solid(layers: Sequence[Sequence[float]], y: float = 0.0, chamfer: float = 0.0) -> Mesh:
    """A solid of rectangular layers (z, rear x, front x, half width); `chamfer` cuts off their corners."""
    z, rear, front, half_width = np.array(layers, float).T
    if chamfer:
        corner_cut = np.minimum(chamfer * half_width, (front - rear) / 2)
        xs = [rear, rear + corner_cut, front - corner_cut, front, front, front - corner_cut, rear + corner_cut, rear]
        ys = [
            corner_cut - half_width,
            -half_width,
            -half_width,
            corner_cut - half_width,
            half_width - corner_cut,
            half_width,
            half_width,
            half_width - corner_cut,
        ]
    else:
        xs, ys = [rear, front, front, rear], [-half_width, -half_width, half_width, half_width]
    return make_loft(np.array([xs, np.add(ys, y), [z] * len(xs)]).transpose(2, 1, 0))


def make_box(center: Sequence[float], size: Sequence[float]) -> Mesh:
    corners = np.array([[[x, y, z] for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))] for z in (-1, 1)])
    return make_loft(corners * np.divide(size, 2) + center)


def make_tube(
    start: ArrayLike, end: ArrayLike, radius: float, end_radius: float | None = None, side_count: int = 6
) -> Mesh:
    ends_23 = np.array([start, end], float)
    axis = ends_23[1] - ends_23[0]
    normal = _compute_cross_product(axis, (1, 0, 0) if abs(axis[2]) > 0.9 * np.linalg.norm(axis) else (0, 0, 1))
    basis_23 = np.array([_compute_cross_product(normal, axis), normal])
    ring_M3 = _make_unit_circle(side_count) @ (basis_23 / np.linalg.norm(basis_23, axis=1, keepdims=True))
    radii = np.array([radius, radius if end_radius is None else end_radius])
    return make_loft(ends_23[:, None] + radii[:, None, None] * ring_M3)


def make_tube_chain(points: Sequence[ArrayLike], radii: Sequence[float]) -> Mesh:
    """A limb or bent pole through `points`."""
    return merge_meshes(
        make_tube(points[index], points[index + 1], radii[index], radii[index + 1]) for index in range(len(points) - 1)
    )


def make_ellipsoid(center: ArrayLike, radii: ArrayLike, side_count: int = 8) -> Mesh:
    latitudes = np.linspace(-1.2, 1.2, side_count // 2 + 1)
    rings = np.zeros((len(latitudes), side_count, 3))
    rings[..., :2] = np.cos(latitudes)[:, None, None] * _make_unit_circle(side_count)
    rings[..., 2] = np.sin(latitudes)[:, None]
    return make_loft(rings * np.asarray(radii) + np.asarray(center))


def make_wheel(x: float, y: float, radius: float, width: float) -> Mesh:
    return make_tube((x, y - width / 2, radius), (x, y + width / 2, radius), radius, side_count=12)


def _compute_cross_product(first: Iterable[float], second: Iterable[float]) -> tuple[float, float, float]:
    """`np.cross` is far slower for one pair of vectors."""
    (x1, y1, z1), (x2, y2, z2) = first, second
    return y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2


@cache
def _make_unit_circle(side_count: int) -> np.ndarray:
    angles = np.arange(side_count) * 2 * np.pi / side_count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@cache
def _triangulate_loft(ring_count: int, ring_size: int) -> np.ndarray:
    vertex_indices = np.arange(ring_count * ring_size).reshape(ring_count, ring_size)
    cap = np.array([(0, corner, corner + 1) for corner in range(1, ring_size - 1)])
    return np.concatenate(
        [_triangulate_grid(np.hstack([vertex_indices, vertex_indices[:, :1]])), cap, cap + vertex_indices[-1, 0]]
    )


def _triangulate_grid(vertex_indices: np.ndarray) -> np.ndarray:
    a, b, c, d = vertex_indices[:-1, :-1], vertex_indices[:-1, 1:], vertex_indices[1:, 1:], vertex_indices[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
