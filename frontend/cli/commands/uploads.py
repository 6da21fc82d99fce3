"""Commands that upload datasets, and delete uploaded ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from frontend.cli import options
from frontend.cli.connection import open_client
from frontend.cli.output import JsonResult, make_class_table, print_result

if TYPE_CHECKING:
    from rich.table import Table

_UPLOAD_RETRY_TIMEOUT_S = 30


def upload_dataset(
    name: options.Name,
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="A zip or tar file.")],
    labels: Annotated[str | None, typer.Option(help="A built-in label set, if the archive declares none.")] = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Images without masks, for styles.")] = False,
    as_json: options.Json = False,
) -> None:
    """Send a dataset to the server, and wait for a worker to check and register it. The same command resumes."""
    client = open_client(_UPLOAD_RETRY_TIMEOUT_S)
    result = client.wait(client.upload_dataset(name, archive, labels, unlabelled)["id"])["result"]
    print_result(result, as_json, _format_checks(result))


def delete_dataset(name: options.Name, as_json: options.Json = False) -> None:
    """Delete a dataset that the team uploaded."""
    open_client().delete_dataset(name)
    print_result({"deleted": name}, as_json, [f"Deleted dataset {name}."])


def _format_checks(result: JsonResult) -> Iterator["str | Table"]:
    for split, check in result["checks"].items():
        yield f"{result['name']}@{split}: {check['photos']} images."
        if check["classes"]:
            yield make_class_table(check["classes"], {"share": ".2%", "photos": "d"})
