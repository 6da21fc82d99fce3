"""North American cars, trucks and buses.

From behind, a truck has square corners and a gap under its body. A bus has a rounded roof and a low skirt.
"""

from typing import NamedTuple

import numpy as np

from sim_bridge.procedural.mesh import (
    Mesh,
    MeshModel,
    make_box,
    make_ellipsoid,
    make_layered_solid,
    make_tube,
    make_tube_chain,
    merge_meshes,
)
from sim_bridge.procedural.models.vehicles import make_tall_mirrors, make_wheels


class _CarBody(NamedTuple):
    """Lengths in metres. `bonnet` to `boot` are horizontal extents, from the front to the rear."""

    length: float
    width: float
    height: float
    bonnet: float
    windscreen: float
    rear_window: float
    boot: float
    roof_width_fraction: float
    ground_clearance: float


_CAR_WEIGHTS = {
    _CarBody(4.8, 1.83, 1.45, 1.15, 0.95, 0.95, 0.5, 0.68, 0.17): 30,  # Saloon.
    _CarBody(5.3, 1.98, 1.47, 1.5, 0.75, 0.65, 1.0, 0.7, 0.19): 5,  # Full-size saloon.
    _CarBody(4.5, 1.85, 1.34, 1.45, 0.9, 1.1, 0.3, 0.62, 0.13): 4,  # Coupé.
    _CarBody(4.2, 1.76, 1.49, 0.85, 0.95, 0.6, 0.03, 0.7, 0.16): 10,  # Hatchback.
    _CarBody(4.6, 1.86, 1.68, 1.1, 0.8, 0.5, 0.03, 0.7, 0.24): 22,  # Crossover.
    _CarBody(5.2, 2.02, 1.9, 1.3, 0.65, 0.25, 0.0, 0.78, 0.28): 12,  # Full-size SUV.
    _CarBody(4.3, 1.87, 1.86, 1.25, 0.25, 0.05, 0.0, 0.85, 0.33): 3,  # Off-roader.
    _CarBody(5.1, 1.99, 1.76, 0.9, 1.05, 0.4, 0.0, 0.73, 0.17): 9,  # Minivan.
    _CarBody(5.6, 2.0, 2.12, 0.8, 0.65, 0.1, 0.0, 0.82, 0.27): 4,  # Van.
    _CarBody(5.9, 2.02, 2.65, 0.8, 1.0, 0.05, 0.0, 0.8, 0.26): 1,  # High-roof van.
}
_PICKUP = _CarBody(5.8, 2.02, 1.93, 1.35, 0.6, 0.12, 1.9, 0.78, 0.36)


def make_full_size_car(rng: np.random.Generator) -> MeshModel:
    weights = np.array(list(_CAR_WEIGHTS.values()))
    body = _vary_body(list(_CAR_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())], rng)
    parts = _make_car_parts(body)
    roof_x = (body.boot + body.rear_window - body.bonnet - body.windscreen) / 2
    accessory_draw = rng.random()
    if accessory_draw < 0.12:  # A taxi sign.
        parts.append(make_box((roof_x, 0, body.height + 0.08), (rng.choice([0.2, 1.1]), 0.45, 0.2)))
    elif accessory_draw < 0.16:  # A roof box.
        parts.append(make_ellipsoid((roof_x, 0, body.height + 0.18), (0.95, 0.42, 0.2)))
    elif accessory_draw < 0.45 and body.height > 1.6:  # Roof rails.
        parts += [make_box((roof_x, side * 0.28 * body.width, body.height), (1.9, 0.06, 0.12)) for side in (-1, 1)]
    return [("car", merge_meshes(parts))]


def make_full_size_truck(rng: np.random.Generator) -> MeshModel:
    kind = rng.choice(["pickup", "box", "semi", "tipper", "tanker", "flatbed"], p=(0.3, 0.36, 0.14, 0.08, 0.05, 0.07))
    if kind == "pickup":
        return [("truck", merge_meshes(_make_car_parts(_vary_body(_PICKUP, rng))))]
    length = rng.uniform(16, 20) if kind == "semi" else rng.uniform(6.5, 10)
    half_width = 1.28 if kind == "semi" else rng.uniform(1.1, 1.27)
    rear, front = -length / 2, length / 2
    bonnet = rng.choice([0, 1.3]) if kind == "box" else rng.uniform(1.2, 1.9)
    cab_front, cab_height = front - bonnet, rng.uniform(2.9, 3.5) if kind == "semi" else rng.uniform(2.25, 2.7)
    cab_rear = cab_front - (2.6 if kind == "semi" else 1.6)
    cab_layers = [(0.5, cab_rear, front, 1.05), (1.5, cab_rear, front - 0.05, 1.05)]
    cab_layers += [(1.7, cab_rear, cab_front, 1.0), (cab_height, cab_rear, cab_front - 0.45, 0.88)]
    axles = (rear + 1.6, rear + 2.8, cab_rear - 1.5, front - 1.1) if kind == "semi" else (rear + 2, front - 1)
    parts = [
        make_layered_solid(cab_layers, chamfer=0.25),
        make_box((0, 0, 0.95), (length - 0.3, 0.9, 0.35)),
        make_box((rear + 0.1, 0, 0.55), (0.1, 1.7, 0.1)),
        *(make_box((rear + 0.1, y, 0.8), (0.1, 0.1, 0.6)) for y in (-0.45, 0.45)),
        *make_wheels(axles, half_width - 0.1, 0.5, tyre_width=0.5),
        *make_tall_mirrors(cab_front, 1.2),
        *_make_cargo_parts(kind, rear, cab_rear - rng.uniform(0.25, 0.6), half_width, rng),
    ]
    return [("truck", merge_meshes(parts))]


