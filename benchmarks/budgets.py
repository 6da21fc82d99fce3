"""mIoU with and without a batch at three label budgets, and the baseline's tuning. Trained arms are cached."""

from typing import Annotated, Any, Literal

import numpy as np
import typer

from benchmarks.runs import BDD100K, CAMVID, run_command
from benchmarks.trials import create_labelled_subset
from downstream.gain import measure_gain
from downstream.metrics import compute_present_class_ious
from downstream.report import Arm
from downstream.scoring import evaluate_segmenter
from frontend.cli.options import parse_assignments
from scenemill.config.scoring import ScoreConfig
from workers.context import JobContext
from workers.jobs.score.scorer import Scorer, get_training_hashes, open_batches

_BALANCING_GRID = (0, 0), (0.33, 0), (0, 0.33), (0.2, 0.33), (0.33, 0.33), (0.5, 0.33)
"""Pairs of `class_weights` and `class_crops`."""

Budget = Literal["camvid", "camvid-ten", "bdd100k-hundred"]
Overrides = Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, overriding the preset.")]

app = typer.Typer(add_completion=False)


def get_score_settings(budget: Budget) -> dict[str, Any]:
    if budget == "bdd100k-hundred":
        return {"train": create_labelled_subset(BDD100K, 25), "unlabelled": BDD100K, "val": f"{BDD100K}@val"}
    settings = {"train": CAMVID, "val": f"{CAMVID}@val", "also": f"{CAMVID}@test"}
    if budget == "camvid-ten":
        settings |= {"train": create_labelled_subset(CAMVID, 37), "unlabelled": CAMVID}
    return settings


def measure_arm(settings: dict[str, Any], arm: Arm, batch_id: str | None = None) -> np.ndarray:
    """Train the runs that are not cached, print their IoUs, and return (splits, runs) mIoUs."""
    context = JobContext()
    config = ScoreConfig.parse(settings, "--set")
    scorer = Scorer(context, config, [context.open_dataset(settings["train"], "train").labels], seed=0)
    batches = open_batches(context, [batch_id] if batch_id else [])
    scorer.check_leakage(get_training_hashes(batches))
    trainer = scorer.create_trainer(str(context.device_config), scorer.get_statistics("train"), batches)
    segmenters = [trainer.get_segmenter(arm, run_index) for run_index in range(config.run_count)]
    mious = []
    for split in filter(None, map(scorer.get_statistics, ("val", "secondary_val"))):
        confusions = (evaluate_segmenter(segmenter, trainer, split)[0] for segmenter in segmenters)
        ious_RC = np.array(list(map(compute_present_class_ious, confusions)))
        mious.append(np.nanmean(ious_RC, axis=1))
        classes = ", ".join(map("{} {:.0f}".format, scorer.labels.names, ious_RC.mean(axis=0)))
        print(f"{arm} on {split.images.title}: {mious[-1].mean():.1f} {mious[-1].round(1)}; {classes}", flush=True)
    return np.array(mious)


@app.command("gains")
def measure_gains(budget: Budget, batch_id: str, settings: Overrides = None) -> None:
    """The paired gain of a batch. Unlike `score`, this trains only the two arms that it compares."""
    values = get_score_settings(budget) | parse_assignments(settings)
    baseline_SR = measure_arm(values, "real+pseudo" if "unlabelled" in values else "real")
    for treatment_R, baseline_R in zip(measure_arm(values, "real+generated", batch_id), baseline_SR, strict=True):
        print("gain:", measure_gain(treatment_R, baseline_R))


@app.command("real")
def measure_real_arm(budget: Budget, settings: Overrides = None) -> None:
    """The labelled images alone."""
    measure_arm(get_score_settings(budget) | parse_assignments(settings), "real")


@app.command("improve", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run_improve(context: typer.Context, budget: Budget) -> None:
    """Run `improve` on a budget's datasets, with any further options, and print its batch's id."""
    values = get_score_settings(budget)
    unlabelled = ("--unlabelled", values["unlabelled"]) if "unlabelled" in values else ()
    run = run_command("improve", values["train"], *unlabelled, *context.args)
    print(f"Batch {run.result['batch']['id']} in {run.seconds:.0f} s: {run.result['remedies']}")


@app.command("balancing")
def compare_balancing(settings: Overrides = None) -> None:
    """The real-only arm on CamVid, by `class_weights` and `class_crops`."""
    for exponent, fraction in _BALANCING_GRID:
        balancing = {"class_weights": exponent, "class_crops": fraction}
        print(balancing)
        measure_arm({"val": CAMVID, "train": CAMVID} | balancing | parse_assignments(settings), "real")


if __name__ == "__main__":
    app()
