"""Commands that render one graph and train the layout model."""

from pathlib import Path
from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.execution import execute_job
from frontend.cli.options import drop_unset_options
from frontend.cli.output import format_layout_result, print_result


def render_graph(
    graph_reference: options.Graph,
    output_directory: options.OutputPath,
    style: options.Style = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", show_default="the graph's size, or 512x256")] = None,
    layout: options.Layout = None,
    layout_model: options.LayoutModel = None,
    backend: Annotated[
        str | None,
        typer.Option(
            "--painter",
            metavar="neural|exemplars",
            help="The generator back end.",
            show_default="neural, unless --start is given",
        ),
    ] = None,
    condition: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of the style's conditions, such as dusk.")
    ] = None,
    start_image: Annotated[
        Path | None, typer.Option("--start", metavar="IMAGE", help="Insert the graph's objects into this image.")
    ] = None,
    start_mask: Annotated[Path | None, typer.Option(metavar="MASK", help="The mask of --start.")] = None,
    mask_id_kind: Annotated[
        str | None, typer.Option("--ids", metavar="train|label", help="The ids in --start-mask, if ambiguous.")
    ] = None,
    labels: options.Labels = None,
    save_steps: Annotated[
        bool | None, typer.Option("--steps", help="Also save the image after each insertion.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Render one graph as an image, its mask, and a diagram of the graph."""
    from workers.services.render.files import render_to_directory

    settings = drop_unset_options(
        style=style,
        size=size,
        layout=layout,
        layout_model=layout_model,
        seed=seed,
        painter=backend,
        condition=condition,
        start=start_image,
        start_mask=start_mask,
        ids=mask_id_kind,
        labels=labels,
        steps=save_steps,
    )
    result = render_to_directory(graph_reference, output_directory, device, settings)
    paths = [str(Path(result.output_directory, name)) for name in result.files]
    print_result(result.model_dump(mode="json"), as_json, paths)


def train_layout_model(
    collections: options.Collections,
    name: Annotated[str | None, typer.Option(help="For --layout-model.", show_default="COLLECTION-layouts")] = None,
    minutes: Annotated[float | None, typer.Option(help="Training time, over all resumes.", show_default="10")] = None,
    step_count: options.StepCount = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Do not initialize from the bundled model.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train a layout model on stored graphs. If interrupted, the same command resumes."""
    values = drop_unset_options(
        kind="layout",
        collections=collections,
        name=name,
        minutes=minutes,
        steps=step_count,
        from_scratch=from_scratch,
        seed=seed,
    )
    result = execute_job(values, device=device)
    print_result(result, as_json, format_layout_result(result))
