"""Labelled rows, and the duplicates among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vicinal._data.duplicates import distinct
from vicinal._runtime.arrays import Array
from vicinal.search import Index


@dataclass(frozen=True)
class TrainingSet:
    rows: Array
    labels: Array  # Positions in the list of classes.
    metric: str = "euclidean"
    n_jobs: int | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, chosen: Array) -> Self:
        return replace(self, rows=self.rows.take(chosen, axis=0), labels=self.labels[chosen])

    def index(self, chosen: Array | None = None, k: int = 1) -> Index:
        """An index of some rows, or of all."""
        rows = self.rows if chosen is None else self.rows.take(chosen, axis=0)
        return Index(rows, self.metric, n_jobs=self.n_jobs, expected_k=k)

    def value_order(self) -> Array:
        """An order that depends only on the rows' values and labels, and in which duplicates lie together."""
        # Big-endian bytes sort much as the numbers do, which keeps near rows near in memory. Adding 0 turns -0 into 0.
        point_type = np.dtype((np.void, self.rows.shape[1] * self.rows.itemsize))
        points = (self.rows + 0.0).astype(self.rows.dtype.newbyteorder(">")).view(point_type).ravel()
        by_label = np.argsort(self.labels, kind="stable")
        return by_label[np.argsort(points[by_label], kind="stable")]

    def representatives(self) -> Array:
        """Ascending, the first row of the most frequent class among duplicates. A tie goes to the rarer class."""
        firsts, groups = distinct(self.rows)
        if len(firsts) == len(self):
            return np.arange(len(self))
        sizes = np.bincount(self.labels)
        _, firsts, counts = np.unique(groups * np.int64(len(sizes)) + self.labels, True, return_counts=True)
        ranked = firsts[np.lexsort((sizes[self.labels[firsts]], -counts, groups[firsts]))]
        return np.sort(ranked[run_starts(groups[ranked])])


def run_starts(values: Array) -> Array:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
