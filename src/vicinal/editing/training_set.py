"""Labelled rows, and the duplicates among them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from vicinal._data.duplicates import distinct
from vicinal._runtime.arrays import Array
from vicinal.search import Index
from vicinal.search.pairwise import build_index
from vicinal.search.pairwise.shard import Matrix


@dataclass(frozen=True)
class TrainingSet:
    rows: Matrix  # If sparse, as `checked_csr` gives them, without stored zeros.
    labels: Array  # Positions in the list of classes.
    metric: str = "euclidean"
    n_jobs: int | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: Array) -> Matrix:
        return self.rows.take(chosen, axis=0) if isinstance(self.rows, np.ndarray) else self.rows[chosen]

    def keys(self) -> Array:
        """Dense rows that are equal, and in order, where the rows are."""
        if isinstance(self.rows, np.ndarray):
            return self.rows
        # Of two rows that agree so far, the one with a value in an earlier column is the later in `value_order`.
        entries = np.empty(self.rows.nnz, ">u4,>f8")
        entries["f0"], entries["f1"] = self.rows.shape[1] - self.rows.indices, self.rows.data
        texts = [entries[start:end].tobytes() for start, end in pairwise(self.rows.indptr)]
        ranks = {text: rank for rank, text in enumerate(sorted(set(texts)))}
        return np.array([ranks[text] for text in texts], np.float64)[:, None]

    def subset(self, chosen: Array) -> Self:
        return replace(self, rows=self.take(chosen), labels=self.labels[chosen])

    def index(self, chosen: Array | None = None, k: int = 1) -> Index:
        """An index of some rows, or of all."""
        rows = self.rows if chosen is None else self.take(chosen)
        return build_index(rows, self.metric, "auto", self.n_jobs, 2, None, k)

    def value_order(self) -> Array:
        """An order that depends only on the rows' values and labels, and in which duplicates lie together."""
        # Big-endian bytes sort much as the numbers do, which keeps near rows near in memory. Adding 0 turns -0 into 0.
        keys = self.keys()
        point_type = np.dtype((np.void, keys.shape[1] * keys.itemsize))
        points = (keys + 0.0).astype(keys.dtype.newbyteorder(">")).view(point_type).ravel()
        by_label = np.argsort(self.labels, kind="stable")
        return by_label[np.argsort(points[by_label], kind="stable")]

    def representatives(self) -> Array:
        """Ascending, the first row of the most frequent class among duplicates. A tie goes to the rarer class."""
        firsts, groups = distinct(self.keys())
        if len(firsts) == len(self):
            return np.arange(len(self))
        sizes = np.bincount(self.labels)
        _, firsts, counts = np.unique(groups * np.int64(len(sizes)) + self.labels, True, return_counts=True)
        ranked = firsts[np.lexsort((sizes[self.labels[firsts]], -counts, groups[firsts]))]
        return np.sort(ranked[run_starts(groups[ranked])])


def run_starts(values: Array) -> Array:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
