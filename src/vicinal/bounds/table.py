"""A user's labelled rows, checked."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array, as_rows, largest_magnitude
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.selection.sample import number_records

# Each class has densities of its own.
MOST_CLASSES = 2_000


class LabelledRows(NamedTuple):
    rows: Array
    classes: Array
    labels: Array
    records: Array  # Copies of one record have the same number.

    def distinct(self, keys: Array) -> tuple[Array, Array]:
        """One row for each key, in a repeatable random order; and for every row, the position of its stand-in."""
        # A copy drawn at random, since in a table sorted by class the first would favour one label.
        shuffled = np.random.default_rng(1).permutation(len(keys))
        drawn = shuffled[np.unique(keys[shuffled], return_index=True)[1]]
        order = np.random.default_rng(0).permutation(len(drawn))
        return drawn[order], np.argsort(order)[np.searchsorted(keys[drawn], keys)]


def check_table(X: ArrayLike, y: ArrayLike, repeats: str, n_jobs: int | None) -> LabelledRows:
    check_n_jobs(n_jobs)
    rows = as_rows(X, "X")
    largest_magnitude(rows, "X")
    classes, labels = inputs.check_classes(None, y, len(rows))
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. Is it an identifier?")
    return LabelledRows(rows, classes, labels.astype(np.int64), number_records(rows, repeats))