def make_full_size_bus(rng: np.random.Generator) -> MeshModel:
    kind = rng.choice(["transit", "articulated", "school", "coach", "shuttle"], p=(0.4, 0.1, 0.22, 0.16, 0.12))
    # Length, height, bonnet length, skirt height.
    length, height, bonnet, skirt = {
        "transit": (12.2, 3.05, 0, 0.25),
        "articulated": (18.2, 3.05, 0, 0.25),
        "school": (rng.uniform(7.5, 11.5), 3.05, 1.4, 0.45),
        "coach": (13.6, 3.6, 0, 0.3),
        "shuttle": (7.4, 2.85, 1.1, 0.35),
    }[kind]
    rear, front, half_width = -length / 2, length / 2 - bonnet, 1.2 if bonnet else 1.29
    roof_radius = 0.65 if kind == "school" else 0.45
    layers = [(skirt, rear + 0.1, front, half_width - 0.04), (1.2, rear, front, half_width)]
    for angle in np.linspace(0, np.pi / 2, 5):
        inset, z = roof_radius * (1 - np.cos(angle)), height - roof_radius * (1 - np.sin(angle))
        layers.append((z, rear + 0.08 + inset, front - 0.25 - inset, half_width - 0.06 - inset))
    axles = (rear + 0.25 * length, length / 2 - (0.9 if bonnet else 2.3), *([0.5] if kind == "articulated" else []))
    parts = [make_layered_solid(layers, chamfer=0.22), *make_wheels(axles, half_width, 0.48)]
    for side in (-1, 1):  # Mirrors that hang from the roof line.
        points = [(front - 0.3, side * 1.1, 2.6), (front + 0.25, side * 1.5, 2.55), (front + 0.25, side * 1.5, 2.0)]
        parts.append(make_tube_chain(points, [0.04, 0.07, 0.12]))
    if bonnet:
        bonnet_layers = [(0.5, front, length / 2, 1.05), (1.3, front, length / 2, 1), (1.6, front, front + 0.6, 0.8)]
        parts.append(make_layered_solid(bonnet_layers, chamfer=0.3))
    elif kind != "coach":
        x = rng.uniform(-3, 2)
        parts.append(make_layered_solid([(height, x - 2, x + 2, 0.85), (height + 0.32, x - 1.7, x + 1.6, 0.6)]))
    return [("bus", merge_meshes(parts))]


def _vary_body(body: _CarBody, rng: np.random.Generator) -> _CarBody:
    return _CarBody(*(np.multiply(body, 1 + np.repeat([0.04, 0.12, 0.05], [3, 4, 2]) * rng.uniform(-1, 1, 9))))


def _make_car_parts(body: _CarBody) -> list[Mesh]:
    rear, front, half_width = -body.length / 2, body.length / 2, body.width / 2
    beltline = min(0.66 * body.height, 1.28)
    roof_half_width = body.roof_width_fraction * half_width
    cabin_rear, cabin_front = rear + 0.1 + body.boot, front - body.bonnet
    layers = [
        (body.ground_clearance, rear + 0.3, front - 0.2, 0.92 * half_width),
        (body.ground_clearance + 0.2, rear + 0.03, front - 0.02, 0.99 * half_width),
        (0.65 * beltline, rear, front, half_width),
        (0.87 * beltline, rear + 0.05, front - 0.2, 0.98 * half_width),
        (beltline, rear + 0.1, front - 0.75 * body.bonnet, 0.94 * half_width),
    ]
    # The fractions of the cabin's height, of its windows' horizontal extent, and of its taper.
    for rise, run, taper in ((0.04, 0, 0), (0.5, 0.42, 0.42), (0.84, 0.8, 0.85), (0.96, 1.05, 1.2), (1, 1.4, 1.9)):
        layers.append(
            (
                beltline + rise * (body.height - beltline),
                cabin_rear + run * body.rear_window,
                cabin_front - run * body.windscreen,
                0.92 * half_width + taper * (roof_half_width - 0.92 * half_width),
            )
        )
    mirrors = [
        make_ellipsoid((cabin_front - 0.45, side * (half_width + 0.02), beltline + 0.1), (0.06, 0.13, 0.09), 6)
        for side in (-1, 1)
    ]
    wheels = make_wheels((rear + 0.2 * body.length, front - 0.19 * body.length), half_width, 0.2 + 0.09 * body.height)
    return [make_layered_solid(layers, chamfer=0.35), *mirrors, *wheels]


def _make_cargo_parts(kind: str, rear: float, front: float, half_width: float, rng: np.random.Generator) -> list[Mesh]:
    def make_slab(bottom: float, top: float, slab_rear: float = rear, slab_front: float = front) -> Mesh:
        return make_layered_solid([(z, slab_rear, slab_front, half_width) for z in (bottom, top)])

    if kind == "tanker":
        tank = make_tube((rear, 0, 2.15), (front, 0, 2.15), half_width - 0.1, side_count=14)
        return [tank, make_slab(1.05, 1.2), make_box(((rear + front) / 2, 0, 3.3), (1.5, 0.6, 0.3))]
    if kind == "tipper":
        return [make_slab(1.2, 2.7), make_slab(2.7, 3.05, front - 0.3, front + 1.3)]
    if kind == "flatbed":
        load = make_box(((rear + front) / 2, 0, 1.7), (0.6 * (front - rear), 1.6, rng.uniform(0.8, 1.8)))
        return [make_slab(1.1, 1.3), make_slab(1.3, 2.5, front - 0.15), load]
    top = 4.1 if kind == "semi" else rng.uniform(3.1, 3.9)
    has_overhang = kind == "box" and rng.random() < 0.4
    return [make_slab(1.1, top), *([make_slab(2.8, top, front, front + 1.2)] if has_overhang else [])]
