"""Evaluating a team's predicted masks against a dataset and, optionally, against a baseline's predictions."""

from pathlib import Path
from typing import TYPE_CHECKING

from downstream.evaluation import Evaluation, Predictions
from scenemill.config.generation import MaskIdKind
from scenemill.core.label_sets import load_label_set
from scenemill.core.labels import find_common_label_set
from scenemill.core.schema import compute_digest
from scenemill.datasets import open_dataset
from scenemill.runtime.outputs import OutputDirectory

if TYPE_CHECKING:
    from downstream.comparison import Comparison


def evaluate_predictions(
    predictions: Path,
    dataset_spec: str,
    ids: MaskIdKind,
    labels: str | None,
    baseline: Path | None,
    output_directory: Path | None,
    resize: bool = False,
) -> "Evaluation | Comparison":
    """`labels` names the label set in which the predictions are encoded; it defaults to the dataset's."""
    output = None
    if output_directory:
        output = OutputDirectory(output_directory, compute_digest("evaluate", str(predictions), dataset_spec))
    requested_labels = load_label_set(labels) if labels else None
    dataset = open_dataset(dataset_spec, "val", requested_labels)
    prediction_labels = requested_labels or dataset.labels
    common_labels = find_common_label_set(prediction_labels, dataset.labels)
    arms = {
        name: Predictions(directory.expanduser(), dataset, ids, prediction_labels, common_labels, resize)
        for name, directory in (("baseline", baseline), ("predictions", predictions))
        if directory
    }
    if not (baseline or output):
        return arms["predictions"].compute_evaluation()

    from workers.services.comparison import compare_arms  # Slow to import, and not needed for a plain evaluation.

    return compare_arms(arms, common_labels, output)
