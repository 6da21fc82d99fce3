"""The command that checks an installation."""

from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.output import print_result


def run_diagnostics(
    simulator: Annotated[
        str | None, typer.Argument(metavar="[carla://HOST:PORT]", help="A CARLA server to check too.")
    ] = None,
    carla_version: options.CarlaVersion = None,
    carla_python: options.CarlaPython = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Check the database, storage, device and libraries. Exits 1 if any check fails."""
    from workers.services import doctor

    result = doctor.run_diagnostics(device, simulator, carla_version, carla_python)
    lines = [f"{'ok' if check.ok else 'FAILED':6} {name}: {check.detail}" for name, check in result.checks.items()]
    print_result(result.model_dump(mode="json"), as_json, lines)
    raise typer.Exit(0 if result.ok else 1)
