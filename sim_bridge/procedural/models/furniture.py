"""Lamps, signs, lights and fences. Upright ones face -x, and any arm extends towards +y."""

import numpy as np

from sim_bridge.procedural.mesh import (
    Mesh,
    MeshModel,
    make_box,
    make_ellipsoid,
    make_tube,
    make_tube_chain,
    merge_meshes,
)


def make_street_lamp(rng: np.random.Generator) -> MeshModel:
    height, arm_length = rng.uniform(5, 9.5), rng.choice([0, 0.8, 1.4, 2.2])
    points = [
        (0, 0, 0),
        (0, 0, 1.3),
        (0, 0, height - 0.5),
        (0, 0.3 * arm_length, height),
        (0, arm_length, height + 0.15),
    ]
    lantern = make_ellipsoid(points[-1], (0.2, 0.45, 0.12) if arm_length else (0.22, 0.22, 0.3), 6)
    return [("pole", merge_meshes([make_tube_chain(points, [0.125, 0.095, 0.07, 0.06, 0.06]), lantern]))]


def make_utility_pole(rng: np.random.Generator) -> MeshModel:
    height = rng.uniform(6.5, 9)
    return [
        (
            "pole",
            merge_meshes([_make_post(height, 0.13), make_box((0, 0, height - 0.5), (0.1, rng.uniform(0.2, 1.8), 0.1))]),
        )
    ]


def make_bollard(rng: np.random.Generator) -> MeshModel:
    return [("pole", _make_post(rng.uniform(0.8, 1.2), rng.uniform(0.06, 0.1)))]


def make_road_sign(rng: np.random.Generator) -> MeshModel:
    height, radius = rng.uniform(2.2, 3.3), rng.uniform(0.3, 0.5)
    side_count = rng.choice([3, 4, 8, 14, 14, 0, 0])  # Triangle, diamond, stop sign, disc, plate.
    if side_count:
        plates = [
            make_tube(
                (-0.1, 0, height),
                (-0.07, 0, height),
                radius * (1.3 if side_count < 5 else 1),
                side_count=int(side_count),
            )
        ]
    else:
        plates = [make_box((-0.08, 0, height), (0.04, *rng.uniform(0.45, 1.0, 2)))]
    if rng.random() < 0.35:
        plates.append(make_box((-0.08, 0, height - radius - 0.25), (0.04, 0.6, rng.uniform(0.25, 0.5))))
    return [("pole", _make_post(height + rng.choice([0, 0, 0.8]), 0.055)), ("traffic sign", merge_meshes(plates))]


def make_direction_board(rng: np.random.Generator) -> MeshModel:
    width, board_height, bottom = rng.uniform(0.9, 2.2), rng.uniform(0.8, 2.0), rng.uniform(0.8, 2.4)
    posts = merge_meshes(_make_post(bottom + board_height, 0.06, y) for y in (-0.35 * width, 0.35 * width))
    return [
        ("pole", posts),
        ("traffic sign", make_box((-0.09, 0, bottom + board_height / 2), (0.05, width, board_height))),
    ]


def make_wall_sign(rng: np.random.Generator) -> MeshModel:
    width, board_height = rng.uniform(0.5, 1.1, 2)
    return [("traffic sign", make_box((0, width / 2 + 0.1, rng.uniform(2.7, 4.4)), (0.08, width, board_height)))]


def make_traffic_light(rng: np.random.Generator) -> MeshModel:
    def make_signal_head(y: float, z: float) -> tuple[str, Mesh]:
        return "traffic light", make_box((-0.2, y, z), (0.3, rng.uniform(0.34, 0.55), rng.uniform(0.95, 1.25)))

    if rng.random() < 0.7:
        return [("pole", _make_post(3.4, 0.07)), make_signal_head(0, 2.9)]
    arm_length = rng.uniform(3, 6)
    mast = make_tube_chain([(0, 0, 0), (0, 0, 5.2), (0, 1, 6), (0, arm_length, 6.1)], [0.12, 0.1, 0.08, 0.06])
    return [("pole", mast), make_signal_head(0, 2.9), make_signal_head(arm_length, 5.8)]


