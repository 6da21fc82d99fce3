"""The `carla://HOST:PORT` source."""

import getpass
import socket
import tempfile
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from scenemill.config.recipe import MAX_ACTORS, TrafficMode
from scenemill.core.camera import CameraRanges
from scenemill.core.frame import Frame
from scenemill.core.schema import compute_digest, suggest_choice
from scenemill.core.seeds import make_rng
from scenemill.core.source_classes import FIXTURES
from scenemill.errors import InputError, ScenemillError, TransientError
from scenemill.runtime.child_process import SubprocessCrashError
from scenemill.runtime.outputs import acquire_file_lock
from scenemill.runtime.progress import logger
from sim_bridge.carla_client.connection import iter_town_names
from sim_bridge.carla_client.drivers import LaneFollowingDriver, TrafficDriver, TrafficManagerDriver
from sim_bridge.carla_client.journal import roll_back_after_crash
from sim_bridge.carla_client.messages import CaptureRequest, StageRequest
from sim_bridge.carla_client.session import record_session
from sim_bridge.carla_process import iter_in_carla_client
from sim_bridge.libraries import load_open3d
from sim_bridge.live.decoding import FrameDecoder
from sim_bridge.live.server import parse_server_url
from sim_bridge.source import SimulatedSource, SourceConfig

TRAFFIC_DRIVERS: dict[TrafficMode, type[TrafficDriver]] = {
    "lanes": LaneFollowingDriver,
    "manager": TrafficManagerDriver,
}
_MAX_CRASHES_WITH_NAVIGATION = 2
"""After this many consecutive crashes, a drive's walkers are stationary: CARLA's walker manager can segfault."""
_MAX_CONSECUTIVE_CRASHES = 4


class LiveCarlaSource(SimulatedSource):
    supported_options = (
        *("camera", "rig", "mix", "stage", "carla_version"),
        *("town", "traffic", "traffic_port", "vehicles", "walkers"),
    )
    static_classes = FIXTURES
    # A resumed capture starts a new drive, seeded by its first index.
    supports_random_access = False

    def __init__(self, config: SourceConfig) -> None:
        self.server = parse_server_url(config.capture.source, config.capture.carla_version)
        self.exclusive_resource = f"simulator {self.server}"
        super().__init__(config, str(self.server))
        if self.capture.rig and self.capture.camera != CameraRanges():
            raise InputError(f"{self.server}: `rig` replaces `camera`; move the keys of `camera` to the rig's entries")

    def iter_frames(self, indices: range) -> Generator[Frame, None, None]:
        if not indices:
            return
        server_key = self._compute_server_key()
        load_open3d()  # Before the server is modified, because the import is slow and can fail.
        lock_path = Path(tempfile.gettempdir(), f"scenemill-{getpass.getuser()}-carla-{server_key}.lock")
        busy_message = f"{self.server}: another capture is using this server; wait for it, or use another server"
        with acquire_file_lock(lock_path, busy_message):
            request = self._build_request(indices, self.config.work_directory / "carla" / f"{server_key}.json")
            yield from self._record_sessions(request)

    def _record_sessions(self, request: CaptureRequest) -> Generator[Frame, None, None]:
        """After a crash of the client, restores the server and continues with another drive."""
        consecutive_crash_count = 0
        while request["start_index"] < request["stop_index"]:
            seed_rng = make_rng("drive", self.config.seed, consecutive_crash_count)
            request["seed"] = seed_rng.integers(1 << 32, size=4).tolist()
            request["navigates_in_first_drive"] = consecutive_crash_count < _MAX_CRASHES_WITH_NAVIGATION
            try:
                with closing(self._call_client(record_session, request=request)) as replies:
                    decoder = FrameDecoder(next(replies), self.diagnostics)
                    request["town"] = None
                    for raw_frame in replies:
                        yield decoder.decode_frame(raw_frame)
                        request["start_index"] += 1
                        consecutive_crash_count = 0
            except SubprocessCrashError as error:
                # If the rollback also fails, the journal remains and the next session rolls it back.
                with suppress(ScenemillError):
                    list(self._call_client(roll_back_after_crash, journal_path=request["journal_path"]))
                self.diagnostics["client crashes"] += 1
                consecutive_crash_count += 1
                if consecutive_crash_count == _MAX_CONSECUTIVE_CRASHES:
                    raise TransientError(
                        f"{self.server}: in the carla client, {error}, {consecutive_crash_count} times in a row; "
                        "restart the server, then run again to resume after the stored frames"
                    ) from None
                logger.warning("%s: in the carla client, %s; starting a new drive", self.server, error)

    def _call_client(self, function: Callable[..., Any], **arguments: object) -> Generator[Any, None, None]:
        return iter_in_carla_client(function, self.config.carla_python, server_fields=self.server, **arguments)

    def _build_request(self, indices: range, journal_path: Path) -> CaptureRequest:
        capture = self.capture
        return CaptureRequest(
            journal_path=str(journal_path.absolute()),
            town=self._resolve_town(capture.town) if capture.town else None,
            start_index=indices.start,
            stop_index=indices.stop,
            seed=[],
            size=self.size,
            cameras=[dict(camera) for camera in capture.rig or [capture.camera]],
            mix=dict(capture.mix),
            vehicle_count=capture.vehicles,
            walker_count=min(MAX_ACTORS, round(capture.walkers * capture.mix.person)),
            navigates_in_first_drive=True,
            driver_class_name=TRAFFIC_DRIVERS[capture.traffic].__name__,
            traffic_port=capture.traffic_port,
            stage=[
                StageRequest(
                    class_name=entry.class_name, distance=entry.distance, where=entry.where, fraction=entry.fraction
                )
                for entry in capture.stage or ()
            ],
        )

    def _resolve_town(self, requested_name: str) -> str:
        towns = {name.lower(): name for name in self._call_client(iter_town_names)}
        if requested_name.lower() not in towns:
            suggestion = suggest_choice(requested_name, sorted(towns.values()))
            raise InputError(f"{self.server}: has no town {requested_name!r}; {suggestion}")
        return towns[requested_name.lower()]

    def _compute_server_key(self) -> str:
        """Hashes the IP address, so that all host names of a server give the same key."""
        try:
            return compute_digest(socket.gethostbyname(self.server.host), self.server.port)
        except (OSError, UnicodeError):
            raise InputError(f"{self.server}: cannot resolve the host {self.server.host!r}; check its name") from None
