"""Commands that list, download and delete stored batches."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.connection import open_client
from frontend.cli.output import JsonResult, format_rows, print_result
from scenemill.errors import InputError

AcceptedOption = Annotated[bool | None, typer.Option("--passed", help="Only batches that the gate accepted.")]
_DOWNLOAD_RETRY_TIMEOUT_S = 30


def list_batches(
    schedule: options.Schedule = None,
    accepted: AcceptedOption = None,
    limit: options.Limit = 20,
    as_json: options.Json = False,
) -> None:
    """List batches, newest first."""
    batches = list(islice(open_client().list_batches(schedule, accepted, page_size=limit), limit))
    lines = format_rows(batches, "id", "name", "count", "size", "verdict", "pinned", "created_at")
    print_result({"batches": batches}, as_json, lines)


def export_batch(
    batch_id: options.ResourceId,
    output_directory: options.OutputPath,
    export_format: options.ExportFormat = None,
    with_validation_images: Annotated[
        bool, typer.Option("--with-validation-images", help="Keep the real validation images in report.html.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a batch and its report to a directory. If interrupted, the same command resumes."""
    client = open_client(_DOWNLOAD_RETRY_TIMEOUT_S)
    path = client.download(batch_id, output_directory, export_format or "cityscapes", with_validation_images)
    print_result({"batch": batch_id, "out": str(path)}, as_json, [f"Batch {batch_id} is in {path}."])


def pull_batches(
    dataset_root: Annotated[
        Path, typer.Option("--into", metavar="ROOT", help="A dataset directory in Cityscapes' layout, or a new one.")
    ],
    batch_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID...]")] = None,
    schedule: options.Schedule = None,
    accepted: AcceptedOption = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The label set of ROOT.", show_default="that of the dataset in ROOT"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Merge batches into a dataset directory. Of a schedule, rejected and unfinished batches are left out."""
    from scenemill.batches import merging
    from scenemill.core.label_sets import load_label_set

    if bool(batch_ids) == bool(schedule or accepted):
        raise InputError("give either batch ids, or --schedule and --passed")
    client = open_client(_DOWNLOAD_RETRY_TIMEOUT_S)
    omitted_batches: list[JsonResult] = []
    if not batch_ids:
        batch_ids = []
        # A schedule's batches are all listed, so that the omitted ones can be named.
        for batch in reversed(list(client.list_batches(schedule, None if schedule else accepted))):
            if batch["accepted"] or not (accepted or batch["accepted"] is False or batch["awaits_verdict"]):
                batch_ids.append(batch["id"])
            else:
                omitted_batches.append({key: batch[key] for key in ("id", "verdict", "reason")})
    label_set = load_label_set(labels) if labels else None
    result = merging.pull_batches(client, batch_ids, dataset_root, label_set) | {"left_out": omitted_batches}
    lines = [f"Added {len(result['added'])} batches to {dataset_root}; {len(result['already'])} were already there."]
    for batch in omitted_batches:
        is_present = (dataset_root.expanduser() / merging.METADATA_DIRECTORY / batch["id"]).exists()
        note = " An earlier pull added it, and it is still there." if is_present else ""
        lines.append("Left out batch {id}, which is {verdict}: {reason}.".format(**batch) + note)
    print_result(result, as_json, lines)


def pin_batch(
    batch_id: options.ResourceId,
    unpin: Annotated[bool, typer.Option("--off", help="Unpin it.")] = False,
    as_json: options.Json = False,
) -> None:
    """Protect a batch from deletion."""
    batch = open_client().set_batch_pinned(batch_id, not unpin)
    print_result(batch, as_json, [f"Batch {batch_id} is {'no longer pinned' if unpin else 'pinned'}."])


def delete_batch(batch_id: options.ResourceId, as_json: options.Json = False) -> None:
    """Delete a batch's files. Its scores are retained."""
    open_client().delete_batch(batch_id)
    print_result({"deleted": batch_id}, as_json, [f"Deleted batch {batch_id}."])
