"""Class-driven sampling. Every sampler draws up to `count` graphs without replacement.

Shapes: N graphs, C classes.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

MIN_COVERAGE = 0.0015
"""The fraction of the frame at which a graph contains a class: DAFormer's 3,000 pixels of a 1914x1052 label."""
_TEMPERATURE = 0.01
_BALANCING_CANDIDATE_COUNT = 32


@dataclass(frozen=True)
class ClassSamplingResult:
    graph_indices: np.ndarray
    requested_C: np.ndarray
    """The number of times that a class was drawn."""
    satisfied_C: np.ndarray
    """The number of those draws for which an unused graph with the class remained."""


def sample_rare_classes(coverage_NC: np.ndarray, count: int, rng: np.random.Generator) -> ClassSamplingResult:
    """Apply DAFormer's rare class sampling: draw a class by its rarity, then a graph that contains it."""
    fractions_C = coverage_NC.sum(axis=0, dtype=np.float64) / (coverage_NC.sum(dtype=np.float64) or 1)
    weights_C = np.exp(-fractions_C / _TEMPERATURE) * (coverage_NC >= MIN_COVERAGE).any(axis=0)
    if weights_C.any():
        class_indices = rng.choice(len(weights_C), count, p=weights_C / weights_C.sum())
    else:
        class_indices = np.zeros(0, int)
    return _sample_graphs(coverage_NC, class_indices, 0, rng)


def sample_focus_classes(coverage_NC: np.ndarray, count: int, rng: np.random.Generator) -> ClassSamplingResult:
    """Take the classes round-robin, and weight graphs by the square root of their coverage of the class."""
    return _sample_graphs(coverage_NC, np.arange(count) % coverage_NC.shape[1], 0.5, rng)


def sample_balanced_classes(coverage_NC: np.ndarray, count: int, rng: np.random.Generator) -> ClassSamplingResult:
    """Equalise the number of graphs that contain each class, including graphs that were drawn for another class.

    Each draw is for the class with the fewest graphs so far, and takes the candidate that adds least to the others.
    """
    is_present_NC = coverage_NC >= MIN_COVERAGE
    class_count = coverage_NC.shape[1]
    is_used_N = np.zeros(len(coverage_NC), bool)
    queues = [deque(rng.permutation(np.flatnonzero(is_present_N)).tolist()) for is_present_N in is_present_NC.T]
    presence_C = np.zeros(class_count, int)
    is_exhausted_C = np.zeros(class_count, bool)
    selected: list[int] = []
    while len(selected) < count and not is_exhausted_C.all():
        class_index = int(np.where(is_exhausted_C, count, presence_C).argmin())
        queue = queues[class_index]
        candidates: list[int] = []
        while queue and len(candidates) < _BALANCING_CANDIDATE_COUNT:
            if not is_used_N[index := queue.popleft()]:
                candidates.append(index)
        if not candidates:
            is_exhausted_C[class_index] = True
            continue
        excess_C = (presence_C - presence_C[class_index]).clip(min=0)
        graph_index = candidates.pop(int((is_present_NC[candidates] @ excess_C).argmin()))
        queue.extend(candidates)
        selected.append(graph_index)
        is_used_N[graph_index] = True
        presence_C += is_present_NC[graph_index]
    # A class that ran out is short of the level that the others reached, or else of an equal part of `count`.
    level = presence_C[~is_exhausted_C].min() if not is_exhausted_C.all() else -(-count // max(1, class_count))
    requested_C = np.where(is_exhausted_C, np.maximum(level, presence_C), presence_C)
    return ClassSamplingResult(np.array(selected, int), requested_C, presence_C)


def _sample_graphs(
    coverage_NC: np.ndarray, class_indices: np.ndarray, weight_exponent: float, rng: np.random.Generator
) -> ClassSamplingResult:
    candidates_by_class = {}
    for class_index in np.unique(class_indices).tolist():
        candidates = np.flatnonzero(coverage_NC[:, class_index] >= MIN_COVERAGE)
        sort_keys = rng.exponential(size=len(candidates)) / coverage_NC[candidates, class_index] ** weight_exponent
        candidates_by_class[class_index] = iter(candidates[sort_keys.argsort()[: len(class_indices)]].tolist())
    classes_by_graph: dict[int, int] = {}
    for class_index in class_indices.tolist():
        for graph_index in candidates_by_class[class_index]:
            if graph_index not in classes_by_graph:
                classes_by_graph[graph_index] = class_index
                break
    class_count = coverage_NC.shape[1]
    return ClassSamplingResult(
        graph_indices=np.array(list(classes_by_graph), int),
        requested_C=np.bincount(class_indices, minlength=class_count),
        satisfied_C=np.bincount(np.array(list(classes_by_graph.values()), int), minlength=class_count),
    )
