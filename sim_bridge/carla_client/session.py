"""One capture on a CARLA server: acquire the world, record drives, and restore the world."""

import itertools
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sim_bridge.carla_client.actors import WorldReader
from sim_bridge.carla_client.connection import CarlaServer
from sim_bridge.carla_client.drive import Drive, DriveContext
from sim_bridge.carla_client.errors import ClientError
from sim_bridge.carla_client.journal import ChangeJournal
from sim_bridge.carla_client.messages import CaptureRequest, RawFrame, SessionHeader

TICK_INTERVAL_S = 0.1
_MAP_LOAD_TIMEOUT_S = 180.0


def record_session(
    server_fields: list[Any], request: CaptureRequest
) -> Generator[SessionHeader | RawFrame, None, None]:
    """Yields a header, and then the frames."""
    server = CarlaServer(*server_fields)
    journal = ChangeJournal(Path(request["journal_path"]))
    with server.connect() as (client, version), _acquire_world(server, client, journal, request["town"]) as world:
        reader = WorldReader(world)
        context = DriveContext(request, client, world, world.get_map(), server.timeout_s, journal, reader, Counter())
        yield SessionHeader(version=version, scenery=reader.scenery)
        index = request["start_index"]
        while index < request["stop_index"]:
            with ExitStack() as teardown:
                drive = Drive(context, index)
                drive.start(teardown)
                for frame in itertools.islice(drive.iter_frames(), request["stop_index"] - index):
                    yield frame
                    index += 1


def is_in_use(world: Any) -> bool:
    """A synchronous server that advances is ticked by a client. One that does not was only left in that mode."""
    with suppress(RuntimeError):
        return world.get_settings().synchronous_mode and world.wait_for_tick(2.0) is not None
    return False


@contextmanager
def _acquire_world(server: CarlaServer, client: Any, journal: ChangeJournal, town: str | None) -> Iterator[Any]:
    world = client.get_world()
    if is_in_use(world):
        raise ClientError(f"{server}: another client is ticking this server; it supports one capture at a time")
    journal.roll_back_changes(client)
    server.validate_map(town or world.get_map().name)
    journal.record_settings(world.get_settings())
    try:
        settings = world.get_settings()
        settings.synchronous_mode = True
        settings.fixed_delta_seconds = TICK_INTERVAL_S
        settings.no_rendering_mode = False
        world.apply_settings(settings)
        if town:
            client.set_timeout(_MAP_LOAD_TIMEOUT_S)
            world = client.load_world(town, reset_settings=False)
            client.set_timeout(server.timeout_s)
        if hasattr(world, "set_annotations_traverse_translucency"):
            world.set_annotations_traverse_translucency(False)
        yield world
    finally:
        journal.roll_back_changes(client)
