"""Radius votes without any list: count each class's rows within the radius, in an index of that class alone.

An index counts the rows that are well inside a radius without measuring them. That repays building one for each class
when a query has many neighbours in each.
"""

from typing import Any

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._kernels.learning.votes import Ballots, Floats
from vicinal._runtime.arrays import Array
from vicinal.search import Index
from vicinal.search.pairwise import definition_of

# Counting a class for one query, and indexing one row, each cost less than listing this many neighbours.
_COST_OF_CLASS, _COST_OF_ROW = 32, 16
_FEWEST_PAIRS = 1 << 18


def count_by_class(index: Any, Q: Any, radius: float, ballots: Ballots) -> Floats | None:
    """The number of each class's rows around each query, or None where lists are needed or would be quicker."""
    if not (type(index) is Index and type(Q) is np.ndarray and _pays(index, Q, radius, ballots.n_classes)):
        return None
    if (ballots.amounts[: index.n_rows].sum(axis=1) != 1).any() or (ballots.factors != 1).any():
        return None
    options = definition_of(index)
    X, labels = options.pop("X"), ballots.labels[: index.n_rows]
    if type(X) is not np.ndarray:
        return None
    counts = np.zeros((len(Q), ballots.n_classes))
    for label in np.flatnonzero(np.bincount(labels)):
        part = Index(X[labels == label], algorithm=index.algorithm, n_jobs=index.n_jobs, **options)
        counts[:, label] = part.count_radius(Q, radius)
    return counts


def _pays(index: Index, Q: Array, radius: float, n_classes: int) -> bool:
    # These metrics may take their variances from the rows, and copies are already counted as one.
    if index.metric in ("seuclidean", "mahalanobis") or index.copies is not None:
        return False
    cost = _FEWEST_PAIRS + _COST_OF_ROW * index.n_rows + _COST_OF_CLASS * n_classes * len(Q)
    if len(Q) * index.n_rows < cost:
        return False
    probes = sample_of(Q, 16)  # If one is bad, the search of all will say which row it is.
    return bool(np.isfinite(probes).all() and index.count_radius(probes, radius).mean() * len(Q) > cost)
