"""The recipes of the remedies for a set of weak classes, and the rule that chooses among them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from downstream.gain import Gain
from generator.style.card import StyleCard
from scenemill.config.jobs import dump_explicit_fields
from scenemill.config.recipe import GENERATE_KEYS_FOR_AUGMENT, Recipe
from scenemill.core.labels import LabelSet
from scenemill.errors import InputError
from workers.jobs.augment.additions import resolve_insertable_class

SCENES = "scenes"
CONDITIONS = "conditions"
OBJECTS = "objects"
COMPOSITES = "composites"
PSEUDO_LABELS = "pseudo-labels"
REAL_IMAGE_REMEDIES = frozenset({COMPOSITES, PSEUDO_LABELS})
"""They have no recipe and use no style."""
_MIN_HELD_OUT_IMAGES = 10
"""On fewer, the order of the remedies is noise."""
_CAPTURED_FRAMES_PER_SAMPLE = 1.5


def build_remedy_recipes(
    recipe: Recipe, labels: LabelSet, style_card: StyleCard, validate_recipe: Callable[[dict[str, Any]], None]
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """Return recipe values by remedy, and the reason for each remedy that does not apply.

    `recipe` has its final style, and the weak classes as its focus.
    """
    assert recipe.improve
    count = recipe.improve.count
    common = {"name": recipe.name, "seed": recipe.seed}
    generate = dump_explicit_fields(recipe.generate)
    scenes = common | {
        "capture": {"count": math.ceil(count * _CAPTURED_FRAMES_PER_SAMPLE)},
        "sample": {"count": count, "strategy": "rare"},
        "focus": recipe.focus,
        "generate": generate,
    }
    recipes = {SCENES: scenes}
    skip_reasons = {}
    if len(style_card.conditions or ()) > 1:
        recipes[CONDITIONS] = scenes | {
            "seed": recipe.seed ^ 1,  # Other streets than those of `scenes`.
            "generate": generate | {"condition": _invert_conditions(style_card)},
        }
    else:
        skip_reasons[CONDITIONS] = f"style {style_card.name} has a single light and weather condition"
    dataset = recipe.improve.dataset

    def build_objects_recipe(class_names: list[str]) -> dict[str, Any]:
        return common | {
            "augment": {"dataset": dataset, "add": dict.fromkeys(class_names, 1), "count": count},
            "generate": {key: generate[key] for key in generate.keys() & GENERATE_KEYS_FOR_AUGMENT},
        }

    insertable_names, errors = [], []
    for name in recipe.focus:
        try:
            class_name = resolve_insertable_class(name, labels, dataset)
        except InputError:
            continue
        try:
            validate_recipe(build_objects_recipe([class_name]))
        except InputError as error:  # The other classes may still have objects to insert.
            errors.append(str(error))
        else:
            insertable_names.append(class_name)
    if insertable_names:
        recipes[OBJECTS] = build_objects_recipe(insertable_names)
    else:
        skip_reasons[OBJECTS] = errors[0] if errors else "no weak class is a person or a vehicle"
    if not recipe.improve.unlabelled:
        skip_reasons[PSEUDO_LABELS] = "no unlabelled images were given"
    return recipes, skip_reasons


def needs_trials(recipe: Recipe, held_out_count: int) -> bool:
    """Without trials, the batch is PSEUDO_LABELS, to which no other remedy has been measured to add."""
    assert recipe.improve
    has_focus = bool(recipe.focus) and not recipe.focuses_on_lowest_iou
    return has_focus or not recipe.improve.unlabelled or held_out_count >= _MIN_HELD_OUT_IMAGES


def skip_generated_remedies(held_out_count: int) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """The counterpart of `build_remedy_recipes` for a job without trials."""
    reason = f"{held_out_count} held-out images are too few to measure it; give --focus to try it anyway"
    return {}, dict.fromkeys((SCENES, CONDITIONS, OBJECTS, COMPOSITES), reason)


def choose_remedies(held_out_gains: Mapping[str, Gain]) -> dict[str, float]:
    """Return the weights of those with a positive mean gain, or else of the best one, so that there is always a batch.

    A weight is the gain, so that a remedy which is positive by chance does not displace a useful one.
    """
    helpful = {name: gain.mean for name, gain in held_out_gains.items() if gain.mean > 0}
    return helpful or {max(held_out_gains, key=lambda name: held_out_gains[name].mean): 1.0}


def _invert_conditions(style_card: StyleCard) -> dict[str, float]:
    """Fractions inversely proportional to the training images'. The most frequent condition takes the remainder."""
    inverses = {name: 1 / fraction for name, fraction in (style_card.conditions or {}).items()}
    return {name: inverses[name] / sum(inverses.values()) for name in sorted(inverses, key=inverses.__getitem__)[1:]}
