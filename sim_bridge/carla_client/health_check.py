"""Read-only checks of the CARLA client and a server."""

import platform
from collections.abc import Generator
from typing import Any

from sim_bridge.carla_client.actors import group_blueprints_by_class
from sim_bridge.carla_client.connection import CarlaServer
from sim_bridge.carla_client.errors import ClientError
from sim_bridge.carla_client.library import load_carla
from sim_bridge.carla_client.rig import CAMERA_BLUEPRINTS
from sim_bridge.carla_client.session import is_in_use


def describe_client() -> Generator[str, None, None]:
    yield f"loads from {load_carla().__file__} on Python {platform.python_version()}"


def describe_server(server_fields: list[Any]) -> Generator[str, None, None]:
    server = CarlaServer(*server_fields)
    with server.connect() as (client, _):
        world = client.get_world()
        carla_map = world.get_map()
        blueprint_ids = {blueprint.id for blueprint in world.get_blueprint_library()}
        if missing_ids := [camera_id for camera_id in CAMERA_BLUEPRINTS if camera_id not in blueprint_ids]:
            raise ClientError(f"{server}: lacks {', '.join(missing_ids)}; use CARLA 0.9.13 or later")
        server.validate_map(carla_map.name)
        if not world.get_settings().synchronous_mode:
            state = "free"
        elif is_in_use(world):
            state = "in use by another client"
        else:
            state = "left in synchronous mode, which a capture can take over"
        blueprint_counts = ", ".join(
            f"{len(blueprints)} {class_name}"
            for class_name, blueprints in sorted(group_blueprints_by_class(world).items())
        )
        yield (
            f"CARLA {client.get_server_version()}, {state}; map {carla_map.name} with "
            f"{len(carla_map.get_spawn_points())} spawn points; blueprints: {blueprint_counts}"
        )
