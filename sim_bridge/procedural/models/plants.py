"""Trees and bushes: perturbed ellipsoids, with separate leaf triangles for an irregular silhouette."""

import numpy as np

from sim_bridge.procedural.mesh import Mesh, MeshModel, make_ellipsoid, make_tube, merge_meshes


def make_tree(rng: np.random.Generator) -> MeshModel:
    height = rng.uniform(6, 15)
    clearance = rng.uniform(2.2, 3.8)
    crown_radii_3 = np.array([*[height * rng.uniform(0.18, 0.42)] * 2, (height - clearance) / 2])
    offsets_N3 = _sample_unit_ball(int(rng.integers(7, 13)), rng) * 0.72
    if rng.random() < 0.25:  # A conifer.
        offsets_N3[:, :2] *= 0.5 - 0.6 * offsets_N3[:, 2:]
    centers_N3 = offsets_N3 * crown_radii_3 + (0, 0, clearance + crown_radii_3[2])
    fork_point = (*rng.normal(0, 0.2, 2), clearance)
    trunk_radius = 0.1 + height * 0.014
    branches = [make_tube((0, 0, -0.5), fork_point, 1.3 * trunk_radius, trunk_radius)]
    branches += [make_tube(fork_point, center, 0.7 * trunk_radius, 0.04, side_count=4) for center in centers_N3]
    return [("vegetation", merge_meshes([*branches, _make_foliage(centers_N3, 0.45 * crown_radii_3.mean(), rng)]))]


def make_bush(rng: np.random.Generator) -> MeshModel:
    radius = rng.uniform(0.45, 1.1)
    return [("vegetation", _make_foliage(_sample_unit_ball(4, rng) * radius + (0, 0, 0.7 * radius), radius, rng))]


def make_hedge(rng: np.random.Generator) -> MeshModel:
    """3 m long and about 1 m high."""
    centers_N3 = np.linspace((-1.3, 0, 0.45), (1.3, 0, 0.45), 6) + rng.normal(0, 0.04, (6, 3))
    return [("vegetation", _make_foliage(centers_N3, 0.6, rng))]


def _make_foliage(centers_N3: np.ndarray, radius: float, rng: np.random.Generator) -> Mesh:
    parts = []
    for center in centers_N3:
        size = radius * rng.uniform(0.75, 1.2)
        core = make_ellipsoid((0, 0, 0), size)
        parts.append(
            Mesh(core.vertices_V3 * rng.uniform(0.8, 1.12, (len(core.vertices_V3), 1)) + center, core.triangles_T3)
        )
        directions_L3 = _sample_unit_ball(28, rng)
        directions_L3 *= rng.uniform(0.9, 1.2, (28, 1)) / np.linalg.norm(directions_L3, axis=1, keepdims=True)
        leaves_L33 = center + size * (directions_L3[:, None] + rng.normal(0, 0.13, (28, 3, 3)))
        parts.append(Mesh(leaves_L33.reshape(-1, 3), np.arange(28 * 3).reshape(-1, 3)))
    return merge_meshes(parts)


def _sample_unit_ball(count: int, rng: np.random.Generator) -> np.ndarray:
    directions = rng.standard_normal((count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.random((count, 1)) ** (1 / 3)
