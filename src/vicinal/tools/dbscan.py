"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), without listing every pair within eps.

A *core* row has `min_samples` rows within eps, and a cluster is a connected component of the core rows. One search
lists at most k neighbours for each row, and links them. It can miss only a link between two rows whose lists are full,
so those rows then look for their nearest in another component, as in Borůvka's algorithm. Where components are many
and lists short, those are read to their ends instead, a batch at a time.
"""

import threading
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn import cluster as sklearn_cluster

from vicinal._data.sampling import sample_of
from vicinal._kernels.learning.linking import NO_ROOT, attach, flatten, link
from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.classify.neighbors import warn_of_ignored_p
from vicinal.metrics import require_distance, traits_of
from vicinal.search import Index, Neighborhoods
from vicinal.search.pairwise import build_index
from vicinal.search.pairwise.shard import Matrix
from vicinal.search.request import whole_number

# Lists are long if that holds most rows' neighbours, and otherwise just long enough to leave few components.
_LONG, _SHORT = 96, 8
# A tree's further searches are so cheap that they pay from this many neighbours on.
_DENSE_FOR_A_TREE = 40
_LONGEST_BEFORE_COUNTING = 256
# Listing so many neighbours of each row takes as long as one search for the nearest in other components.
_ENTRIES_PER_SEARCH = 30
_PROBES = 64


class DBSCAN(Estimator, sklearn_cluster.DBSCAN):
    """Clusters of dense rows, with scikit-learn's labels, in memory linear in the rows however dense they are.

    Parameters
    ----------
    eps : float, default=0.5
        Rows at up to this distance are neighbours.
    min_samples : int, default=5
        A core row has so many neighbours, or so much weight in them, itself included.
    metric : str or callable, default="euclidean"
    metric_params, algorithm, leaf_size, p, n_jobs
        As for `NearestNeighbors`. A function must be symmetric.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered in the order of their first core rows, and noise is -1. A row on the border of several
        clusters joins the lowest.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
    components_ : ndarray of shape (n_core_samples, n_features)
        The core rows.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> DBSCAN(eps=1, min_samples=2).fit_predict([[0], [1], [5], [8], [9]])
    array([ 0,  0, -1,  1,  1])
    """

    _saved_attributes = ("labels_", "core_sample_indices_", "components_")

    @atomic
    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Label the rows of X, which may be sparse. Weights may be negative. `y` is ignored."""
        self._check_parameters()
        warn_of_ignored_p(self)
        rows: Matrix = inputs.check_rows(self, X, fitting=True, accept_sparse=True)
        weights = _checked_weights(sample_weight, rows.shape[0])
        if self.metric == "precomputed":  # There is nothing to search, and the graph may be directed.
            return super().fit(X, sample_weight=weights)
        rows = rows if isinstance(rows, np.ndarray) else rows.tocsr()
        roots, is_core = _Clustering(rows, *self._search(rows)).run(self.min_samples, weights)
        numbers = np.append((roots == np.arange(len(roots))).cumsum() - 1, -1)
        self.labels_, self.core_sample_indices_ = numbers.take(roots, mode="clip"), np.flatnonzero(is_core)
        self.components_ = rows[self.core_sample_indices_] if is_core.any() else np.empty((0, rows.shape[1]))
        return self

    def _saved_data(self) -> State:
        return {} if isinstance(self.components_, np.ndarray) else {"components_": csr_array(self.components_)}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_distance(self.metric, "DBSCAN")
        whole_number(self.min_samples, "min_samples")
        if not (isinstance(self.eps, Real) and float(self.eps) > 0):
            raise ValueError(f"eps must be a number above 0, not {self.eps!r}.")

    def _search(self, rows: Matrix) -> tuple[Callable[[Matrix], Index], float]:
        """How to index any of the rows under one metric, and the radius."""
        metric, p, radius, given = self.metric, 2 if self.p is None else self.p, float(self.eps), self.metric_params
        traits = traits_of(metric, p, given)
        if traits.depends_on_rows and isinstance(rows, np.ndarray) and len(rows) > 1:
            variances = np.where(np.ptp(rows, axis=0) > 0, rows.var(axis=0, dtype=np.float64, ddof=1), 1)
            given = {"V": variances if traits.name == "seuclidean" else np.atleast_2d(np.cov(rows.T))}
        is_euclidean = not given and (traits.name == "euclidean" or (traits.name == "minkowski" and p == 2))
        if is_euclidean and 1e-100 < radius < 1e100:
            # scikit-learn compares squares, which decides for the many pairs of rounded rows that are just eps apart.
            metric, radius = "sqeuclidean", radius * radius
        return lambda some: build_index(some, metric, self.algorithm, self.n_jobs, p, given, _SHORT), radius


def _checked_weights(given: ArrayLike | None, n_rows: int) -> Array | None:
    if given is None:
        return None
    weights = np.asarray(inputs.readable(given, "sample_weight"), np.float64)
    inputs.check_unscaled_weights(np.abs(weights), n_rows)
    return np.broadcast_to(weights, n_rows)


class _Lists(NamedTuple):
    """Neighbourhoods without their distances, in a quarter of the memory."""

    owners: Array
    offsets: Array
    rows: Array

    @classmethod
    def of(cls, found: Neighborhoods, queries: Array | None = None, indexed: Array | None = None) -> "_Lists":
        """If the queries or the index are only some of the rows, give their numbers."""
        owners = found.queries if queries is None else queries[found.queries]
        rows = found.rows if indexed is None else indexed[found.rows]
        return cls(owners.astype(np.int32), found.offsets.copy(), rows.astype(np.int32))

    def weighed(self, weights: Array | None) -> Array:
        sizes = np.diff(self.offsets)
        if weights is None:
            return sizes
        return np.bincount(np.arange(len(sizes)).repeat(sizes), weights[self.rows], len(sizes))


