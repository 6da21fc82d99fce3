"""Results on standard output, as JSON or as text.

The formatters take a result's JSON document, which is the same for a local run and for a server's response.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.table import Table

JsonResult = dict[str, Any]
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
"""Removed from text, because a terminal would interpret them."""
_VERDICT_TITLES = {True: "Accepted", False: "Rejected", None: "Not evaluated"}


def print_json(result: JsonResult) -> None:
    print(json.dumps(result, indent=2))


def print_result(result: JsonResult, as_json: bool, text_blocks: Iterable[str | Table]) -> None:
    """`text_blocks` is not consumed with `as_json`, so a generator formats nothing then."""
    if as_json:
        print_json(result)
        return
    for block in text_blocks:
        if isinstance(block, str):
            print(_CONTROL_CHARACTERS.sub("", block))
        else:
            from rich.console import Console

            Console(markup=False, highlight=False, emoji=False).print(block)


def make_class_table(rows: dict[str, JsonResult], format_specs: dict[str, str]) -> Table:
    """One row per class, and one column per key of `format_specs`."""
    import rich.box
    from rich.table import Table

    table = Table("class", box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for column in format_specs:
        table.add_column(column, justify="right")
    for class_name, row in rows.items():
        cells = ["absent" if row[key] is None else format(row[key], spec) for key, spec in format_specs.items()]
        table.add_row(class_name, *cells)
    return table


def format_rows(rows: list[JsonResult], *keys: str) -> Iterator[str]:
    """Plain aligned columns, so that a narrow terminal never truncates an id."""

    def format_cell(row: JsonResult, key: str) -> str:
        if row.get(key) is None:
            return ""
        return f"{row[key]:.19}Z" if key.endswith("_at") else str(row[key])

    lines = [keys, *([format_cell(row, key) for key in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()


def format_graph(graph: JsonResult) -> Iterator[str]:
    yield from format_rows(graph["nodes"], "id", "class", "cell", "depth", "distance", "box")
    yield ""
    for edge in graph["edges"]:
        yield " ".join(edge)


def format_job(job: JsonResult) -> Iterator[str]:
    yield f"Job {job['id']} ({job['kind']}, {job['name']}): {job['state']}"
    if progress := job["progress"]:
        yield "Stage {stage}: {part:.0%}, {tasks_done} of {tasks} tasks".format(**progress)
    if job["error"]:
        yield job["error"]
    result = job["result"] or {}
    if headline := (result.get("score") or result).get("headline"):
        yield headline
    if job["batch"]:
        yield f"Batch {job['batch']} is {job['verdict']}: {job['reason']}."
        export_hint = f"Download it with: scenemill batches export {job['batch']} --out DIR"
        yield "It has since been deleted." if job["batch_removed"] else export_hint


def format_capture_result(result: JsonResult) -> Iterator[str]:
    yield f"Added {result['added']} graphs to collection {result['collection']}."


def format_selection_result(result: JsonResult) -> Iterator[str | Table]:
    yield make_class_table(result["classes"], dict.fromkeys(("asked", "achieved", "pool"), ".2%"))
    for class_name, counts in result["focus"].items():
        yield f"{counts['chosen']} selected graphs contain {class_name}, of {counts['pool']} in the pool."
    yield (
        f"Selected {result['count']} of {result['pool']} graphs. Their class frequencies differ from those of "
        f"{result['target']} by {result['distance']:.1%}, the pool's by {result['pool_distance']:.1%}."
    )


def _make_iou_table(arms: JsonResult, format_spec: str) -> Table:
    class_names = next(iter(arms.values()))["iou"]
    rows = {class_name: {arm: arms[arm]["iou"][class_name] for arm in arms} for class_name in class_names}
    rows["(mean)"] = {arm: arms[arm]["miou"] for arm in arms}
    return make_class_table(rows, dict.fromkeys(arms, format_spec))


def format_evaluation_result(result: JsonResult) -> Iterator[str | Table]:
    yield _make_iou_table(result.get("arms") or {"IoU": result}, ".2f")
    if headline := result.get("headline"):
        yield headline
    if "page" in result:
        yield f"Report: {result['page']}"


def format_score_result(result: JsonResult) -> Iterator[str | Table]:
    yield _make_iou_table(result["arms"], ".1f")
    yield result["headline"]
    if focus_gain := result["focus_gain"]:
        yield f"On {', '.join(result['focus'])}: {focus_gain['mean']:+.1f} ({focus_gain['verdict']})."
    if image_metrics := result.get("realism"):
        yield f"FID {image_metrics['generated']['fid']:.1f}; real versus real, {image_metrics['floor']['fid']:.1f}."
    yield f"Report: {result['page']}"


def format_batch_result(result: JsonResult) -> Iterator[str | Table]:
    batch = result["batch"]
    yield make_class_table(batch["classes"], {"share": ".2%", "samples": "d", "objects": "d"})
    yield f"Batch {batch['id']}: {batch['count']} images of {batch['size']} in {result['out']}"
    if consistency := batch.get("checking"):
        fractions = ", ".join(f"{name} {fraction:.1%}" for name, fraction in consistency["ignored"].items() if fraction)
        breakdown = f" ({fractions})" if fractions else ""
        yield (
            f"Agreement {consistency['agreement']:.1%}; {consistency['redrawn']} samples were regenerated, and "
            f"{consistency['ignored_regions']} regions unlabelled{breakdown}."
        )
    if augmentation := batch.get("augmentation"):
        additions = ", ".join(f"{count} {name}" for name, count in batch["added"].items())
        yield (
            f"Added {additions} to images of {augmentation['dataset']}; "
            f"skipped {batch['skipped']} with no plausible placement."
        )
        yield f"The batch contains those images; apply the same access controls. Licence: {augmentation['licence']}"
    elif exemplar_count := batch.get("painters", {}).get("exemplars"):
        yield f"{exemplar_count} images contain patches of the style's training images; apply the same access controls."
    if batch["style"]["digest"]:
        yield f"Licence: {batch['style']['licence']}"
    if score := result["score"]:
        yield from format_score_result(score)
        yield f"{_VERDICT_TITLES[result['accepted']]}: {result['reason']}"


def format_improve_result(result: JsonResult) -> Iterator[str | Table]:
    yield from format_batch_result(result)
    diagnosis = result["diagnosis"]
    yield (
        f"The baseline reaches {diagnosis['miou']:.1f} mIoU on {diagnosis['held_out']} held-out training photos. "
        f"Its weak classes are {', '.join(weak_class['name'] for weak_class in diagnosis['weak'])}."
    )
    for name, remedy in result["remedies"].items():
        if remedy["skipped"]:
            yield f"{name}: not tried, because {remedy['skipped']}."
            continue
        gains = [
            f"{gain['mean']:+.1f} ({gain['verdict']}) on {title}"
            for title, gain in (("the held-out photos", remedy["held_out_gain"]), ("--val", remedy["val_gain"]))
            if gain
        ]
        yield f"{name}: {remedy['count']} samples; {', '.join(gains) or 'its gain is not measured without --val'}."
    held_out_gains = [remedy["held_out_gain"] for remedy in result["remedies"].values() if remedy["held_out_gain"]]
    if held_out_gains and all(gain["mean"] <= 0 for gain in held_out_gains):
        yield "No remedy helped on the held-out photos, so this batch is not expected to raise mIoU."
    yield result["advice"]


def format_style_result(result: JsonResult) -> Iterator[str]:
    label_note = f", {result['pseudo_labelled']} of them model-labelled" if result["pseudo_labelled"] else ""
    yield f"Style {result['style']} is trained: {result['steps']} steps on {result['photos']} images{label_note}."
    if "conditions" in result:
        yield "Conditions: " + ", ".join(f"{name} {fraction:.0%}" for name, fraction in result["conditions"].items())
    if "exemplars" in result:
        yield f"It stores {result['exemplars']} images as exemplars, and its batches will contain patches of them."
    yield f"Previews: {result['previews']}"
    yield f"Licence: {result['licence']}"


def format_layout_result(result: JsonResult) -> Iterator[str]:
    yield f"Trained for {result['steps']} steps on {result['graphs']} graphs."
    yield f"Use it with --layout-model {result['layout_model']!r}"


def _format_key_values(result: JsonResult) -> Iterator[str]:
    for key, value in result.items():
        yield f"{key}: {value if isinstance(value, str) else json.dumps(value)}"


_RESULT_FORMATTERS: dict[str, Callable[[JsonResult], Iterator[str | Table]]] = {
    "batch": format_batch_result,
    "augment": format_batch_result,
    "improve": format_improve_result,
    "capture": format_capture_result,
    "sample": format_selection_result,
    "style": format_style_result,
    "layout": format_layout_result,
    "score": format_score_result,
}


def format_job_result(kind: str, result: JsonResult) -> Iterator[str | Table]:
    """A job kind needs no formatter: without one, its result prints as `key: value` lines."""
    return _RESULT_FORMATTERS.get(kind, _format_key_values)(result)
