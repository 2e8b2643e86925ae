"""Labelled tables of the kinds that slow a method down or break it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

MOST_QUERIES = 2_000

Rows = tuple[np.ndarray, np.ndarray]


def _blobs(rng: np.random.Generator, n: int, width: int, shares: np.ndarray | list[float], gap: float) -> Rows:
    centres = gap * rng.standard_normal((len(shares), width))
    y = rng.choice(len(shares), n, p=shares)
    y[: 2 * len(shares)] = np.arange(2 * len(shares)) // 2  # Every class occurs.
    return centres[y] + rng.standard_normal((n, width)), y


def _skewed(rng: np.random.Generator, n: int) -> Rows:
    X, y = _blobs(rng, n, 8, [0.5, 0.3, 0.2], 0.7)
    return np.exp(1.5 * X) * 10.0 ** np.arange(-3, 5), y


def _heavy_tailed(rng: np.random.Generator, n: int) -> Rows:
    X, y = _blobs(rng, n, 3, [0.5, 0.5], 1.0)
    return X / np.abs(rng.standard_normal((n, 1))), y


def _repeats(rng: np.random.Generator, n: int) -> Rows:
    X, y = _blobs(rng, n, 5, [0.4, 0.3, 0.2, 0.1], 0.8)
    return np.maximum(np.round(X + 0.5), 0), y


def _sorted(rng: np.random.Generator, n: int) -> Rows:
    time = np.sort(rng.random(n))
    return np.column_stack([1.7e9 + 1e3 * time, rng.standard_normal(n).cumsum()]), (5 * time).astype(int)


def _wide(rng: np.random.Generator, n: int) -> Rows:
    return _blobs(rng, n, 500, [0.4, 0.3, 0.3], 0.15)


def _one_huge_class(rng: np.random.Generator, n: int) -> Rows:
    return _blobs(rng, n, 6, [0.99, 0.008, 0.002], 1.2)


def _many_classes(rng: np.random.Generator, n: int) -> Rows:
    count = min(300, n // 10)
    return _blobs(rng, n, 10, np.full(count, 1 / count), 1.5)


KINDS: dict[str, Callable[[np.random.Generator, int], Rows]] = {
    "skewed": _skewed,
    "heavy-tailed": _heavy_tailed,
    "repeats": _repeats,
    "sorted": _sorted,
    "wide": _wide,
    "one huge class": _one_huge_class,
    "many classes": _many_classes,
}


@dataclass
class Data:
    """Training rows, queries like them, and a folder for files."""

    X: np.ndarray
    y: np.ndarray
    Q: np.ndarray
    truth: np.ndarray
    folder: Path

    @cached_property
    def radius(self) -> float:
        """The typical distance to the tenth nearest of the rows that differ from a query."""
        distances = cdist(self.Q[:: len(self.Q) // 8], self.X)
        return float(np.median([np.partition(each[each > 0], 9)[9] for each in distances]))

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {f"x{at}": column for at, column in enumerate(self.X.T)} | {"class": self.y}


@cache
def draw(kind: str, size: int, width: int | None, folder: Path) -> Data:
    """A wide table has a fortieth of the rows, and at least 40. `width` keeps the first columns only."""
    n = max(size // 40, 40) if kind == "wide" else size
    rng, total = np.random.default_rng(10), n + min(n, MOST_QUERIES)
    X, y = KINDS[kind](rng, total)
    is_query = np.zeros(total, bool)
    is_query[rng.choice(np.arange(n // 2, total), total - n, replace=False)] = True
    X = np.ascontiguousarray(X[:, :width])
    return Data(X[~is_query], y[~is_query], X[is_query], y[is_query], folder)
