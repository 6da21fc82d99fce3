"""Commands that generate batches."""

from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.execution import execute_job
from frontend.cli.options import drop_unset_options
from frontend.cli.output import format_batch_result, print_result


def generate_batch(
    output_directory: options.OutputPath,
    collections: Annotated[list[str] | None, typer.Argument(metavar="[COLLECTION...]")] = None,
    selection: Annotated[
        str | None, typer.Option(metavar="NAME", help="A saved selection, instead of a collection.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(help="The number of images to generate.", show_default="one per graph")
    ] = None,
    style: options.Style = None,
    size: options.Size = None,
    export_format: options.ExportFormat = None,
    image_format: options.ImageFormat = None,
    strategy: options.Strategy = None,
    target: options.Target = None,
    graph_filters: options.GraphFilters = None,
    unused: options.Unused = None,
    focus: options.Focus = None,
    layout: options.Layout = None,
    layout_model: options.LayoutModel = None,
    backend: Annotated[
        str | None,
        typer.Option(
            "--painter",
            metavar="neural|exemplars|mixed",
            help="The generator back end. Exemplars are patches of the style's training images.",
            show_default="mixed, if the style has exemplars",
        ),
    ] = None,
    conditions: Annotated[
        list[str] | None,
        typer.Option(
            "--condition", metavar="NAME[=FRACTION]", help="Such as dusk=0.4.", show_default="as in the training images"
        ),
    ] = None,
    check_consistency: Annotated[
        bool | None, typer.Option("--check", help="Unlabel low-confidence regions; regenerate inconsistent samples.")
    ] = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Generate a batch of images with masks from stored graphs."""
    values = drop_unset_options(
        collection=collections or None, selection=selection, focus=focus, seed=seed, labels=labels
    )
    values["sample"] = drop_unset_options(
        count=count, strategy=strategy, target=target, require=graph_filters, unused=unused
    )
    values["generate"] = drop_unset_options(
        style=style,
        size=size,
        format=export_format,
        image_format=image_format,
        layout=layout,
        layout_model=layout_model,
        painter=backend,
        condition=conditions or None,
        check=check_consistency,
    )
    result = execute_job(values, output_directory, device)
    print_result(result, as_json, format_batch_result(result))


def augment_dataset(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="Labelled real images.")],
    additions: Annotated[
        list[str], typer.Option("--add", metavar="CLASS=N", help="Objects to insert per image, such as person=2.")
    ],
    output_directory: options.OutputPath,
    count: Annotated[int | None, typer.Option(help="The number of samples.", show_default="one per image")] = None,
    style: options.Style = None,
    backend: Annotated[
        str | None,
        typer.Option(
            "--painter", metavar="exemplars|neural|mixed", help="The generator back end.", show_default="exemplars"
        ),
    ] = None,
    export_format: options.ExportFormat = None,
    image_format: options.ImageFormat = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Create a batch by inserting people or vehicles into real images."""
    values = drop_unset_options(seed=seed, labels=labels)
    values["augment"] = drop_unset_options(dataset=dataset, add=additions, count=count)
    values["generate"] = drop_unset_options(
        style=style, painter=backend, format=export_format, image_format=image_format
    )
    result = execute_job(values, output_directory, device)
    print_result(result, as_json, format_batch_result(result))
