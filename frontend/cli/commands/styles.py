"""Commands that train, list, export and import styles."""

from pathlib import Path
from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.execution import execute_job
from frontend.cli.options import drop_unset_options, parse_assignments
from frontend.cli.output import JsonResult, format_rows, format_style_result, print_result

_MAX_LISTED_STYLES = 10_000


def train_style(
    name: options.Name,
    labelled: Annotated[str | None, typer.Option(metavar="DATASET", help="Images with masks.")] = None,
    unlabelled: Annotated[str | None, typer.Option(metavar="DATASET", help="Images to pseudo-label.")] = None,
    layouts: Annotated[
        str | None,
        typer.Option(
            metavar="COLLECTION", help="Layouts to train the teacher model of --unlabelled.", show_default="new streets"
        ),
    ] = None,
    holdout: Annotated[
        list[str] | None, typer.Option(metavar="DATASET", help="Exclude these images and their near-duplicates.")
    ] = None,
    conditions: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.csv|folders|daylight|timeofday|weather|scene", help="The source of each image's condition."
        ),
    ] = None,
    start_from: Annotated[str | None, typer.Option(metavar="STYLE", help="Fine-tune this style's generator.")] = None,
    exemplars: Annotated[
        bool, typer.Option(help="Store images in the style, for the exemplar back end.", show_default=True)
    ] = True,
    size: Annotated[
        str | None, typer.Option(metavar="small|large", help="The network.", show_default="large on CUDA, else small")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A hyperparameter, as in minibatch=8.")
    ] = None,
    roads: Annotated[
        str | None, typer.Option(metavar="TYPE=FRACTION,...", help="The default road types of captures for the style.")
    ] = None,
    width: Annotated[int | None, typer.Option(help="The image width in training.", show_default="512")] = None,
    method: Annotated[str | None, typer.Option(metavar="labels|paper", show_default="labels")] = None,
    minutes: Annotated[
        float | None, typer.Option(help="The generator's training time, over all resumes.", show_default="30")
    ] = None,
    step_count: options.StepCount = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train a style on labelled images, unlabelled images or both. If interrupted, the same command resumes."""
    values = drop_unset_options(
        kind="style",
        name=name,
        labelled=labelled,
        unlabelled=unlabelled,
        layouts=layouts,
        holdout=holdout,
        conditions=conditions,
        start_from=start_from,
        exemplars=exemplars,
        generator=(parse_assignments(settings) or {}) | drop_unset_options(size=size),
        roads=roads,
        width=width,
        method=method,
        minutes=minutes,
        steps=step_count,
        seed=seed,
        labels=labels,
    )
    result = execute_job(values, device=device)
    print_result(result, as_json, format_style_result(result))


def list_styles(as_json: options.Json = False) -> None:
    """List the trained and bundled styles."""
    from workers.services import access, catalog

    page = catalog.list_trained_models(access.open_store(), "styles", _MAX_LISTED_STYLES, None)
    styles: list[JsonResult] = [entry.metadata | {"name": entry.name} for entry in page.items]
    rows = [
        style | {"labels": style["labels"]["name"], "conditions": ", ".join(style.get("conditions", ()))}
        for style in styles
    ]
    print_result({"styles": styles}, as_json, format_rows(rows, "name", "labels", "exemplars", "conditions", "licence"))


def export_style(
    name: options.Name,
    output_directory: options.OutputPath,
    with_exemplars: Annotated[
        bool, typer.Option("--with-exemplars", help="Also write the real images that it stores.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a style to a directory, without its exemplar images."""
    from workers.services import styles

    result = styles.export_style(name, output_directory, with_exemplars)
    omitted_count = result.omitted_exemplar_count
    note = f"; its {omitted_count} exemplars were omitted (see --with-exemplars)" if omitted_count else ""
    print_result(result.to_json(), as_json, [f"Style {name} is in {result.output_directory}{note}."])


def import_style(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    name: Annotated[str | None, typer.Option(show_default="the exported name")] = None,
    as_json: options.Json = False,
) -> None:
    """Store an exported style."""
    from workers.services import styles

    result = styles.import_style(directory, name)
    print_result(result.to_json(), as_json, [f"Use it with --style {result.style!r}", f"Licence: {result.licence}"])
