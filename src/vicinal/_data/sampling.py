"""Repeatable samples of rows, which steer the speed of a search and never its answer."""

import numpy as np

from vicinal._runtime.arrays import Array

# One draw serves every sample: seeding a generator costs more than a small search.
_JITTER = np.random.default_rng(0).random(1 << 12)


def sample_numbers(size: int, count: int) -> Array:
    """One number at random from each of `count` equal stretches of range(size), or all if there are no more."""
    if count >= size:
        return np.arange(size)
    bounds = np.arange(count + 1) * size // count
    jitter = _JITTER[:count] if count <= len(_JITTER) else np.resize(_JITTER, count)
    return bounds[:-1] + (jitter * (bounds[1:] - bounds[:-1])).astype(np.intp)


def sample_of(rows: Array, count: int) -> Array:
    return rows[:] if count >= len(rows) else rows.take(sample_numbers(len(rows), count), axis=0)


def scattered_sample(rows: Array, count: int) -> Array:
    """Distinct rows from anywhere: unlike in `sample_of`, rows that lie side by side may both be drawn."""
    draws = _JITTER[:count] if count <= len(_JITTER) else np.random.default_rng(0).random(count)
    numbers = np.sort((draws * len(rows)).astype(np.intp))
    return rows.take(numbers[np.append(True, numbers[1:] > numbers[:-1])], axis=0)


def middle_of(sample: Array) -> Array:
    """The mean of each column's middle half, which outliers do not move."""
    quarter = len(sample) // 4
    middle: Array = np.sort(sample, axis=0)[quarter : len(sample) - quarter].mean(axis=0)
    return middle
