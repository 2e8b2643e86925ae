"""scikit-learn's neighbour queries on an `Index`: the base of every estimator here, and `NearestNeighbors`."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator

from vicinal._runtime.arrays import Array, split_at
from vicinal.classify import inputs
from vicinal.classify.estimator import State, atomic
from vicinal.classify.extending import Extensible, if_extensible
from vicinal.search import Index
from vicinal.search.pairwise import build_index, definition_of, sparse_queries

Graph = sparse.csr_matrix | sparse.csr_array
Fit = TypeVar("Fit", bound=Callable[..., Any])


class NeighborsEstimator(Extensible):
    """An estimator that keeps an index of its training rows."""

    n_neighbors: Any = None
    algorithm: str
    metric: inputs.Metric
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None

    @if_extensible
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add rows to the training set, with the results of one fit to all of it. `y` is ignored."""
        return self._extend(X) if self.__sklearn_is_fitted__() else self.fit(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.metric == "nan_euclidean"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _start_fit(self, X: ArrayLike) -> Array:
        rows = training_rows(X)
        if self.p is not None and "p" in (self.metric_params or {}):
            warnings.warn("Parameter p is found in metric_params, so p itself is ignored.", SyntaxWarning, stacklevel=4)
        return inputs.check_any_rows(self, rows, fitting=True, accept_sparse=True)

    def _build_index(self, rows: Array) -> Any:
        k = 1 if self.n_neighbors is None else inputs.check_neighbor_count(self.n_neighbors)
        p = 2 if self.p is None else self.p
        return build_index(rows, self.metric, self.algorithm, self.n_jobs, p, self.metric_params, k)

    def _finish_fit(self, index: Any) -> Self:
        self.n_samples_fit_ = index.n_rows
        self.effective_metric_ = index.metric
        self.effective_metric_params_ = dict(self.metric_params or {})
        if index.metric == "minkowski":
            self.effective_metric_params_ = {"p": self.p, "w": None, **self.effective_metric_params_}
        self.index_, index.is_lent = index, True
        return self

    def _saved_data(self) -> State:
        fitted_with = definition_of(self.index_)
        return {"X": fitted_with.pop("X"), "fitted_with": fitted_with}

    def _restore(self, state: State) -> None:
        self.fit(state["X"], *(state[key] for key in ("y", "sample_weight") if key in state))

    def _prepare_search(self, X: ArrayLike | None, vote_of: int = 0) -> tuple[Index, Array | None]:
        """For a vote of some neighbours, the index is one whose `copies` stay as they are."""
        self._check_fitted()
        self.index_.n_jobs = self.n_jobs
        Q = None if X is None else inputs.check_any_rows(self, X, fitting=False, accept_sparse=True)
        index: Any = self.index_.snapshot(Q, vote_of) if vote_of else self.index_
        return index, sparse_queries(index, Q, self.algorithm) if sparse.issparse(Q) else Q

    def _make_graph(self, distances: Array, indices: Array, offsets: Array, mode: str) -> Graph:
        inputs.check_mode(mode)
        values = distances if mode == "distance" else np.ones(len(indices))
        # Built as a matrix, which narrows the indices to the 32 bits that SciPy's graph routines want.
        graph = sparse.csr_matrix((values, indices, offsets), shape=(len(offsets) - 1, self.n_samples_fit_))
        return sparse.csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph


class KNeighborsQueries(NeighborsEstimator):
    """The methods of the estimators that have `n_neighbors`."""

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows of each query, ordered by (distance, row).

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            The queries. By default every training row, which is then not its own neighbour.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        index, Q = self._prepare_search(X)
        k = inputs.check_neighbor_count(self.n_neighbors if n_neighbors is None else n_neighbors)
        distances, indices = index.query(Q, k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Graph:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit_).

        It holds ones, or distances if `mode` is "distance".
        """
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return self._make_graph(distances.ravel(), indices.ravel(), offsets, mode)


class RadiusQueries(NeighborsEstimator):
    """The methods of the estimators that have a `radius`."""

    radius: float

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius of each query, its edge included.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            The queries. By default every training row, which is then not its own neighbour.
        radius : float or array-like of shape (n_queries,), optional
            By default the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Accepted and unused: results are always ordered by (distance, row).

        Returns
        -------
        distances : ndarray of shape (n_queries,), of arrays
            Only with `return_distance`.
        indices : ndarray of shape (n_queries,), of arrays
        """
        distances, indices, offsets = self._search_radius(X, radius)
        rows = split_at(indices, offsets)
        return (split_at(distances, offsets), rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """Return `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit_).

        It holds ones, or distances if `mode` is "distance".
        """
        return self._make_graph(*self._search_radius(X, radius), mode)

    def _search_radius(self, X: ArrayLike | None, radius: ArrayLike | None) -> tuple[Array, Array, Array]:
        index, Q = self._prepare_search(X)
        return index.query_radius(Q, radius=self.radius if radius is None else radius)


class NearestNeighbors(KNeighborsQueries, RadiusQueries):
    """Exact neighbour search, with scikit-learn's interface.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default for `kneighbors`.
    radius : float, default=1.0
        The default for `radius_neighbors`.
    algorithm : {"auto", "brute", "partial", "tree", "kd_tree", "ball_tree"}, default="auto"
        Changes the time, never the answer.
    leaf_size : int, default=30
        Accepted and unused: leaves are sized to the processor's vectors.
    metric : str or callable, default="minkowski"
        Any metric of `vicinal.Index` or of scikit-learn, or a function of two rows. Sparse rows take "euclidean",
        "sqeuclidean", "manhattan", "cosine" or a function. With "precomputed", X holds distances to the training
        rows, as a full table or a sparse graph.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, optional
        `p` or `w` for Minkowski, `V` for standardised Euclidean, `V` or `VI` for Mahalanobis; or the keyword
        arguments of a function.
    n_jobs : int, optional
        The number of threads. By default all available cores.

    Attributes
    ----------
    index_ : vicinal.Index
        Or, for inputs that it does not take, an object with the same queries.
    effective_metric_ : str
    effective_metric_params_ : dict
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if the columns of X have names.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [1]]).kneighbors([[2.5]])
    (array([[0.5, 1.5]]), array([[1, 2]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: inputs.Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index a copy of X, of shape (n_samples, n_features). `y` is ignored."""
        return self._finish_fit(self._build_index(self._start_fit(X)))


def with_unlisted_weights(fit: Fit) -> Fit:
    """The same method, without `sample_weight` in its signature.

    scikit-learn reads that name as a promise that a weight of 2 acts as two rows, and its bagging then passes weights
    in place of a resample. Among k neighbours, the rows that were not drawn would keep their places.
    """
    *listed, _ = inspect.signature(fit).parameters.values()
    method: Any = functools.wraps(fit)(lambda *arguments, **options: fit(*arguments, **options))
    method.__signature__ = inspect.Signature(listed)
    return cast(Fit, method)


def training_rows(X: Any) -> Any:
    """X itself, or its rows if it is a fitted neighbours estimator or one of scikit-learn's trees."""
    if isinstance(X, NeighborsEstimator):
        return definition_of(X._prepare_search(None)[0])["X"]
    if type(X).__module__.startswith("sklearn.neighbors."):
        return X._fit_X if isinstance(X, BaseEstimator) else np.asarray(X.data)
    return X
