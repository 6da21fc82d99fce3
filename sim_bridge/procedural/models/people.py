"""Pedestrians, two-wheelers and their riders."""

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

Point3D = tuple[float, float, float]


def make_pedestrian(rng: np.random.Generator) -> MeshModel:
    stride = rng.uniform(0.1, 0.4) if rng.random() < 0.75 else 0.03
    legs, arms = [], []
    for side, swing in ((1, stride), (-1, -stride)):
        foot_height = 0.12 if swing < -0.2 else 0.0
        legs.append(
            ((0.55 * swing + 0.04, side * 0.1, 0.5), (swing, side * rng.uniform(0.07, 0.13), 0.06 + foot_height))
        )
        is_arm_raised = rng.random() < 0.2
        hand = (0.25, side * 0.16, 1.2) if is_arm_raised else (0.05 - 0.7 * swing, side * 0.27, 0.82)
        arms.append(((-0.35 * swing, side * 0.26, 1.1), hand))
    parts = [_make_body((0, 0, 0.92), rng.uniform(0, 0.06), legs, arms, rng)]
    if rng.random() < 0.35:  # A coat or a skirt.
        parts.append(
            make_layered_solid([(rng.uniform(0.5, 0.75), -0.18, 0.18, 0.24), (1.1, -0.14, 0.14, 0.2)], chamfer=0.5)
        )
    if rng.random() < 0.25:  # A shopping bag.
        parts.append(make_box((0, rng.choice([-0.31, 0.31]), 0.62), (0.34, 0.14, 0.36)))
    return [("person", merge_meshes(parts))]


def make_bicycle(rng: np.random.Generator) -> MeshModel:
    crank, saddle, stem = (-0.1, 0, 0.3), (-0.27, 0, 0.95), (0.36, 0, 1.02)
    frame = make_tube_chain([(0.54, 0, 0.35), stem, crank, saddle, (-0.54, 0, 0.35)], [0.035] * 5)
    parts = [frame, make_tube(saddle, stem, 0.03), make_tube((0.36, -0.29, 1.03), (0.36, 0.29, 1.03), 0.03)]
    parts += [make_wheel(x, 0, 0.35, 0.09) for x in (-0.54, 0.54)]
    if rng.random() < 0.4:  # A basket, or panniers.
        parts.append(
            make_box((0.58, 0, 0.88), (0.3, 0.36, 0.26))
            if rng.random() < 0.5
            else make_box((-0.6, 0, 0.6), (0.35,) * 3)
        )
    return [("bicycle", merge_meshes(parts))]


def make_motorcycle(rng: np.random.Generator) -> MeshModel:
    body_scale = rng.uniform(0.85, 1.2)
    parts = [
        *(make_wheel(x, 0, 0.3, 0.17) for x in (-0.68, 0.7)),
        make_ellipsoid((0.05, 0, 0.55), (0.55, 0.24 * body_scale, 0.36)),
        make_ellipsoid((-0.55, 0, 0.76), (0.48, 0.19 * body_scale, 0.15)),
        make_ellipsoid((0.55, 0, 0.9), (0.2, 0.2 * body_scale, 0.3 * body_scale)),
        make_tube((0.7, 0, 0.3), (0.42, 0, 1.0), 0.08),
        make_tube_chain([(0.42, -0.34, 1.2), (0.36, -0.3, 1.03), (0.36, 0.3, 1.03), (0.42, 0.34, 1.2)], [0.04] * 4),
    ]
    if rng.random() < 0.4:  # A top box.
        parts.append(make_box((-0.85, 0, 1.02), (0.36, 0.42, 0.3)))
    return [("motorcycle", merge_meshes(parts))]


def make_cyclist(rng: np.random.Generator) -> MeshModel:
    crank = rng.uniform(0, 2 * np.pi)
    legs: list[tuple[Point3D, Point3D]] = []
    for side in (1, -1):
        forward, up = side * 0.17 * np.cos(crank), side * 0.17 * np.sin(crank)
        legs.append(((0.06 + 0.4 * up, side * 0.17, 0.75 + 0.7 * up), (forward - 0.1, side * 0.14, 0.34 + up)))
    return [*make_bicycle(rng), _make_rider((-0.27, 0, 1.0), legs, rng)]


def make_motorcyclist(rng: np.random.Generator) -> MeshModel:
    legs = [((0.15, side * 0.27, 0.8), (-0.05, side * 0.27, 0.35)) for side in (1, -1)]
    return [*make_motorcycle(rng), _make_rider((-0.28, 0, 0.9), legs, rng)]


def _make_rider(hips: Point3D, legs: list[tuple[Point3D, Point3D]], rng: np.random.Generator) -> tuple[str, Mesh]:
    arms = [((0.12, side * 0.28, 1.22), (0.36, side * 0.26, 1.06)) for side in (1, -1)]
    return "rider", _make_body(hips, rng.uniform(0.1, 0.35), legs, arms, rng)


def _make_body(
    hips: Point3D,
    lean: float,
    legs: list[tuple[Point3D, Point3D]],
    arms: list[tuple[Point3D, Point3D]],
    rng: np.random.Generator,
) -> Mesh:
    """`legs` are (knee, ankle) and `arms` (elbow, hand), left first; `lean` moves the shoulders forward."""
    x, _, z = hips
    body_scale = rng.uniform(1.0, 1.25)
    neck_x = x + lean
    neck_z = z + (0.56**2 - lean**2) ** 0.5
    rings = ((z - 0.1, x, 0.12, 0.18), (neck_z - 0.1, neck_x, 0.13, 0.21), (neck_z + 0.02, neck_x, 0.08, 0.1))
    parts = [
        make_layered_solid(
            [
                (z, x - half_depth * body_scale, x + half_depth * body_scale, half_width * body_scale)
                for z, x, half_depth, half_width in rings
            ],
            chamfer=0.45,
        ),
        make_ellipsoid((neck_x + 0.03, 0, neck_z + 0.13), (0.115, 0.1, 0.145)),
    ]
    for side, (knee, ankle), (elbow, hand) in zip((1, -1), legs, arms, strict=True):
        parts.append(
            make_tube_chain([(x, side * 0.09, z), knee, ankle], [0.11 * body_scale, 0.085 * body_scale, 0.065])
        )
        parts.append(make_box((ankle[0] + 0.05, ankle[1], ankle[2] - 0.02), (0.26, 0.11, 0.09)))
        parts.append(
            make_tube_chain([(neck_x, side * 0.19 * body_scale, neck_z - 0.08), elbow, hand], [0.07, 0.062, 0.048])
        )
    if rng.random() < 0.3:  # A rucksack.
        parts.append(make_ellipsoid((x + lean / 2 - 0.2, 0, z + 0.3), (0.15, 0.18, 0.25), 6))
    return merge_meshes(parts)
