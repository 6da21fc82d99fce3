"""IoU as Cityscapes defines it: from one confusion matrix over the whole dataset, excluding unlabelled pixels.

A confusion matrix is (C, C + 1): rows are true classes, columns are predicted classes, and the last column counts
pixels that were predicted as no class.
"""

import math

import numpy as np


def compute_confusion(truth_HW: np.ndarray, predicted_HW: np.ndarray, class_count: int) -> np.ndarray:
    counts = np.bincount((truth_HW.astype(np.uint16) << 8 | predicted_HW).ravel(), minlength=1 << 16).reshape(256, 256)
    return np.column_stack([counts[:class_count, :class_count], counts[:class_count, class_count:].sum(axis=1)])


def compute_intersections_and_unions(confusion_CC: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    intersections_C = confusion_CC.diagonal()
    return intersections_C, confusion_CC.sum(axis=1) + confusion_CC.sum(axis=0)[:-1] - intersections_C


def compute_class_ious(confusion_CC: np.ndarray) -> np.ndarray:
    """Return (C,) percentages, with NaN for a class that is neither present nor predicted."""
    intersections_C, unions_C = compute_intersections_and_unions(confusion_CC)
    return np.divide(100 * intersections_C, unions_C, out=np.full(len(unions_C), np.nan), where=unions_C > 0)


def compute_present_class_ious(confusion_CC: np.ndarray) -> np.ndarray:
    """NaN for every class absent from the ground truth, so that all models are averaged over the same classes."""
    return np.where(confusion_CC.any(axis=1), compute_class_ious(confusion_CC), np.nan)


def map_class_names(names: list[str], values_C: np.ndarray) -> dict[str, float | None]:
    """Key `values_C` by class name, with None for NaN."""
    return {name: None if math.isnan(value) else value for name, value in zip(names, values_C.tolist(), strict=True)}
