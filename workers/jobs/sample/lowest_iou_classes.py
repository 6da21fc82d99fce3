"""`focus: weakest`: the classes with the lowest IoU in the latest score, or in a named one."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from generator.style.card import StyleCard
from scenemill.config.recipe import Recipe, parse_lowest_iou_focus
from scenemill.errors import InputError
from scenemill.runtime.progress import logger
from workers.context import JobContext
from workers.jobs.sample.targets import resolve_focus_classes
from workers.model_registry import STYLES
from workers.store.artifacts import build_score_filter
from workers.store.models import ScoreRow
from workers.store.schedules import select_scheduled_batch_ids
from workers.store.store import Store

FOCUS_CLASS_COUNT = 3
_MAX_SCORES_SEARCHED = 50

type ClassValidator = Callable[[list[str]], object]
"""Raises InputError for class names that cannot be a focus."""


def make_style_validator(context: JobContext, style_card: StyleCard) -> ClassValidator:
    return partial(resolve_focus_classes, context, style_card=style_card)


def select_lowest_iou_classes(
    ious: Mapping[str, float | None], validate_classes: ClassValidator | None = None
) -> list[str]:
    supported_names = []
    for _, name in sorted((iou, name) for name, iou in ious.items() if iou is not None):
        with suppress(InputError):
            if validate_classes:
                validate_classes([name])
            supported_names.append(name)
    return supported_names[:FOCUS_CLASS_COUNT]


def resolve_focus(
    store: Store, focus: list[str], validate_classes: ClassValidator, schedule_id: int | None = None
) -> list[str]:
    """Returns `focus`, with `weakest` or `weakest:SCORE` replaced by class names."""
    score_id = parse_lowest_iou_focus(focus)
    if score_id is None:
        return focus
    score = _find_named_score(store, score_id) if score_id else _find_latest_real_score(store, schedule_id)
    if not score:
        logger.info("There is no score yet to find the weakest classes in, so there is no focus")
        return []
    arms = score.report["arms"]
    focus = select_lowest_iou_classes(arms.get("real+generated", arms["generated"])["iou"], validate_classes)
    logger.info("The weakest classes in score %s are %s", score.digest, ", ".join(focus))
    return focus


def resolve_lowest_iou_focus(context: JobContext, recipe: Recipe, schedule_id: int | None = None) -> Recipe:
    if not recipe.focuses_on_lowest_iou:
        return recipe
    style_card = STYLES.find_model(context, recipe.generate.style).card
    focus = resolve_focus(context.store, recipe.focus, make_style_validator(context, style_card), schedule_id)
    gate = recipe.gate if focus else recipe.gate and recipe.gate.model_copy(update={"classes": "all"})
    return recipe.model_copy(update={"focus": focus, "gate": gate})


def _find_named_score(store: Store, score_id: str) -> ScoreRow:
    if score := store.find(ScoreRow, digest=score_id):
        return score
    raise InputError(f"focus: there is no score {score_id!r}; use the `id` that `scenemill score --json` printed")


def _find_latest_real_score(store: Store, schedule_id: int | None) -> ScoreRow | None:
    """Prefers the schedule's latest score to the team's."""
    scores: list[ScoreRow] = []
    if schedule_id:
        scores += store.list_page(ScoreRow, 1, None, build_score_filter(select_scheduled_batch_ids(schedule_id)))
    scores += store.list_page(ScoreRow, _MAX_SCORES_SEARCHED, None)
    return next((score for score in scores if score.report["kind"] == "real"), None)