def make_mast_arm_signal(rng: np.random.Generator) -> MeshModel:
    """Signal heads and a street name that hang above the lanes, or one head on a post."""
    if rng.random() < 0.4:
        return [("pole", _make_post(4.2, 0.08)), ("traffic light", make_box((-0.2, 0, 3.6), (0.3, 0.4, 1.05)))]
    arm_length, height = rng.uniform(4.5, 10), rng.uniform(5.8, 6.8)
    arm = make_tube_chain(
        [(0, 0, height - 1.3), (0, 0.4 * arm_length, height - 0.2), (0, arm_length, height)], [0.1, 0.08, 0.06]
    )
    head_size = (0.35, rng.uniform(0.4, 0.6), rng.uniform(1.05, 1.3))
    positions = [(y, height - 0.55) for y in np.arange(arm_length, 2.5, -3.3)] + [(0.35, 3.2)]
    model = [("pole", merge_meshes([_make_post(height + rng.choice([0, 2.5]), 0.14), arm]))]
    model += [("traffic light", make_box((-0.2, y, z), head_size)) for y, z in positions]
    if rng.random() < 0.6:
        model.append(("traffic sign", make_box((-0.15, 1.6, height - 0.9), (0.04, rng.uniform(0.9, 1.9), 0.45))))
    return model


def make_highway_lamp(rng: np.random.Generator) -> MeshModel:
    height, arm_length = rng.uniform(9, 13), rng.uniform(1.8, 3.5)
    points = [(0, 0, 0), (0, 0, height - 1), (0, 0.4 * arm_length, height - 0.2), (0, arm_length, height)]
    lantern = make_ellipsoid(points[-1], (0.2, 0.5, 0.13), 6)
    return [("pole", merge_meshes([make_tube_chain(points, [0.15, 0.09, 0.07, 0.06]), lantern]))]


def make_sign_gantry(span: float, rng: np.random.Generator) -> MeshModel:
    """Direction boards on a truss that extends `span` metres towards +y, or on a shorter cantilever."""
    is_cantilever = rng.random() < 0.35
    span = min(span, 8) if is_cantilever else span
    frame = [_make_post(7.6, 0.22, y) for y in ([0] if is_cantilever else [0, span])]
    frame += [make_tube((0, 0, z), (0, span, z), 0.11) for z in (6.3, 7.4)]
    board_count = 1 if is_cantilever else min(int(span / 5), int(rng.integers(1, 4)))
    model = [("pole", merge_meshes(frame))]
    for y in 4.8 + 4.6 * np.arange(board_count):
        board_size = (0.08, rng.uniform(3.2, 4.4), rng.uniform(2, 3.4))
        model.append(("traffic sign", make_box((-0.3, y, 5.6 + board_size[2] / 2), board_size)))
    return model


def make_price_board(rng: np.random.Generator) -> MeshModel:
    """An advertisement, which datasets do not label as a traffic sign."""
    height = rng.uniform(5, 8)
    return [("pole", _make_post(height, 0.15)), ("static", make_box((0, 0, height), (0.35, 2, rng.uniform(2, 3))))]


def make_fence(rng: np.random.Generator) -> MeshModel:
    """3 m long and 1 m high. Solid, because datasets label a fence together with its gaps."""
    return [
        (
            "fence",
            merge_meshes(
                [make_box((0, 0, 0.35), (3.05, 0.05, 1.3)), make_box((1.5, 0, 0.5), (0.1, 0.1, rng.uniform(1, 1.2)))]
            ),
        )
    ]


def make_wall(rng: np.random.Generator) -> MeshModel:
    """3 m long and 1 m high."""
    return [
        (
            "wall",
            merge_meshes(
                [make_box((0, 0, 0.35), (3.1, 0.3, 1.3)), make_box((1.4, 0, 0.5), (0.4, 0.4, rng.uniform(0.8, 1.2)))]
            ),
        )
    ]


def _make_post(height: float, radius: float, y: float = 0.0) -> Mesh:
    return make_tube((0, y, -0.2), (0, y, height), radius)
