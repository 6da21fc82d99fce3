"""Cars, trucks, buses and trams."""

import itertools

import numpy as np

from sim_bridge.procedural.mesh import (
    Mesh,
    MeshModel,
    make_box,
    make_ellipsoid,
    make_layered_solid,
    make_tube,
    make_tube_chain,
    make_wheel,
    merge_meshes,
)

# length, width, height, then as fractions of the length: bonnet, windscreen, rear window, boot.
_CAR_BODIES = (
    (3.8, 1.66, 1.47, 0.22, 0.19, 0.11, 0.01),  # hatchback
    (4.2, 1.76, 1.45, 0.24, 0.19, 0.14, 0.02),  # long hatchback
    (4.6, 1.80, 1.43, 0.26, 0.17, 0.16, 0.13),  # saloon
    (4.7, 1.80, 1.48, 0.25, 0.17, 0.08, 0.01),  # estate
    (4.6, 1.90, 1.72, 0.24, 0.14, 0.07, 0.01),  # SUV
    (5.0, 1.95, 2.05, 0.15, 0.14, 0.02, 0.00),  # van
)


def make_car(rng: np.random.Generator) -> MeshModel:
    body = _CAR_BODIES[rng.choice(len(_CAR_BODIES), p=(0.27, 0.23, 0.18, 0.1, 0.12, 0.1))]
    length, width, height = np.multiply(body[:3], rng.uniform(0.96, 1.04, 3))
    bonnet, windscreen, rear_window, boot = np.multiply(body[3:], length)
    rear, front = -length / 2, length / 2
    half_width = width / 2
    beltline_height = min(0.63 * height, 1.15)
    wheel_radius = 0.17 + 0.095 * height
    layers = [
        (0.17, rear + 0.2, front - 0.15, 0.94 * half_width),
        (0.4, rear, front, half_width),
        (0.78 * beltline_height, rear + 0.02, front - 0.1, half_width),
        (beltline_height, rear + 0.08, front - 0.7 * bonnet, 0.96 * half_width),
        (beltline_height + 0.03, rear + 0.08 + boot, front - bonnet, 0.93 * half_width),
        (height - 0.07, rear + boot + rear_window, front - bonnet - 0.85 * windscreen, 0.76 * half_width),
        (height, rear + boot + rear_window + 0.25, front - bonnet - windscreen - 0.15, 0.6 * half_width),
    ]
    mirrors = [
        make_ellipsoid((front - bonnet - 0.35, y, beltline_height + 0.08), (0.06, 0.13, 0.08), 6)
        for y in (-half_width, half_width)
    ]
    wheels = make_wheels((rear + 0.18 * length, front - 0.19 * length), half_width, wheel_radius)
    return [("car", merge_meshes([make_layered_solid(layers, chamfer=0.35), *mirrors, *wheels]))]


def make_truck(rng: np.random.Generator) -> MeshModel:
    length, half_width = rng.uniform(6, 11), rng.uniform(1.05, 1.25)
    rear, front = -length / 2, length / 2
    cab_height = rng.uniform(2.3, 3.1)
    cab_layers = [(0.4, front - 1.9, front, half_width - 0.05), (1.5, front - 1.9, front, half_width - 0.05)]
    cab_layers.append((cab_height, front - 1.9, front - 0.35, half_width - 0.18))
    cargo_height = rng.choice([1.7, 3.1, 3.4, 3.8])
    if rng.random() < 0.2:
        cargo = make_tube((rear, 0, 2.0), (front - 2.1, 0, 2.0), half_width, side_count=12)
    else:
        cargo = make_layered_solid(
            [(1.0, rear, front - 2.1, half_width), (cargo_height, rear, front - 2.1, half_width)]
        )
    chassis = make_box((0, 0, 0.75), (length - 0.2, 1.5, 0.55))
    wheels = make_wheels((rear + 1.2, rear + 2.3, front - 1.1), half_width, 0.48)
    return [
        (
            "truck",
            merge_meshes(
                [
                    make_layered_solid(cab_layers, chamfer=0.2),
                    cargo,
                    chassis,
                    *wheels,
                    *make_tall_mirrors(front, half_width),
                ]
            ),
        )
    ]


def make_bus(rng: np.random.Generator) -> MeshModel:
    length, height = rng.uniform(9.5, 12.5), rng.choice([2.95, 3.1, 3.4, 4.3])
    rear, front = -length / 2, length / 2
    wheels = make_wheels((rear + 2.8, front - 2.4), 1.27, 0.48)
    roof_unit = make_box((rng.uniform(-3, 3), 0, height), (2.2, 1.6, 0.4))
    return [
        (
            "bus",
            merge_meshes(
                [_make_coach_body(rear, front, height, 0.2), roof_unit, *wheels, *make_tall_mirrors(front, 1.27)]
            ),
        )
    ]


def make_tram(rng: np.random.Generator) -> MeshModel:
    coach_ends = (np.arange(rng.integers(3, 5)) * rng.uniform(7, 9)).astype(float)
    coach_ends -= coach_ends.mean()
    height = rng.uniform(3.1, 3.5)
    coaches = [
        _make_coach_body(rear + 0.15, front - 0.15, height, 0.5) for rear, front in itertools.pairwise(coach_ends)
    ]
    underframe = make_box((0, 0, 1.4), (2 * coach_ends[-1] - 2.5, 1.9, 2.8))
    x = coach_ends[-1] - 4
    pantograph = make_tube_chain([(x, 0, height), (x - 1.1, 0, height + 0.7), (x, 0, height + 1.5)], [0.06] * 3)
    return [
        ("train", merge_meshes([*coaches, underframe, pantograph, make_box((x, 0, height + 1.5), (0.3, 1.6, 0.08))]))
    ]


def _make_coach_body(rear: float, front: float, height: float, rake: float) -> Mesh:
    layers = [(0.28, rear, front, 1.25), (1.2, rear, front, 1.26)]
    layers += [(height - 0.25, rear + rake / 2, front - rake, 1.22), (height, rear + rake, front - 2 * rake, 1.02)]
    return make_layered_solid(layers, chamfer=0.15 + rake / 2)


def make_wheels(
    axles: tuple[float, ...], half_width: float, wheel_radius: float, tyre_width: float = 0.28
) -> list[Mesh]:
    y = half_width - tyre_width / 2
    return [make_wheel(x, side * y, wheel_radius, tyre_width) for x in axles for side in (-1, 1)]


def make_tall_mirrors(front: float, half_width: float) -> list[Mesh]:
    return [make_box((front - 0.35, side * (half_width + 0.06), 2.05), (0.12, 0.36, 0.42)) for side in (-1, 1)]
