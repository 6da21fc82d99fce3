"""Buildings, one unit wide (x) and deep (y), to be scaled to their plot. Heights are in metres."""

import numpy as np

from sim_bridge.procedural.mesh import Mesh, MeshModel, make_box, make_layered_solid, merge_meshes

_FOUNDATION_Z = -3.0
PUMP_OFFSET_M = 4.1
"""From the centre line of a petrol station's canopy to each row of pumps."""


def make_house(rng: np.random.Generator) -> MeshModel:
    return _make_pitched_roof_building(rng.choice([3.0, 5.5, 5.8, 6.5]), rng)


def make_town_house(rng: np.random.Generator) -> MeshModel:
    return _make_pitched_roof_building(rng.uniform(6.5, 14), rng)


def make_block(rng: np.random.Generator) -> MeshModel:
    """Flat-roofed, with plant rooms, and sometimes a set-back top or balconies."""
    height = rng.uniform(8, 22)
    parts = [_make_walls(height)]
    for _ in range(rng.integers(0, 3)):
        parts.append(make_box((*rng.uniform(-0.2, 0.2, 2), height), (*rng.uniform(0.15, 0.6, 2), rng.uniform(2, 8))))
    if rng.random() < 0.4:
        parts += [make_box((0, 0, z), (0.6, 1.12, 1.0)) for z in np.arange(4.2, height - 1, 3.0)]
    return [("building", merge_meshes(parts))]


def make_apartments(rng: np.random.Generator) -> MeshModel:
    """Two to seven storeys with a flat roof and a cornice, and sometimes an awning or a water tank."""
    height = 3.1 * rng.choice([2, 2, 3, 3, 4, 5, 6, 7]) + rng.uniform(0, 1.5)
    parts = [_make_walls(height), make_box((0, 0, height - 0.3), (1.0, 1.06, 0.5))]
    if rng.random() < 0.35:
        parts.append(make_box((0, 0, 3.1), (0.8, 1.25, 0.5)))
    if rng.random() < 0.3:
        parts.append(make_box((*rng.uniform(-0.3, 0.3, 2), height + 1.5), (0.2, 0.25, 3.5)))
    return [("building", merge_meshes(parts))]


def make_tower(rng: np.random.Generator) -> MeshModel:
    heights = np.sort(rng.uniform(0.4, 1, rng.integers(1, 4))) * rng.uniform(35, 110)
    tiers = [make_box((0, 0, height / 2), (0.76**tier, 0.76**tier, height)) for tier, height in enumerate(heights)]
    return [
        ("building", merge_meshes([_make_walls(heights[0]), *tiers[1:], make_box((0, 0, heights[-1]), (0.2, 0.2, 7))]))
    ]


def make_petrol_canopy(rng: np.random.Generator) -> MeshModel:
    """A roof on columns, with pumps. Unlike the other buildings, it is in metres on every axis."""
    height = rng.uniform(4.4, 5.4)
    parts = [make_box((0, 0, height + 0.5), (rng.uniform(13, 18), rng.uniform(12, 15), rng.uniform(0.8, 1.2)))]
    positions = [(x, y) for x in (-3.5, 3.5) for y in (-PUMP_OFFSET_M, PUMP_OFFSET_M)]
    parts += [make_box((x, y, height / 2), (0.4, 0.4, height + 0.4)) for x, y in positions]
    pumps = [make_box((0.7 * x, y, 1.0), (1.1, 0.55, 2.1)) for x, y in positions]
    return [("building", merge_meshes([*parts, *pumps]))]


def make_shed(rng: np.random.Generator) -> MeshModel:
    height = rng.uniform(3.5, 8)
    return [("building", merge_meshes([_make_walls(height), make_box((0, 0, height), (1.03, 1.08, 0.5))]))]


def make_church(rng: np.random.Generator) -> MeshModel:
    tower_height = rng.uniform(15, 24)
    tower_layers = [(0, -0.5, -0.15, 0.2), (tower_height, -0.5, -0.15, 0.2), (tower_height + 0.2, -0.47, -0.18, 0.16)]
    tower_layers.append((tower_height + rng.choice([1, 9, 14]), -0.33, -0.32, 0.005))
    return [
        (
            "building",
            merge_meshes(
                [_make_pitched_roof_building(rng.uniform(7, 10), rng)[0][1], make_layered_solid(tower_layers)]
            ),
        )
    ]


def _make_pitched_roof_building(eaves_height: float, rng: np.random.Generator) -> MeshModel:
    ridge_height = eaves_height + rng.uniform(1.8, 3.8)
    # The ridge runs along the street, is hipped, or is perpendicular to the street.
    half_length, half_depth = ((0.5, 0.01), (0.5, 0.01), (0.25, 0.01), (0.01, 0.5))[rng.integers(4)]
    parts = [
        _make_walls(eaves_height),
        make_layered_solid([(eaves_height, -0.52, 0.52, 0.53), (ridge_height, -half_length, half_length, half_depth)]),
    ]
    for x in rng.choice([-0.45, -0.1, 0.2, 0.45], rng.integers(0, 3), replace=False):
        parts.append(make_box((x, rng.uniform(-0.2, 0.2), ridge_height - 1), (0.08, 0.12, rng.uniform(3.5, 5))))
    if rng.random() < 0.35:  # Dormers.
        parts += [make_box((x, 0, eaves_height + 0.8), (0.18, 0.85, 1.6)) for x in (-0.22, 0.22)]
    if rng.random() < 0.3:  # A bay window.
        parts.append(make_box((rng.uniform(-0.25, 0.25), 0, eaves_height / 2), (0.3, 1.1, eaves_height * 0.85)))
    return [("building", merge_meshes(parts))]


def _make_walls(height: float) -> Mesh:
    return make_layered_solid([(_FOUNDATION_Z, -0.5, 0.5, 0.5), (height, -0.5, 0.5, 0.5)])
