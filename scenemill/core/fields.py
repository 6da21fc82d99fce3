"""Field types for recipes, with parsers for the input forms that they accept."""

import os
import re
import unicodedata
from typing import Annotated, Any

import pydantic

from scenemill.core.graph_filters import GraphFilter

MAX_COUNT = 10_000_000


def _validate_printable(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise ValueError(f"{text!r} contains a line break or control character; remove it")
    return text


_PRINTABLE = pydantic.AfterValidator(_validate_printable)

Name = Annotated[str, pydantic.StringConstraints(min_length=1, max_length=100), _PRINTABLE]
Text = Annotated[str, pydantic.StringConstraints(min_length=1, max_length=4096), _PRINTABLE]
Count = Annotated[int, pydantic.Field(ge=1, le=MAX_COUNT)]
Seed = Annotated[int, pydantic.Field(ge=0, lt=1 << 32)]


def convert_path_to_str(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def wrap_in_list(value: Any) -> Any:
    """Wrap a single string or integer in a list, and return any other value unchanged."""
    return [value] if isinstance(value, str | int) else value


def _split_on_commas(value: Any) -> Any:
    """Accept `bus, truck` as well as a list."""
    items = wrap_in_list(value)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        return value
    return [name for item in items for name in item.split(",") if name.strip()]


def _validate_graph_filter(expression: str) -> str:
    GraphFilter.parse(expression)
    return expression


def _parse_fractions_or_dataset(value: Any) -> Any:
    is_dataset = isinstance(value, str) and not re.fullmatch(r"[^=/:]+=(?:[^=/]*[^=/:]=)*[^=/]*", value)
    return value if is_dataset else _parse_fractions(value)


def _parse_condition_mix(value: Any) -> Any:
    """Also accept a list of `name=fraction` strings, or a single name, whose fraction is then 1."""
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return _parse_fractions({value: 1} if isinstance(value, str) and "=" not in value else value)


def _parse_fractions(value: Any) -> Any:
    """Parse `car=10%,bus=0.02` or a mapping into fractions by name."""
    if isinstance(value, str):
        pairs = [item.partition("=")[::2] for item in value.split(",") if item.strip()]
    elif isinstance(value, dict):
        pairs = list(value.items())
    else:
        return value
    fractions = {}
    for raw_name, raw_value in pairs:
        name = str(raw_name).strip()
        match = re.fullmatch(r"\s*(\d*\.?\d+(?:e-\d+)?)\s*(%?)\s*", str(raw_value))
        fraction = float(match[1]) / (100 if match[2] else 1) if match else None
        if fraction is None or fraction > 1 or name in fractions:
            raise ValueError(f"{raw_name}={raw_value} is invalid; give each name one fraction, such as 0.1 or 10%")
        fractions[name] = fraction
    total = sum(fractions.values())
    if total > 1.02:
        raise ValueError(f"the fractions add up to {total:.0%}; lower them to 100% or less")
    return fractions


def _parse_counts(value: Any) -> Any:
    """Parse `person=2,rider`, a list of such strings, or a mapping. A name without a count has count 1."""
    items = _split_on_commas(value)
    if not isinstance(items, list):
        return value
    partitions = [str(item).partition("=") for item in items]
    counts = {name.strip(): count if separator else 1 for name, separator, count in partitions}
    if len(counts) < len(partitions):
        raise ValueError(f"{', '.join(items):.200} names one class twice; keep one")
    return counts


AdditionCounts = Annotated[
    dict[Name, Annotated[int, pydantic.Field(ge=1)]],
    pydantic.BeforeValidator(_parse_counts),
    pydantic.Field(min_length=1),
]
ClassNames = Annotated[list[Name], pydantic.BeforeValidator(_split_on_commas), pydantic.Field(max_length=32)]
GraphFilters = Annotated[
    list[Annotated[Name, pydantic.AfterValidator(_validate_graph_filter)]],
    pydantic.BeforeValidator(_split_on_commas),
    pydantic.Field(max_length=32),
]
BatchReferences = Annotated[list[Text], pydantic.BeforeValidator(_split_on_commas), pydantic.Field(max_length=1000)]
Names = Annotated[list[Name], pydantic.BeforeValidator(wrap_in_list), pydantic.Field(min_length=1, max_length=100)]
_Fractions = Annotated[dict[Name, float], pydantic.Field(min_length=1, max_length=200)]
FractionsOrDataset = Annotated[Text | _Fractions | None, pydantic.BeforeValidator(_parse_fractions_or_dataset)]
ConditionMix = Annotated[_Fractions | None, pydantic.BeforeValidator(_parse_condition_mix)]
