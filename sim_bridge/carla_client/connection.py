"""Connects to a CARLA server and checks that its version matches the client's."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sim_bridge.carla_client.errors import ClientInputError, ClientTransientError
from sim_bridge.carla_client.library import load_carla
from sim_bridge.carla_client.versions import Version, parse_version

_LARGE_MAPS = ("town11", "town12", "town13")


class CarlaServer(NamedTuple):
    """Arrives in the child as a list of its fields."""

    host: str
    port: int
    declared_version: str | None
    """From the user, for a server whose version string has no release number."""
    timeout_s: float

    def __str__(self) -> str:
        return f"carla://{self.host}:{self.port}"

    @contextmanager
    def connect(self) -> Iterator[tuple[Any, Version]]:
        """Yields a client and the server's version. The client reports nearly every failure as a RuntimeError."""
        try:
            client = load_carla().Client(self.host, self.port, worker_threads=2)
            client.set_timeout(self.timeout_s)
            yield client, self._check_version(client)
        except RuntimeError as error:
            cause = " ".join(str(error).split(", make sure")[0].split())
            raise ClientTransientError(
                f"{self}: {cause}; check that the server is running and that ports {self.port} and {self.port + 1} "
                "are open, then run again to resume"
            ) from None

    def validate_map(self, map_name: str) -> None:
        if map_name.rpartition("/")[2].lower() in _LARGE_MAPS:
            raise ClientInputError(
                f"{self}: {map_name} is a large map, on which box locations are wrong; choose another town"
            )

    def _check_version(self, client: Any) -> Version:
        """Must precede `get_world`, which aborts the process on the stream format of another release."""
        server_version = client.get_server_version()
        client_version = client.get_client_version()
        version = parse_version(server_version) or parse_version(self.declared_version or "")
        if not version:
            raise ClientInputError(
                f"{self}: reports version {server_version!r}, which has no release number; "
                f"set --carla-version, for example to {client_version}"
            )
        if server_version != client_version and version != parse_version(client_version):
            raise ClientInputError(
                f"{self}: is CARLA {server_version} but the installed client is {client_version}; give an interpreter "
                "that has the server's client in SCENEMILL_CARLA_PYTHON, or to `scenemill simulators add --python`"
            )
        return version


def iter_town_names(server_fields: list[Any]) -> Generator[str, None, None]:
    with CarlaServer(*server_fields).connect() as (client, _):
        for map_path in client.get_available_maps():
            yield map_path.rpartition("/")[2]
