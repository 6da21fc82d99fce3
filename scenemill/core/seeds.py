"""Random generators that depend only on a purpose string and integers, never on batching or execution order."""

import zlib

import numpy as np


def make_rng(purpose: str, *numbers: int) -> np.random.Generator:
    """Return an independent generator, as in `make_rng("paint", seed, index, attempt)`.

    `purpose` is hashed into the seed, so changing the string changes results.
    """
    return np.random.default_rng([zlib.crc32(purpose.encode()), len(numbers), *numbers])


def sample_low_discrepancy(purpose: str, seed: int, index: int) -> tuple[float, float]:
    """Return a point in [0, 1)^2. Consecutive indices cover the square more uniformly than random points do."""
    first, second = (make_rng(purpose, seed).random(2) + index * np.array([2**0.5, (5**0.5 - 1) / 2])) % 1
    return first, second


def get_evenly_spaced_indices(total: int, max_count: int) -> list[int]:
    return np.linspace(0, total - 1, min(total, max_count)).round().astype(int).tolist()
