"""The class fractions in a selection's summary: as sampled, and as a batch delivers them.

Shapes: C classes of the target.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scenemill.batches.manifest import Manifest
from scenemill.core.class_counts import compute_total_variation


def describe_class_fractions(
    class_names: list[str], target_C: np.ndarray, achieved_C: np.ndarray, pool_fractions: Mapping[str, float]
) -> dict[str, Any]:
    """Return the summary's `distance` and `classes`. A class that `pool_fractions` lacks has its achieved fraction."""
    return {
        "distance": compute_total_variation(achieved_C, target_C),
        "classes": {
            name: {"asked": asked, "achieved": achieved, "pool": pool_fractions.get(name, achieved)}
            for name, asked, achieved in zip(class_names, target_C.tolist(), achieved_C.tolist(), strict=True)
        },
    }


def get_fractions(summary: dict[str, Any], key: str) -> dict[str, float]:
    """`key` is `asked`, `achieved` or `pool`."""
    return {name: entry[key] for name, entry in summary["classes"].items()}


def apply_delivered_fractions(summary: dict[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return `summary` with the fractions of the batch's final masks, whose outlines may differ from the graphs'."""
    source_pixels = manifest.source_pixels
    if not (source_pixels and "covers" in summary):
        return summary
    target = get_fractions(summary, "asked")
    pixels_C = np.array([sum(source_pixels.get(source, 0) for source in summary["covers"][name]) for name in target])
    return summary | describe_class_fractions(
        list(target), np.array(list(target.values())), pixels_C / (pixels_C.sum() or 1), get_fractions(summary, "pool")
    )
