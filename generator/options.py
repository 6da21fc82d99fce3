"""Validating a request against a style: its back end, consistency filter and conditions. Does not import torch."""

from generator.backends.registry import validate_backend
from generator.style.card import StyleCard
from generator.style.style import Style
from scenemill.batches.manifest import GeneratorOptions
from scenemill.config.generation import GeneratorConfig
from scenemill.core.labels import normalize_class_name
from scenemill.core.schema import suggest_choice
from scenemill.errors import InputError

_ROUNDING_TOLERANCE = 0.02


def resolve_generator_options(style: Style, config: GeneratorConfig, check: bool = False) -> GeneratorOptions:
    """Apply the style's defaults to `config`. Raises InputError if the style cannot serve the request."""
    card = style.card
    backend = config.backend or ("mixed" if card.exemplars else "neural")
    validate_backend(backend, style)
    if check and not (style.filter_weights or card.exemplars):
        raise InputError(f"check: style {card.name} has no consistency filter; omit `check`, or train the style again")
    conditions = _resolve_condition_fractions(card, config.condition) if config.condition else card.conditions
    return GeneratorOptions(backend=backend, check=check, conditions=conditions)


def _resolve_condition_fractions(card: StyleCard, raw_fractions: dict[str, float]) -> dict[str, float]:
    """Conditions that are not requested divide the remainder in proportion to their training frequencies."""
    if not card.conditions:
        raise InputError(f"condition: style {card.name} has no conditions; train one with --conditions")
    requested = {normalize_class_name(name): fraction for name, fraction in raw_fractions.items()}
    if len(requested) < len(raw_fractions):
        raise InputError(f"condition: {', '.join(raw_fractions):.200} name one condition twice; keep one")
    for name in requested.keys() - card.conditions.keys():
        raise InputError(f"condition: style {card.name} has no {name!r}; {suggest_choice(name, list(card.conditions))}")
    remainder = max(0, 1 - sum(requested.values()))
    unrequested_total = sum(card.conditions[name] for name in card.conditions.keys() - requested)
    if remainder > _ROUNDING_TOLERANCE and not unrequested_total:
        raise InputError(f"condition: the fractions of all conditions sum to {1 - remainder:.0%}; raise them to 100%")
    return {
        name: requested[name] if name in requested else round(remainder * frequency / unrequested_total, 9)
        for name, frequency in card.conditions.items()
    }
