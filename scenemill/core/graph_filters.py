"""Filter predicates on graphs, such as `bus>=1`, `car>10%` and `person<10m`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Quantity = Literal["instances", "cover", "nearest"]

_COMPARISONS: dict[str, Callable[..., np.ndarray]] = {
    ">=": np.greater_equal,
    "<=": np.less_equal,
    "==": np.equal,
    "=": np.equal,
    ">": np.greater,
    "<": np.less,
}
_OPERATOR_ALIASES = {
    "\u2265": ">=",
    "\u2264": "<=",
    "nearer than": "<",
    "closer than": "<",
    "further than": ">",
    "farther than": ">",
}
_QUANTITIES_BY_UNIT: dict[str, Quantity] = {"": "instances", "%": "cover", "m": "nearest"}
_FILTER_PATTERN = re.compile(rf"([^<>=!]+?) ?({'|'.join(_COMPARISONS)}) ?(\d{{1,6}}(?:\.\d+)?) ?(m|%|)")


@dataclass(frozen=True)
class GraphFilter:
    class_name: str
    comparison: str
    threshold: float
    quantity: Quantity

    @classmethod
    def parse(cls, expression: str) -> "GraphFilter":
        text = " ".join(expression.lower().split())
        for alias, operator in _OPERATOR_ALIASES.items():
            text = text.replace(alias, operator)
        match = _FILTER_PATTERN.fullmatch(text)
        if not match:
            raise ValueError(
                f"{expression!r:.80} is not a filter; write one in quotes like 'bus>=1', 'car>10%' or 'person<10m'"
            )
        class_name, comparison, number, unit = match.groups()
        return cls(class_name, comparison, float(number) / (100 if unit == "%" else 1), _QUANTITIES_BY_UNIT[unit])

    @property
    def can_pass_by_cropping(self) -> bool:
        """Whether a graph that fails on its whole frame may pass on a part of it."""
        monotonic_comparisons = {"instances": (">", ">="), "nearest": ("<", "<="), "cover": ()}
        return self.comparison not in monotonic_comparisons[self.quantity]

    def evaluate(self, values_N: np.ndarray) -> np.ndarray:
        """Return a boolean per graph. A graph without a distance for the class fails every distance filter."""
        # Distances are stored as float16, so the threshold is rounded in the same way.
        is_distance = self.quantity == "nearest"
        threshold = np.float16(min(self.threshold, 60_000)) if is_distance else np.float32(self.threshold)
        return _COMPARISONS[self.comparison](values_N, threshold) & np.isfinite(values_N)
