"""The command that makes a batch for the weak classes of a dataset."""

from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.commands.scores import Preset, PresetOverrides, Unlabelled
from frontend.cli.execution import execute_job
from frontend.cli.options import drop_unset_options, parse_assignments
from frontend.cli.output import format_improve_result, print_result


def improve_dataset(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="Labelled real training images.")],
    output_directory: options.OutputPath,
    val: Annotated[
        str | None,
        typer.Option(metavar="DATASET", help="Real images to score the result on. Nothing is chosen on them."),
    ] = None,
    unlabelled: Unlabelled = None,
    focus: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS", help="The classes to improve.", show_default="the three weakest"),
    ] = None,
    count: Annotated[int | None, typer.Option(help="The number of samples.", show_default="1000")] = None,
    style: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="A style to use as it is.", show_default="trained on DATASET")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="STYLE", help="Adapt this style, which adds its licence to the batch.")
    ] = None,
    style_steps: Annotated[int | None, typer.Option(help="The number of steps to train the style for.")] = None,
    export_format: options.ExportFormat = None,
    preset: Preset = None,
    settings: PresetOverrides = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Find a segmenter's weak classes, and make one batch from the remedies that help."""
    values = drop_unset_options(kind="improve", focus=focus or None, seed=seed, labels=labels)
    values["improve"] = drop_unset_options(
        dataset=dataset, unlabelled=unlabelled, count=count, start_from=start_from, style_steps=style_steps
    )
    values["generate"] = drop_unset_options(style=style, format=export_format)
    values["score"] = parse_assignments(settings) | drop_unset_options(val=val, preset=preset)
    result = execute_job(values, output_directory, device)
    print_result(result, as_json, format_improve_result(result))
