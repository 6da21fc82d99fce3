"""The score list, and the page that wraps a stored report."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from frontend.api.parameters import DEFAULT_PAGE_SIZE, Cursor, ResourceId
from frontend.web.pages import PRIVATE_HEADERS, SessionStore, render_page
from workers.services import batches, references
from workers.services.access import Store
from workers.services.references import BatchReference
from workers.services.score_intervals import clip_reported_intervals
from workers.services.views import ScoreSummary

# Scripts stay disabled. The report keeps this origin so that the wrapping page can read its height and headings.
_REPORT_HEADERS = PRIVATE_HEADERS | {"Content-Security-Policy": "sandbox allow-same-origin; frame-ancestors 'self'"}
router = APIRouter()


@dataclass(frozen=True)
class ScoreItem:
    """A score as the pages list it."""

    summary: ScoreSummary
    title: str
    batches: list[BatchReference]


def make_score_items(store: Store, scores: list[ScoreSummary]) -> list[ScoreItem]:
    batches_by_id = references.find_batch_references(store, (batch for score in scores for batch in score.batches))
    batch_lists = [[batches_by_id[batch_id] for batch_id in score.batches] for score in scores]
    return [
        ScoreItem(score, _make_title(score.kind, batch_list), batch_list)
        for score, batch_list in zip(scores, batch_lists, strict=True)
    ]


@router.get("/scores")
def list_scores(request: Request, store: SessionStore, cursor: Cursor = None) -> Response:
    page = batches.list_scores(store, DEFAULT_PAGE_SIZE, cursor, None)
    return render_page(request, "scores", page=page, scores=make_score_items(store, page.items))


@router.get("/scores/{score_id}")
def show_score(request: Request, store: SessionStore, score_id: ResourceId) -> Response:
    report = batches.get_score_report(store, score_id)
    scored_ids, baseline_ids = ([batch["id"] for batch in report[key]] for key in ("batches", "on_top_of"))
    batches_by_id = references.find_batch_references(store, scored_ids + baseline_ids)
    scored_batches = [batches_by_id[batch_id] for batch_id in scored_ids]
    return render_page(
        request,
        "score",
        score_id=report["id"],
        title=_make_title(report["kind"], scored_batches),
        batches=scored_batches,
        baseline_batches=[batches_by_id[batch_id] for batch_id in baseline_ids],
        job_id=references.find_scoring_job_id(store, report["id"]),
    )


@router.get("/scores/{score_id}/report")
def show_report(store: SessionStore, score_id: ResourceId) -> Response:
    with batches.get_report_page(store, score_id).open() as stream:
        page = clip_reported_intervals(stream.read().decode(), batches.get_score_report(store, score_id))
    return HTMLResponse(page, headers=_REPORT_HEADERS)


def _make_title(kind: str, scored_batches: list[BatchReference]) -> str:
    noun = "Self-check" if kind == "self-check" else "Joint score" if len(scored_batches) > 1 else "Score"
    return f"{noun} of {references.join_batch_names(scored_batches)}"
