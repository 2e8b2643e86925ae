"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), without listing every pair within eps.

A *core* row has `min_samples` rows within eps, and a cluster is a connected component of the core rows. One search
lists at most k neighbours for each row, and links them. It can miss only a link between two rows whose lists are full,
so those rows then look for their nearest in another component, as in Borůvka's algorithm.
"""

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn import cluster as sklearn_cluster

from vicinal._data.sampling import sample_numbers
from vicinal._kernels.learning.linking import NO_ROOT, attach, flatten, link
from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.classify.neighbors import warn_of_ignored_p
from vicinal.metrics import traits_of
from vicinal.search import Index, Neighborhoods
from vicinal.search.pairwise import build_index
from vicinal.search.pairwise.shard import Matrix
from vicinal.search.request import whole_number

# Lists are long if that holds most rows' neighbours, and otherwise just long enough to leave few components.
_LONG, _SHORT = 96, 8
# A tree's further searches are so cheap that they pay from this many neighbours on.
_DENSE_FOR_A_TREE = 40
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
        roots, is_core = _clusters(rows, *self._search(rows), self.min_samples, weights)
        numbers = np.append((roots == np.arange(len(roots))).cumsum() - 1, -1)
        self.labels_, self.core_sample_indices_ = numbers.take(roots, mode="clip"), np.flatnonzero(is_core)
        self.components_ = rows[self.core_sample_indices_] if is_core.any() else np.empty((0, rows.shape[1]))
        return self

    def _saved_data(self) -> State:
        return {} if isinstance(self.components_, np.ndarray) else {"components_": csr_array(self.components_)}

    def _check_parameters(self) -> None:
        super()._check_parameters()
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


def _clusters(
    rows: Matrix, index_of: Callable[[Matrix], Index], radius: float, least: int, weights: Array | None
) -> tuple[Array, Array]:
    """The lowest core row of each row's cluster, or `NO_ROOT`; and which rows are core rows."""
    index, size, batches = index_of(rows), rows.shape[0], list[_Lists]()
    typical = np.median(index.count_radius(rows[sample_numbers(size, _PROBES)], radius)) if size > _LONG else 0
    is_dense = typical > (_DENSE_FOR_A_TREE if index.algorithm == "tree" else _LONG)
    k = min(max(_SHORT, least if least <= _LONG // 3 else 0) if is_dense else _LONG, size)
    index.visit_first(rows, k, radius, lambda found: batches.append(_Lists.of(found)))
    totals, is_full = np.empty(size), np.empty(size, bool)
    for lists in batches:
        totals[lists.owners], is_full[lists.owners] = lists.weighed(weights), lists.weighed(None) == k

    def visit_whole_lists(chosen: Array, visit: Callable[[_Lists], object]) -> None:
        if len(chosen):
            index.visit_within(rows[chosen], radius, lambda found: visit(_Lists.of(found, chosen)), as_rows=True)

    unsure = np.flatnonzero(is_full & ((totals < least) | (weights is not None and weights.min() < 0)))
    if weights is not None:
        visit_whole_lists(unsure, lambda lists: totals.put(lists.owners, lists.weighed(weights)))
    elif len(unsure):
        totals[unsure] = index.count_radius(rows[unsure], radius)
    is_core = totals >= least

    parents = np.where(is_core, np.arange(size, dtype=np.int32), np.int32(NO_ROOT))
    for lists in batches:
        link(*lists, parents)
    _link_components(rows, np.flatnonzero(is_full & is_core), index_of, radius, parents)
    roots = parents.copy()
    for lists in batches:
        attach(*lists, parents, roots)
    visit_whole_lists(np.flatnonzero(is_full & ~is_core), lambda lists: attach(*lists, parents, roots))
    return roots, is_core


def _link_components(
    rows: Matrix, active: Array, index_of: Callable[[Matrix], Index], radius: float, parents: Array
) -> None:
    """Link all components that have some of the active rows within the radius of each other, and flatten them."""

    def link_nearest(queries: Array, others: Array) -> Array:
        """Return the queries that have one of the others within the radius."""
        batches = list[_Lists]()
        if len(queries) and len(others):
            index = index_of(rows[others])
            index.visit_first(rows[queries], 1, radius, lambda found: batches.append(_Lists.of(found, queries, others)))
        for lists in batches:
            link(*lists, parents)
        return np.concatenate([queries[:0], *(lists.owners[np.diff(lists.offsets) > 0] for lists in batches)])

    def components() -> tuple[Array, Array]:
        flatten(parents)
        sizes = np.bincount(parents[active])
        return ((sizes > 0).cumsum() - 1)[parents[active]], sizes[sizes > 0]

    numbers, sizes = components()
    # Most small components lie within a large one, which takes few queries to find.
    is_small = sizes[numbers] * 4 * len(sizes) < len(active)
    link_nearest(active[is_small], active[~is_small])
    numbers, sizes = components()
    while len(sizes) > 1:
        # Any two components differ in some bit of their numbers. A row that meets no other now never will.
        meets = np.zeros(len(parents), bool)
        for bit in range((len(sizes) - 1).bit_length()):
            is_odd = numbers >> bit & 1 == 1
            meets[near := link_nearest(active[is_odd], active[~is_odd])] = True
            meets[link_nearest(active[~is_odd], near)] = True
            if 2 * len(components()[1]) <= len(sizes):  # Then fewer bits will do.
                break
        else:
            active = active[meets[active]]
        numbers, sizes = components()
