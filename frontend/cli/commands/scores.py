"""Commands that score batches and evaluate predictions."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from frontend.cli import options
from frontend.cli.execution import execute_job
from frontend.cli.options import COMMAND_ORIGIN, drop_unset_options, parse_assignments
from frontend.cli.output import format_evaluation_result, format_score_result, print_result

Unlabelled = Annotated[
    str | None, typer.Option(metavar="DATASET", help="Real images without labels, to pseudo-label for the baseline.")
]
Preset = Annotated[
    str | None, typer.Option(metavar="quick|standard|full|paper", show_default="full on CUDA, else standard")
]
PresetOverrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override the preset.")]


def score_batches(
    batches: Annotated[
        list[str], typer.Argument(metavar="BATCH...", help="Ids or export directories, trained on together.")
    ],
    val: options.Val,
    output_directory: options.OutputPath,
    train: options.Train = None,
    unlabelled: Unlabelled = None,
    focus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS|weakest[:SCORE]",
            help="Also report the mean gain on these classes.",
            show_default="the classes that an augmented batch added",
        ),
    ] = None,
    preset: Preset = None,
    model: Annotated[
        str | None, typer.Option(help="drn-a-18, drn-c-26, drn-d-22, fpn-14, or such as unet:resnet50.")
    ] = None,
    run_count: Annotated[int | None, typer.Option("--repeats", help="The number of training runs per arm.")] = None,
    settings: PresetOverrides = None,
    weights: Annotated[str | None, typer.Option(metavar="FILE", help="Initial weights, as safetensors.")] = None,
    save: Annotated[bool | None, typer.Option("--save", help="Save a trained segmenter beside the report.")] = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train segmenters with and without batches, and report their mIoU on real images."""
    from scenemill.config.scoring import ScoreConfig

    score_values = parse_assignments(settings) | drop_unset_options(
        val=val,
        train=train,
        unlabelled=unlabelled,
        preset=preset,
        model=model,
        repeats=run_count,
        weights=weights,
        save=save,
    )
    # Parsed separately, so that an error names the option without a `score.` prefix.
    score_config = ScoreConfig.parse(score_values, COMMAND_ORIGIN)
    values = drop_unset_options(
        kind="score", batches=batches, score=score_config, focus=focus or None, seed=seed, labels=labels
    )
    result = execute_job(values, output_directory, device)
    print_result(result, as_json, format_score_result(result))


def evaluate_predictions(
    predictions_directory: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS_DIR", help="One mask per image, named after it.")
    ],
    dataset: options.Dataset,
    mask_id_kind: Annotated[
        Literal["train", "label"],
        typer.Option("--ids", help="Whether mask values are class indices of the label set, or export ids."),
    ],
    baseline: Annotated[Path | None, typer.Option(metavar="DIR", help="Predictions to compare with.")] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="A new or empty directory for a full report.")
    ] = None,
    resize: Annotated[
        bool, typer.Option("--resize", help="Resize predictions to their labels by nearest neighbour.")
    ] = False,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Evaluate your model's predicted masks with the Cityscapes metrics."""
    from workers.services import evaluation

    result = evaluation.evaluate_predictions(
        predictions_directory, dataset, mask_id_kind, labels, baseline, output_directory, resize
    )
    document = result.model_dump(mode="json")
    print_result(document, as_json, format_evaluation_result(document))
