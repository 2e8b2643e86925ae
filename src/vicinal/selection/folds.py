"""Which rows are left out together, and the folds that they are dealt into."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vicinal._kernels.learning.every_k import N_FOLDS
from vicinal._runtime.arrays import Array
from vicinal.classify.inputs import check_groups

__all__ = ["N_FOLDS", "Partition", "deal_folds", "join_groups", "strata", "training_rows"]


class Partition(NamedTuple):
    """For each row its label, the group that is left out with it, and its fold. A group lies in one fold.

    Throughout this package, labels of an integer type number classes, and floats are a numeric target.
    """

    labels: Array
    groups: Array
    folds: Array


def strata(labels: Array, count: int = 4) -> Array:
    """Classes as they are, and for a numeric target in which of `count` equal parts each value lies."""
    return np.quantile(labels, np.arange(1, count) / count).searchsorted(labels) if labels.dtype.kind == "f" else labels


def join_groups(copies: Array, groups: ArrayLike | None) -> Array:
    """Number the sets of rows that a copy id or a group ties together."""
    if groups is None:
        return copies
    n_rows = len(copies)
    numbers = check_groups(groups, n_rows)
    links = coo_array((np.ones(n_rows), (copies, n_rows + numbers)), shape=(2 * n_rows, 2 * n_rows))
    joined = np.unique(connected_components(links, directed=False)[1][copies], return_inverse=True)[1]
    # Rows that chain most groups together are common to them, and will come again in new ones.
    is_chained = np.bincount(joined).max() > max(n_rows / 2, 2 * np.bincount(numbers).max())
    return numbers.astype(np.int64) if is_chained else joined


def deal_folds(labels: Array, groups: Array) -> Partition:
    """Deal the groups out at random, stratum by stratum, so that a rare class reaches as many folds as it can."""
    group_strata = np.zeros(groups.max() + 1, np.int64)
    group_strata[groups] = strata(labels)
    order = np.random.default_rng(0).permutation(len(group_strata))
    folds = np.empty_like(order)
    folds[order[group_strata[order].argsort(kind="stable")]] = np.arange(len(order)) % N_FOLDS
    return Partition(labels, groups, folds[groups])


def training_rows(partition: Partition) -> list[Array]:
    """For each fold, the numbers of the rows outside it."""
    return [np.flatnonzero(partition.folds != fold) for fold in range(N_FOLDS)]
