"""Writing report.json and the self-contained page report.html."""

from pathlib import Path

import jinja2

from downstream.comparison import Comparison
from downstream.report import Report
from downstream.report_examples import ReportExample
from scenemill.core.display_colors import apply_display_colors
from scenemill.core.images import encode_data_url, resize_image, resize_mask
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size

REPORT_JSON = "report.json"
REPORT_HTML = "report.html"
_THUMBNAIL_WIDTH = 320
_ARM_TITLES = {
    "generated": "Generated only",
    "real": "Real only",
    "real+pseudo": "Real plus pseudo-labelled",
    "real+generated": "Real plus generated",
    "baseline": "Baseline",
    "predictions": "Predictions",
}
_ARM_TITLES_WITH_BASELINE_BATCHES = {"real": "Real plus earlier", "real+generated": "Real, earlier and new"}


def write_report(directory: Path, report: Report | Comparison, examples: list[ReportExample], labels: LabelSet) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("downstream"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    labels = apply_display_colors(labels)
    thumbnails = [_encode_thumbnails(example, labels) for example in examples]
    page = environment.get_template("score.html" if isinstance(report, Report) else "comparison.html").render(
        report=report,
        labels=labels,
        arm_titles=_get_arm_titles(report),
        worst_images=zip(report.worst, thumbnails, strict=True),
    )
    (directory / REPORT_HTML).write_text(page, encoding="utf-8")
    (directory / REPORT_JSON).write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _get_arm_titles(report: Report | Comparison) -> dict[str, str]:
    if isinstance(report, Comparison):
        return _ARM_TITLES
    titles = _ARM_TITLES | (_ARM_TITLES_WITH_BASELINE_BATCHES if report.baseline_batches else {})
    if report.unlabelled:
        titles |= {"real+pseudo": f"{titles['real']}, with pseudo-labels"} if report.baseline_batches else {}
        titles["real+generated"] += ", with pseudo-labels"
    return titles


def _encode_thumbnails(example: ReportExample, labels: LabelSet) -> list[str]:
    """Return data URLs of the image, the ground truth and each arm's prediction."""
    size = Size.from_array(example.image_HW3).scale_to_width(_THUMBNAIL_WIDTH)
    urls = [encode_data_url(resize_image(example.image_HW3, size), "jpeg")]
    for mask_HW in (example.truth_HW, *example.predictions.values()):
        urls.append(encode_data_url(labels.palette[resize_mask(mask_HW, size)], "png"))
    return urls
