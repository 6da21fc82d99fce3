"""Commands that list and delete selections and trained models, and that reclaim storage."""

from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.connection import open_client
from frontend.cli.output import format_rows, print_result


def list_selections(as_json: options.Json = False) -> None:
    """List the saved selections."""
    rows = [entry["about"] | {"name": entry["name"]} for entry in open_client().list_catalog("selections")]
    print_result({"selections": rows}, as_json, format_rows(rows, "name", "count", "strategy", "pool"))


def delete_selection(name: options.Name, as_json: options.Json = False) -> None:
    """Delete a saved selection. Its graphs and batches are retained."""
    open_client().delete_selection(name)
    print_result({"deleted": name}, as_json, [f"Deleted selection {name}."])


def delete_style(name: options.Name, as_json: options.Json = False) -> None:
    """Delete a style, with the real images that it stores. Its batches are retained."""
    open_client().delete_style(name)
    print_result({"deleted": name}, as_json, [f"Deleted style {name}."])


def list_layout_models(as_json: options.Json = False) -> None:
    """List the trained and bundled layout models."""
    models = [entry["about"] | {"name": entry["name"]} for entry in open_client().list_catalog("layout-models")]
    rows = [model["provenance"] | {"name": model["name"]} for model in models]
    print_result({"layout_models": models}, as_json, format_rows(rows, "name", "graphs", "steps"))


def delete_layout_model(name: options.Name, as_json: options.Json = False) -> None:
    """Delete a layout model. Its batches are retained."""
    open_client().delete_layout_model(name)
    print_result({"deleted": name}, as_json, [f"Deleted layout model {name}."])


def reclaim_storage(
    cache_days: Annotated[
        float | None, typer.Option("--days", min=0, help="Retain arms trained in this many days.", show_default="30")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Delete all teams' unsaved selections, unused copies of models, old cached arms and abandoned uploads."""
    from workers.services import access, reclamation

    cache_days = reclamation.DEFAULT_CACHE_DAYS if cache_days is None else cache_days
    result = reclamation.reclaim_storage(access.open_store(), cache_days).model_dump(mode="json")
    summary = "Deleted {selections} unsaved selections, {models} copies of models, {arms} arms and {uploads} uploads."
    print_result(result, as_json, [summary.format(**result)])
