"""Commands that capture, summarize and sample graphs."""

from pathlib import Path
from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.connection import open_client
from frontend.cli.execution import execute_job
from frontend.cli.options import drop_unset_options, parse_assignments
from frontend.cli.output import format_capture_result, format_selection_result, make_class_table, print_result

_SOURCE_HELP = "streets, opendrive:FILE, carla://HOST:PORT, {carla-dump,shift,synscapes,viper,kitti}:DIR or a DATASET"


def capture_graphs(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)],
    collection: options.TargetCollection,
    count: Annotated[
        int | None,
        typer.Option(help="The total number of frames; a rerun resumes.", show_default="1000, or a whole recording"),
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", show_default="512x256, or the recording's size")] = None,
    camera_path: Annotated[
        Path | None, typer.Option("--camera", metavar="FILE", help="YAML ranges of height, pitch, fov and yaw.")
    ] = None,
    class_mix: Annotated[
        list[str] | None,
        typer.Option("--mix", metavar="CLASS=FACTOR", help="Scale a class's spawn rate, as in bus=5."),
    ] = None,
    roads: Annotated[
        str | None,
        typer.Option(metavar="TYPE=FRACTION,...", help="Of town, downtown, arterial and highway.", show_default="town"),
    ] = None,
    stage: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS[:MIN-MAX][:WHERE]", help="Put an object in view, as in rider:5-20:road."),
    ] = None,
    style: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="Default to this style's camera, roads and aspect ratio.")
    ] = None,
    carla_version: options.CarlaVersion = None,
    town: Annotated[str | None, typer.Option(help="The map for a live server to load.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="rig, vehicles, walkers, traffic, traffic_port."),
    ] = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Store a source's frames as scene graphs."""
    from scenemill.core.camera import CameraRanges

    capture = drop_unset_options(
        source=source, count=count, size=size, carla_version=carla_version, town=town, mix=parse_assignments(class_mix)
    )
    capture |= drop_unset_options(roads=roads, stage=stage or None) | parse_assignments(settings)
    if camera_path:
        capture["camera"] = CameraRanges.from_yaml(camera_path)
    result = execute_job(
        drop_unset_options(
            kind="capture", capture=capture, collection=collection, style=style, seed=seed, labels=labels
        )
    )
    print_result(result, as_json, format_capture_result(result))


def show_collection_statistics(
    collection: options.Collection, labels: options.Labels = None, as_json: options.Json = False
) -> None:
    """Show a collection's class frequencies."""
    from workers.services.collection_statistics import get_collection_statistics

    statistics = get_collection_statistics(collection, labels)
    document = statistics.model_dump(mode="json")
    table = make_class_table(document["classes"], {"share": ".2%", "nodes": "d", "graphs": "d"})
    summary = f"{statistics.graph_count} graphs, {statistics.bytes_per_graph / 1000:.1f} KB per graph."
    print_result(document, as_json, [table, summary])


def delete_collection(collection: options.Collection, as_json: options.Json = False) -> None:
    """Delete a collection, unless a batch, saved selection, job or schedule depends on it."""
    open_client().delete_collection(collection)
    print_result({"deleted": collection}, as_json, [f"Deleted collection {collection}."])


def sample_graphs(
    collections: options.Collections,
    count: Annotated[int, typer.Option(help="The number of graphs to select.")],
    strategy: options.Strategy = None,
    target: options.Target = None,
    graph_filters: options.GraphFilters = None,
    unused: options.Unused = None,
    focus: options.Focus = None,
    style: options.Style = None,
    size: options.Size = None,
    selection_name: Annotated[
        str | None, typer.Option("--save", metavar="NAME", help="Save the selection for `generate --selection`.")
    ] = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Select graphs, and show the target and achieved class frequencies."""
    values = drop_unset_options(
        kind="sample",
        collections=collections,
        count=count,
        strategy=strategy,
        target=target,
        require=graph_filters,
        unused=unused,
        focus=focus,
        style=style,
        size=size,
        save=selection_name,
        seed=seed,
        labels=labels,
    )
    result = execute_job(values)
    print_result(result, as_json, format_selection_result(result))
