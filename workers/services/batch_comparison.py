"""Comparing the class frequencies and the scores of two batches."""

import itertools
from dataclasses import dataclass
from typing import Any

from scenemill.batches.manifest import Manifest
from workers.services import batches
from workers.services.views import BatchDetail
from workers.store.store import Store

_Report = dict[str, Any]


@dataclass(frozen=True)
class ComparisonRow:
    name: str
    fractions: list[float | None]
    ious: list[float | None]
    """Both lists have one value per batch, which is None if the class is absent."""

    @property
    def iou_difference(self) -> float | None:
        iou_a, iou_b = self.ious
        return None if iou_a is None or iou_b is None else iou_b - iou_a


@dataclass(frozen=True)
class ComparedBatch:
    batch: BatchDetail
    report: _Report | None
    """A score of this batch alone."""
    run_mious: list[float]
    """Of the compared arm."""


@dataclass(frozen=True)
class BatchComparison:
    sides: list[ComparedBatch]
    arm: str | None
    """The arm whose IoUs are compared; None if the batches have no comparable scores."""
    mean: ComparisonRow
    classes: list[ComparisonRow]


def compare_batches(store: Store, batch_id_a: str, batch_id_b: str) -> BatchComparison:
    """Uses the newest pair of comparable scores. A joint score of several batches is not a score of any one of them."""
    details = [batches.get_batch(store, batch_id) for batch_id in (batch_id_a, batch_id_b)]
    manifests = [Manifest.model_validate(batch.manifest) for batch in details]
    own_reports = [_list_own_reports(store, batch) for batch in details]
    pair = next((pair for pair in itertools.product(*own_reports) if _are_comparable(*pair)), None)
    arm = None
    results: list[dict[str, Any]] = [{"miou": None, "iou": {}, "repeats": []}] * 2
    if pair:
        arm = "real+generated" if all("real+generated" in report["arms"] for report in pair) else "generated"
        results = [report["arms"][arm] for report in pair]
    reports = pair or [next(iter(reports), None) for reports in own_reports]
    fractions = [{name: total.fraction for name, total in manifest.classes.items()} for manifest in manifests]
    class_names = dict.fromkeys([*manifests[0].labels.names, *manifests[1].labels.names, *results[0]["iou"]])
    return BatchComparison(
        sides=[
            ComparedBatch(batch, report, result["repeats"])
            for batch, report, result in zip(details, reports, results, strict=True)
        ],
        arm=arm,
        mean=ComparisonRow("Mean", [None, None], [result["miou"] for result in results]),
        classes=[
            ComparisonRow(name, [side.get(name) for side in fractions], [result["iou"].get(name) for result in results])
            for name in class_names
        ],
    )


def _list_own_reports(store: Store, batch: BatchDetail) -> list[_Report]:
    """Newest first."""
    reports = (batches.get_score_report(store, score_id) for score_id in batch.scores)
    return [report for report in reports if _get_ids(report["batches"]) == {batch.id}]


def _are_comparable(report_a: _Report, report_b: _Report) -> bool:
    has_same_baseline = _get_ids(report_a["on_top_of"]) == _get_ids(report_b["on_top_of"])
    return has_same_baseline and report_a["protocol_id"] == report_b["protocol_id"]


def _get_ids(scored_batches: list[dict[str, Any]]) -> set[str]:
    return {batch["id"] for batch in scored_batches}
