"""Diagnostics of this installation and, optionally, of a CARLA server."""

from collections.abc import Callable

from scenemill.errors import ScenemillError
from sim_bridge.carla_client.health_check import describe_client, describe_server
from sim_bridge.carla_process import iter_in_carla_client
from sim_bridge.libraries import load_open3d
from sim_bridge.live.server import parse_server_url
from workers.context import JobContext
from workers.queue.broker import Broker
from workers.services.views import ServiceResult
from workers.store.settings import read_settings


class DiagnosticResult(ServiceResult):
    ok: bool
    detail: str


class DiagnosticsResult(ServiceResult):
    ok: bool
    checks: dict[str, DiagnosticResult]


def run_diagnostics(
    device: str, simulator: str | None, carla_version: str | None, carla_python: str | None
) -> DiagnosticsResult:
    context = JobContext(device)
    checks: dict[str, Callable[[], object]] = {}
    checks["database"] = lambda: context.store.engine.url
    checks["storage"] = lambda: context.store.files.check_access()
    if broker_url := read_settings().broker_url:
        checks["broker"] = lambda: Broker(broker_url).check_connection()
    checks["device"] = lambda: context.device_config
    checks["open3d"] = lambda: load_open3d().__version__
    checks["carla client"] = lambda: "".join(iter_in_carla_client(describe_client, carla_python))
    if simulator:
        server = parse_server_url(simulator, carla_version)
        checks["carla server"] = lambda: "".join(
            iter_in_carla_client(describe_server, carla_python, server_fields=server)
        )
    results = {name: _run_check(check) for name, check in checks.items()}
    return DiagnosticsResult(ok=all(result.ok for result in results.values()), checks=results)


def _run_check(check: Callable[[], object]) -> DiagnosticResult:
    try:
        return DiagnosticResult(ok=True, detail=str(check()))
    except (OSError, ScenemillError) as error:
        return DiagnosticResult(ok=False, detail=str(error))
