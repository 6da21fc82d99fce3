"""Paved plots that the camera can enter: shops with car parks, and petrol stations."""

import numpy as np

from sim_bridge.procedural.markings import make_line_marking
from sim_bridge.procedural.mesh import make_box
from sim_bridge.procedural.models import buildings, furniture
from sim_bridge.procedural.occupancy_grid import BUILDING, OCCUPIED, ROAD, SIDEWALK
from sim_bridge.procedural.road_network import Polyline, Pose
from sim_bridge.procedural.town import Town

_MIN_LOT_LENGTH_M = 20
_LOT_DEPTH_M = 19
_STALL_WIDTH_M = 2.7


def try_add_shops(town: Town, frontage: Polyline, start: float, end: float) -> bool:
    """Two rows of parking stalls with an aisle between them, in front of a flat-roofed building."""
    lot = _try_add_lot(town, frontage, start, end, aisle_offset=9.5)
    if not lot:
        return False
    rng = town.rng
    front, length = lot
    occupied_fraction = rng.uniform(0.3, 0.9)
    for forward in np.arange(-length / 2 + 1, length / 2 - _STALL_WIDTH_M, _STALL_WIDTH_M):
        for right in (3.6, 15.5):
            ends = [front.apply_offset(forward, right + offset)[:3] for offset in (-2.5, 2.5)]
            town.network.markings.append(make_line_marking(np.array(ends), 0.12))
            if town.sample_bernoulli(occupied_fraction):
                turn = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.03)
                _try_add_car(town, front.apply_offset(forward + _STALL_WIDTH_M / 2, right, turn))
    for side in (-1, 1):
        town.add_model(town.sample_model(furniture.make_street_lamp), front.apply_offset(side * 0.45 * length, 0.6))
    _add_lot_building(town, front, rng.uniform(0.6, 1) * length)
    return True


def try_add_petrol_station(town: Town, frontage: Polyline, start: float, end: float) -> bool:
    lot = _try_add_lot(town, frontage, start, min(end, start + 45), aisle_offset=9.5)
    if not lot:
        return False
    front, length = lot
    town.add_model(town.sample_model(buildings.make_petrol_canopy), front.apply_offset(right=9.5))
    for right in (9.5 - buildings.PUMP_OFFSET_M, 9.5 + buildings.PUMP_OFFSET_M):
        town.occupancy.try_reserve(front.apply_offset(right=right), 10, 1, blocking_flags=0, set_flags=BUILDING)
    for forward in (-3.5, 3.5):
        for right in (3.2, 7.5, 11.5, 15.8):
            if town.sample_bernoulli(0.35):
                _try_add_car(town, front.apply_offset(forward, right, town.rng.choice([0, np.pi])))
    town.add_model(town.sample_model(furniture.make_price_board), front.apply_offset(0.45 * length, 1.2))
    _add_lot_building(town, front, 0.4 * length)
    return True


def _try_add_lot(
    town: Town, frontage: Polyline, start: float, end: float, aisle_offset: float
) -> tuple[Pose, float] | None:
    """Pave a level rectangle, and add a route along it. Return the centre of its front edge, and its length."""
    first, last = frontage.interpolate_pose(start), frontage.interpolate_pose(end)
    length = float(np.hypot(last.x - first.x, last.y - first.y))
    heading = float(np.arctan2(last.y - first.y, last.x - first.x))
    front = Pose((first.x + last.x) / 2, (first.y + last.y) / 2, max(first.z, last.z) - 0.03, heading)
    center = front.apply_offset(right=_LOT_DEPTH_M / 2 + 1)
    if length < max(_MIN_LOT_LENGTH_M, 0.97 * (end - start)) or abs(first.z - last.z) > 0.4:
        return None
    if not town.occupancy.try_reserve(center, length - 2, _LOT_DEPTH_M - 2, ROAD | SIDEWALK | BUILDING, set_flags=ROAD):
        return None
    town.add_model([("road", make_box((0, -_LOT_DEPTH_M / 2, -0.5), (length, _LOT_DEPTH_M, 1)))], front)
    aisle_N3 = np.array([front.apply_offset(x, aisle_offset)[:3] for x in np.linspace(-0.5, 0.5, 12) * (length - 6)])
    town.network.routes += [Polyline(aisle_N3[:-4]), Polyline(aisle_N3[:3:-1])]
    return front, length


def _add_lot_building(town: Town, front: Pose, width: float) -> None:
    pose = front.apply_offset(right=_LOT_DEPTH_M + 6)
    if town.occupancy.try_reserve(pose, width, 10, blocking_flags=ROAD | SIDEWALK, set_flags=BUILDING):
        town.add_model(town.sample_model(buildings.make_shed), pose, (width, 12, 0.8))


def _try_add_car(town: Town, pose: Pose) -> None:
    if town.occupancy.try_reserve(pose, 4.6, 1.7, blocking_flags=BUILDING | OCCUPIED):
        town.add_model(town.sample_model(town.parameters.road_type.make_car), pose)
