"""`capture.roads`: the road types of the built-in streets."""

from typing import Annotated, Literal, get_args

import pydantic

from scenemill.core.fields import ConditionMix
from scenemill.core.schema import parse_choice

RoadTypeName = Literal["town", "downtown", "arterial", "highway"]


def _normalize_fractions(fractions: dict[str, float] | None) -> dict[str, float] | None:
    """Equal mixes get equal values, and therefore equal capture settings."""
    if fractions is None:
        return None
    by_name = {parse_choice(name, get_args(RoadTypeName)): fraction for name, fraction in fractions.items()}
    if len(by_name) < len(fractions):
        raise ValueError(f"{', '.join(fractions)} name one road type twice; keep one")
    total = sum(by_name.values())
    if not total:
        raise ValueError("every fraction is 0; raise at least one")
    return {name: round(by_name[name] / total, 4) for name in get_args(RoadTypeName) if by_name.get(name)}


RoadMix = Annotated[ConditionMix, pydantic.AfterValidator(_normalize_fractions)]
"""Fractions by road type, scaled to add up to 1."""
