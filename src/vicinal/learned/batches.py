"""Which rows a step learns from. A class teaches nothing unless several of its rows meet in one batch."""

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.learned.targets import Classes, Targets

# Small batches are quick, and their noise guards small tables. Large ones resolve the finer detail of large tables.
_SMALLEST, _LARGEST, _ROWS_PER_PLACE = 256, 512, 12
_CLASSMATES = 6


class Batches:
    """Rows at random, and beside them a few rows each of some classes that chance would leave alone."""

    def __init__(self, rows: Array, targets: Targets, rng: np.random.Generator) -> None:
        self._rows, self._rng = rows, rng
        self._size = min(len(rows), int(np.clip(len(rows) // _ROWS_PER_PLACE, _SMALLEST, _LARGEST)))
        labels = _labels(targets, rows)
        counts, self._by_class = np.bincount(labels), rows[labels.argsort(kind="stable")]
        is_rare = (counts > 1) & (counts * self._size < _CLASSMATES * len(rows)) & (self._size < len(rows))
        self._starts, self._counts = (counts.cumsum() - counts)[is_rare, None], counts[is_rare, None]

    def draw(self) -> Array:
        n_classes = min(len(self._counts), self._size // (2 * _CLASSMATES))
        rows = self._rng.choice(self._rows, self._size - n_classes * _CLASSMATES // 2, replace=False)
        if not n_classes:
            return rows
        chosen = self._rng.choice(len(self._counts), n_classes, replace=False)
        places = (self._rng.integers(self._counts[chosen]) + np.arange(_CLASSMATES)) % self._counts[chosen]
        return np.union1d(rows, self._by_class[self._starts[chosen] + places])


def with_every_class(rows: Array, targets: Targets, count: int) -> Array:
    """The first rows, except that a few of each class go before all others."""
    labels = _labels(targets, rows)
    order, counts = labels.argsort(kind="stable"), np.bincount(labels)
    ranks = (np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts))[order.argsort()]
    return rows[np.minimum(ranks, _CLASSMATES).argsort(kind="stable")[:count]]


def _labels(targets: Targets, rows: Array) -> Array:
    return targets.values[rows] if isinstance(targets, Classes) else np.zeros(len(rows), np.int32)
