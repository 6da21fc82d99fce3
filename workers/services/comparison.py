"""Comparing sets of predictions, and writing the report of the comparison."""

from downstream.comparison import Comparison, compare_predictions
from downstream.evaluation import Predictions
from downstream.report_page import REPORT_HTML, REPORT_JSON, write_report
from scenemill.core.labels import LabelSet
from scenemill.runtime.outputs import OutputDirectory


class ComparisonWithReport(Comparison):
    page: str
    """The path of the HTML report."""


def compare_arms(arms: dict[str, Predictions], labels: LabelSet, output: OutputDirectory | None) -> Comparison:
    comparison, examples = compare_predictions(arms)
    if not output:
        return comparison
    with output.acquire_lock(), output.stage_files(last=REPORT_JSON) as staging_directory:
        write_report(staging_directory, comparison, examples, labels)
    return ComparisonWithReport.model_construct(**dict(comparison), page=str(output.path / REPORT_HTML))
