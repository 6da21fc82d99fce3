"""Records changes to a CARLA server on disk, so that they can be rolled back even after a crash."""

import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

from sim_bridge.carla_client.connection import CarlaServer
from sim_bridge.carla_client.library import load_carla

ACTOR_ROLE_NAME = "scenemill"
_MODIFIED_SETTINGS = ("synchronous_mode", "no_rendering_mode", "fixed_delta_seconds")


class ChangeJournal:
    """A JSON file with the server's original settings, and the ids of the `actors` spawned in `episode`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def record_settings(self, settings: Any) -> None:
        """Start a new record."""
        self._write_record({name: getattr(settings, name) for name in _MODIFIED_SETTINGS} | {"actors": []})

    def record_actors(self, world: Any, actor_ids: list[int]) -> None:
        record = self._read_record()
        self._write_record(record | {"episode": world.id, "actors": record["actors"] + actor_ids})

    def destroy_actors(self, client: Any, world: Any) -> None:
        """Destroy the recorded actors in reverse spawn order. In another episode, the same ids are other actors."""
        record = self._read_record()
        if record["actors"] and record["episode"] == world.id:
            commands = [load_carla().command.DestroyActor(actor_id) for actor_id in reversed(record["actors"])]
            client.apply_batch_sync(commands)
        self._write_record(record | {"actors": []})

    def roll_back_changes(self, client: Any) -> None:
        if not self._path.exists():
            return
        world = client.get_world()
        try:
            self.destroy_actors(client, world)
        finally:
            settings = world.get_settings()
            record = self._read_record()
            for name in _MODIFIED_SETTINGS:
                setattr(settings, name, record[name])
            world.apply_settings(settings)
        self._path.unlink()

    def _read_record(self) -> dict[str, Any]:
        return json.loads(self._path.read_text())

    def _write_record(self, record: dict[str, Any]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self._path.with_suffix(".partial")
        temporary_path.write_text(json.dumps(record))
        temporary_path.replace(self._path)


def roll_back_after_crash(server_fields: list[Any], journal_path: str) -> Generator[None, None, None]:
    with CarlaServer(*server_fields).connect() as (client, _):
        ChangeJournal(Path(journal_path)).roll_back_changes(client)
    yield
