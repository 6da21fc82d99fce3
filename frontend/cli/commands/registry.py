"""Operator commands: API tokens, and the datasets and simulators that queued jobs may reference."""

import os
from typing import Annotated, Literal

import typer

from frontend.cli import options
from frontend.cli.options import drop_unset_options, parse_assignments
from frontend.cli.output import format_rows, print_result

RegistrationKind = Literal["datasets", "simulators"]
TeamOption = Annotated[str | None, typer.Option(help="Created if it does not exist.", show_default="SCENEMILL_TEAM")]
InPlaceOption = Annotated[
    bool, typer.Option("--in-place", help="Do not copy it into storage; every worker has this path.")
]


def add_dataset(
    name: options.Name,
    dataset: options.Dataset,
    team: TeamOption = None,
    labels: options.Labels = None,
    in_place: InPlaceOption = False,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Images without masks, for styles.")] = False,
    as_json: options.Json = False,
) -> None:
    """Register a dataset, for recipes to use as NAME or NAME@SPLIT."""
    from workers.services import access, registration

    result = registration.add_dataset(access.open_store(team), name, dataset, labels, in_place, unlabelled)
    document = result.model_dump(mode="json")
    counts = ", ".join(f"{count} in {split}" for split, count in document["splits"].items())
    print_result(document, as_json, [f"Dataset {name} has images: {counts}."])


def add_simulator(
    name: options.Name,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="carla://HOST:PORT, opendrive:FILE or a recording.")],
    team: TeamOption = None,
    carla_version: options.CarlaVersion = None,
    carla_python: options.CarlaPython = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="traffic, traffic_port.")
    ] = None,
    in_place: InPlaceOption = False,
    as_json: options.Json = False,
) -> None:
    """Register a source, for recipes to capture from as NAME."""
    from workers.services import access, registration

    values = parse_assignments(settings) | drop_unset_options(carla_version=carla_version)
    result = registration.add_simulator(access.open_store(team), name, source, values, in_place, carla_python)
    print_result(result.model_dump(mode="json"), as_json, [f"Recipes can now capture from {name}."])


def list_datasets(team: TeamOption = None, as_json: options.Json = False) -> None:
    """List the registered datasets."""
    _list_registrations("datasets", team, as_json)


def list_simulators(team: TeamOption = None, as_json: options.Json = False) -> None:
    """List the registered simulators."""
    _list_registrations("simulators", team, as_json)


def remove_dataset(name: options.Name, team: TeamOption = None, as_json: options.Json = False) -> None:
    """Unregister a dataset, and delete its copy in storage."""
    _remove_registration("datasets", name, team, as_json)


def remove_simulator(name: options.Name, team: TeamOption = None, as_json: options.Json = False) -> None:
    """Unregister a simulator, and delete its copy in storage."""
    _remove_registration("simulators", name, team, as_json)


def create_token(
    team: Annotated[str | None, typer.Argument(metavar="[TEAM]", show_default="SCENEMILL_TEAM")] = None,
    name: Annotated[str, typer.Option(help="Distinguishes it from the team's other tokens.")] = "",
    from_env: Annotated[bool, typer.Option("--from-env", help="Accept SCENEMILL_TOKEN; print no secret.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a new token. It is never shown again, and from now on the API requires a token from every caller."""
    from workers.services import access

    secret = os.environ.get("SCENEMILL_TOKEN", "") if from_env else None
    created = access.create_token(access.open_store(team), name, secret)
    if from_env:
        summary = f"Token {created.id} belongs to team {created.team}."
        print_result(created.model_dump(mode="json", exclude={"token"}), as_json, [summary])
    else:
        print_result(created.model_dump(mode="json"), as_json, [created.token])


def list_tokens(as_json: options.Json = False) -> None:
    """List every team's tokens."""
    from workers.services import access

    rows = [token.model_dump(mode="json") for token in access.list_tokens(access.open_store())]
    print_result({"tokens": rows}, as_json, format_rows(rows, "id", "team", "name", "revoked"))


def revoke_token(
    token_id: Annotated[int, typer.Argument(metavar="ID", min=0, max=1 << 30)], as_json: options.Json = False
) -> None:
    """Reject a token from now on."""
    from workers.services import access

    access.revoke_token(access.open_store(), token_id)
    print_result({"revoked": token_id}, as_json, [f"Revoked token {token_id}."])


def _list_registrations(kind: RegistrationKind, team: str | None, as_json: bool) -> None:
    from workers.services import access, registration

    rows = [entry.model_dump(mode="json") for entry in registration.list_registrations(access.open_store(team), kind)]
    print_result({kind: rows}, as_json, format_rows(rows, "name", "format", "copied", "from"))


def _remove_registration(kind: RegistrationKind, name: str, team: str | None, as_json: bool) -> None:
    from workers.services import access, registration

    registration.remove_registration(access.open_store(team), kind, name)
    print_result({"removed": name}, as_json, [f"Removed {name}."])
