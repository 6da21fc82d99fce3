"""Commands that check and split datasets."""

from typing import Annotated

import typer

from frontend.cli import options
from frontend.cli.output import make_class_table, print_result


def check_dataset(
    dataset: options.Dataset,
    labels: options.Labels = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Read only the images and videos.")] = False,
    as_json: options.Json = False,
) -> None:
    """Read every image and mask, and count the classes and drives."""
    from workers.services import datasets

    result = datasets.check_dataset(dataset, labels, unlabelled)
    document = result.model_dump(mode="json")
    table = make_class_table(document["classes"], {"share": ".2%", "photos": "d"})
    summary = f"{result.image_count} images of {len(result.drives)} drives; {result.generated_count} are generated."
    if result.skipped or result.stray_pixels:
        summary += f" {len(result.skipped)} files are skipped, and {len(result.stray_pixels)} masks have stray pixels."
    print_result(document, as_json, [table, summary] if result.classes else [summary])


def split_dataset(
    dataset: options.Dataset,
    output_directory: options.OutputPath,
    val_fraction: Annotated[
        float,
        typer.Option("--val-share", min=0.01, max=0.99, help="The validation fraction, rounded to whole drives."),
    ] = 0.2,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Copy labelled images into `train` and `val`, with each drive in one split only."""
    from workers.services import datasets

    result = datasets.create_dataset_split(dataset, val_fraction, seed, output_directory, labels)
    lines = []
    for name, split in (("train", result.train), ("val", result.val)):
        drives = ", ".join(split.drives)
        absent_note = f"; absent classes: {', '.join(split.absent)}" if split.absent else ""
        lines.append(f"{result.output_directory}@{name}: {split.image_count} images of {drives:.200}{absent_note}")
    print_result(result.model_dump(mode="json"), as_json, lines)