class _Clustering:
    """The steps of one fit."""

    _parents: Array  # the union-find forest of the core rows

    def __init__(self, rows: Matrix, index_of: Callable[[Matrix], Index], radius: float) -> None:
        self._rows, self._index_of, self._radius, self._size = rows, index_of, radius, rows.shape[0]
        self._index, self._lock = index_of(rows), threading.Lock()

    def run(self, least: int, weights: Array | None) -> tuple[Array, Array]:
        """The lowest core row of each row's cluster, or `NO_ROOT`; and which rows are core rows."""
        size, batches = self._size, list[_Lists]()
        dense = _DENSE_FOR_A_TREE if self._index.algorithm == "tree" else _LONG
        is_dense = size > _LONG and np.median(self._sampled_counts(np.arange(size))) > dense
        k = max(_SHORT, least if least <= _LONG // 3 else 0) if is_dense else min(_LONG, size)
        self._index.visit_first(self._rows, k, self._radius, lambda found: batches.append(_Lists.of(found)))
        totals, is_full = np.empty(size), np.empty(size, bool)
        for lists in batches:
            totals[lists.owners], is_full[lists.owners] = lists.weighed(weights), lists.weighed(None) == k
        self._weigh_further(np.flatnonzero(is_full), k, totals, least, weights)
        is_core = totals >= least

        parents = self._parents = np.where(is_core, np.arange(size, dtype=np.int32), np.int32(NO_ROOT))
        for lists in batches:
            link(*lists, parents)
        self._link_components(np.flatnonzero(is_full & is_core))
        flatten(parents)
        roots = parents.copy()
        for lists in batches:
            attach(*lists, parents, roots)
        self._visit(np.flatnonzero(is_full & ~is_core), None, lambda lists: attach(*lists, parents, roots))
        return roots, is_core

    def _sampled_counts(self, chosen: Array) -> Array:
        return self._index.count_radius(self._rows[sample_of(chosen, _PROBES)], self._radius)

    def _visit(self, chosen: Array, k: int | None, visit: Callable[[_Lists], object]) -> None:
        """The first k neighbours of some rows, or all of them, from several threads."""

        def renumbered(found: Neighborhoods) -> None:
            visit(_Lists.of(found, chosen))

        if k is None:
            self._index.visit_within(self._rows[chosen], self._radius, renumbered, as_rows=True)
        else:
            self._index.visit_first(self._rows[chosen], k, self._radius, renumbered)

    def _weigh_further(self, unsure: Array, k: int, totals: Array, least: int, weights: Array | None) -> None:
        """Raise the totals of rows with over k neighbours, until they are complete or at least `least`."""
        sizes = np.empty(self._size, np.int64)

        def weigh(lists: _Lists) -> None:
            totals[lists.owners], sizes[lists.owners] = lists.weighed(weights), lists.weighed(None)

        if weights is not None and weights.min() < 0:  # Then any further row may undo it.
            return self._visit(unsure, None, weigh)
        while len(unsure := unsure[totals[unsure] < least]) and k < self._size:
            if weights is None and least > _LONGEST_BEFORE_COUNTING:
                totals[unsure] = self._index.count_radius(self._rows[unsure], self._radius)
                return
            self._visit(unsure, k := min(least if weights is None else 3 * k, self._size), weigh)
            unsure = unsure[sizes[unsure] == k]

    def _link_components(self, active: Array) -> None:
        """Link all components that have some of the active rows within the radius of each other."""
        numbers, sizes = self._components(active)
        # Most small components lie within a large one, which takes few queries to find.
        is_small = sizes[numbers] * 4 * len(sizes) < len(active)
        self._link_nearest(active[is_small], active[~is_small])
        numbers, sizes = self._components(active)
        while len(sizes) > 1:
            n_bits = (len(sizes) - 1).bit_length()
            if self._sampled_counts(active).mean() < _ENTRIES_PER_SEARCH * n_bits:
                return self._visit(active, None, self._link)
            # Any two components differ in some bit of their numbers. A row that meets no other now never will.
            meets = np.zeros(self._size, bool)
            for bit in range(n_bits):
                is_odd = numbers >> bit & 1 == 1
                meets[near := self._link_nearest(active[is_odd], active[~is_odd])] = True
                meets[self._link_nearest(active[~is_odd], near)] = True
                if 2 * len(self._components(active)[1]) <= len(sizes):  # Then fewer bits will do.
                    break
            else:
                active = active[meets[active]]
            numbers, sizes = self._components(active)

    def _components(self, chosen: Array) -> tuple[Array, Array]:
        """The number of each chosen row's component, and how many of those rows each has."""
        flatten(self._parents)
        sizes = np.bincount(self._parents[chosen])
        return ((sizes > 0).cumsum() - 1)[self._parents[chosen]], sizes[sizes > 0]

    def _link_nearest(self, queries: Array, others: Array) -> Array:
        """Link each query to the nearest of the others within the radius, and return those that have one."""
        linked = [queries[:0]]

        def visit(found: Neighborhoods) -> None:
            self._link(lists := _Lists.of(found, queries, others))
            linked.append(lists.owners[np.diff(lists.offsets) > 0])

        if len(queries) and len(others):
            self._index_of(self._rows[others]).visit_first(self._rows[queries], 1, self._radius, visit)
        return np.sort(np.concatenate(linked))

    def _link(self, lists: _Lists) -> None:
        with self._lock:
            link(*lists, self._parents)
