"""Options that several commands share, and helpers that turn option values into config values."""

from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]|mps", help="The compute device.")]
Labels = Annotated[
    str | None, typer.Option(metavar="SET|FILE", help="cityscapes19, paper8, camvid11 or a label set's YAML file.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=(1 << 32) - 1, show_default=True, help="The same seed gives the same result.")
]
OutputPath = Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty directory.")]
Size = Annotated[
    str | None,
    typer.Option(metavar="WxH", help="Image size.", show_default="512x256, or 512 wide in a style's aspect ratio"),
]
Style = Annotated[
    str | None, typer.Option("--style", metavar="NAME|DIR", help="A trained or bundled style.", show_default="camvid")
]
Strategy = Annotated[
    str | None,
    typer.Option(metavar="match|uniform|rare|balanced", help="The graph sampling strategy.", show_default="match"),
]
Target = Annotated[
    str | None,
    typer.Option(
        metavar="DATASET|FRACTIONS",
        help="The class frequencies to match: a dataset's, or such as car=10%,bus=2%.",
        show_default="the style's training images",
    ),
]
GraphFilters = Annotated[
    list[str] | None,
    typer.Option(
        "--require", metavar="FILTER", help="Only graphs that match, such as 'bus>=1', 'car>10%' or 'person<10m'."
    ),
]
Unused = Annotated[bool | None, typer.Option("--unused", help="Exclude graphs that earlier batches used.")]
Focus = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS|weakest[:SCORE]", help="Sample half of the graphs to contain these classes."),
]
Layout = Annotated[
    str | None,
    typer.Option(metavar="exact|predicted", help="Use the graphs' masks, or predict all masks.", show_default="exact"),
]
LayoutModel = Annotated[
    str | None,
    typer.Option(metavar="NAME|DIR", help="Predicts the masks that a graph lacks.", show_default="streets"),
]
ExportFormat = Annotated[
    str | None, typer.Option("--format", metavar="cityscapes|bdd100k|coco|yolo|kitti|shards", show_default="cityscapes")
]
ImageFormat = Annotated[
    str | None, typer.Option(metavar="png|jpeg", help="How the batch's images are stored.", show_default="png")
]
Schedule = Annotated[str | None, typer.Option(metavar="NAME", help="Filter by schedule.")]
Limit = Annotated[int, typer.Option(min=1, max=1 << 30, help="The maximum number of rows.")]
Name = Annotated[str, typer.Argument(metavar="NAME")]
ResourceId = Annotated[str, typer.Argument(metavar="ID")]
RecipePath = Annotated[Path, typer.Argument(metavar="RECIPE.yaml")]
Dataset = Annotated[str, typer.Argument(metavar="DATASET")]
Graph = Annotated[str, typer.Argument(metavar="GRAPH", help="A graph file, or a stored graph's id.")]
Collection = Annotated[str, typer.Argument(metavar="COLLECTION")]
Collections = Annotated[list[str], typer.Argument(metavar="COLLECTION...")]
TargetCollection = Annotated[str, typer.Option(metavar="NAME", help="Created if it does not exist.")]
StepCount = Annotated[
    int | None, typer.Option("--steps", help="The number of training steps. Unlike --minutes, it is reproducible.")
]
Val = Annotated[str | None, typer.Option(metavar="DATASET", help="Real validation images.")]
Train = Annotated[str | None, typer.Option(metavar="DATASET", help="Real training images, to measure the gain.")]
CarlaPython = Annotated[
    str | None, typer.Option("--python", metavar="PATH", help="An interpreter that has CARLA's client.")
]
CarlaVersion = Annotated[
    str | None, typer.Option(metavar="X.Y.Z", help="The CARLA release of a dump or a custom build.")
]

COMMAND_ORIGIN = "the command"
"""The prefix of validation errors in option values."""


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Omits None values, so that defaults are defined only in the config classes."""
    return {name: value for name, value in options.items() if value is not None}


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Parse the values of a repeated KEY=VALUE option."""
    return {key: value for key, _, value in (assignment.partition("=") for assignment in assignments or ())}
