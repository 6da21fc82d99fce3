"""Class frequency factors for simulated scenes."""

from collections.abc import Iterable
from typing import Annotated, Any

import pydantic

from scenemill.core.schema import StrictModel

FOCUS_FACTOR = 4.0

Factor = Annotated[float, pydantic.Field(ge=0.01, le=100)]
BoostFactor = Annotated[float, pydantic.Field(ge=1, le=100, exclude_if=lambda factor: factor == 1)]
"""Omitted from dumps while it is 1, so that captures started before these keys existed have unchanged settings."""
_KEY_ALIASES = {
    "pedestrian": "person",
    "rider": "bicycle",
    "cyclist": "bicycle",
    "bicyclist": "bicycle",
    "traffic sign": "sign",
    "traffic light": "sign",
}


class ClassMix(StrictModel):
    """Per-class multipliers of the default spawn frequency in a simulated scene."""

    car: Factor = 1
    truck: Factor = 1
    bus: Factor = 1
    train: Factor = 1
    motorcycle: Factor = 1
    bicycle: Factor = 1
    person: Factor = 1
    sign: BoostFactor = 1
    """Includes traffic lights."""
    pole: BoostFactor = 1

    def list_changed_classes(self) -> set[str]:
        """Return the class names, aliases included, whose factor is not 1."""
        keys = {key for key, factor in self if factor != 1}
        return keys | {name for name, key in _KEY_ALIASES.items() if key in keys}

    def boost_classes(self, classes: Iterable[str]) -> "ClassMix":
        """Return a copy with FOCUS_FACTOR for those source `classes` whose factor is still 1."""
        keys = {_KEY_ALIASES.get(name, name) for name in classes}
        return self.model_copy(update={key: FOCUS_FACTOR for key, factor in self if key in keys and factor == 1})

    @pydantic.model_validator(mode="before")
    @classmethod
    def _resolve_key_aliases(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        resolved = {_KEY_ALIASES.get(str(key).strip().lower(), key): factor for key, factor in values.items()}
        if len(resolved) < len(values):
            raise ValueError(f"{', '.join(map(str, values))} name one class twice; keep one")
        return resolved
