"""scikit-learn's neighbour queries on an `Index`: the base of every estimator here, and `NearestNeighbors`."""

import functools
import inspect
import warnings
from numbers import Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn import neighbors as sklearn_neighbors
from sklearn.utils.metaestimators import available_if

from vicinal._runtime.arrays import Array, split_at
from vicinal.classify import inputs
from vicinal.classify.estimator import CheckedScore, Estimator, Fit, State, atomic
from vicinal.classify.voting import EVERY_PLACE, Rule
from vicinal.metrics import traits_of
from vicinal.search import Index
from vicinal.search.gpu.devices import CPU, device_for
from vicinal.search.pairwise import build_index, definition_of, sparse_queries

Graph = sparse.csr_matrix | sparse.csr_array


@available_if
def if_extensible(estimator: Any) -> bool:
    if estimator.metric == "precomputed":
        raise AttributeError("partial_fit needs rows: new distances would have more columns than the old ones.")
    return True


class NeighborsEstimator(Estimator):
    """An estimator that keeps an index of its training rows.

    Each public class also derives from scikit-learn's of the same name, which gives it its type and its tags. No search
    or vote of scikit-learn's is left.
    """

    n_neighbors: Any = None
    device = CPU  # for pickles that have none
    _parameter_constraints: ClassVar[dict[str, Any]] = {}
    # With `_fit_X`, what scikit-learn reads of a fitted estimator that it is given as X.
    _tree, _fit_method = None, "brute"

    @atomic
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index a copy of X, of shape (n_samples, n_features). `y` is ignored."""
        return self._keep_index(self._build_index(self._training_rows(X)))

    @if_extensible
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add rows to the training set, with the results of one fit to all of it. `y` is ignored."""
        return self._extend(X) if self.__sklearn_is_fitted__() else self.fit(X)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "index_" in state:
            self.index_.is_lent = True

    @property
    def _fit_X(self) -> Any:
        self._check_fitted()
        return definition_of(self.index_)["X"]

    def _saved_data(self) -> State:
        fitted_with = definition_of(self.index_)
        return {"X": fitted_with.pop("X"), "fitted_with": fitted_with}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Where the card is absent, the index is built for the CPU."""
        if "device" not in state or "X" not in state:
            return super()._from_state(state)
        fitted = state["parameters"] | state.get("fitted_with", {})
        traits = traits_of(fitted["metric"], fitted["p"] or 2, fitted["metric_params"])
        model = super()._from_state(state | {"device": device_for(state["device"], traits, state["X"])})
        model.device = state["device"]
        return model

    def _restore(self, state: State) -> None:
        self.fit(state["X"], *(state[key] for key in ("y", "sample_weight") if key in state))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.n_neighbors is not None:
            inputs.check_neighbor_count(self.n_neighbors)

    def _training_rows(self, X: ArrayLike) -> Array:
        self._check_parameters()
        warn_of_ignored_p(self)
        return inputs.check_any_rows(self, training_rows(X), fitting=True, accept_sparse=True)

    def _build_index(self, rows: Array) -> Index:
        p, k = 2 if self.p is None else self.p, self.n_neighbors or 1
        index = build_index(rows, self.metric, self.algorithm, self.n_jobs, p, self.metric_params, k, self.device)
        self.effective_metric_, self.effective_metric_params_ = index.metric, dict(self.metric_params or {})
        if "p" in traits_of(index.metric).parameters:
            self.effective_metric_params_ = {"p": self.p, "w": None, **self.effective_metric_params_}
        return index

    def _keep_index(self, index: Index) -> Self:
        self.index_, self.n_samples_fit_, index.is_lent = index, index.n_rows, True
        return self

    def _extend(self, X: ArrayLike, *about_rows: Any) -> Self:
        with self.index_.lock():
            return self._add_rows(X, *about_rows)

    @atomic
    def _add_rows(self, X: ArrayLike, *about_rows: Any) -> Self:
        rows: Any = inputs.check_rows(self, X, fitting=False, accept_sparse=True)
        inputs.note_added_rows(self, X)
        self._add_targets(rows.shape[0], *about_rows)
        is_made_dense = sparse.issparse(rows) and type(self.index_) is Index
        return self._keep_index(self.index_.extended(rows.toarray() if is_made_dense else rows))

    def _add_targets(self, n_rows: int, *about_rows: Any) -> None:
        """Extend what is kept for each row."""

    def _prepare_search(self, X: ArrayLike | None, rule: Rule | None = None) -> tuple[Index, Array | None]:
        """For a vote, the index is one whose duplicates stay as they are."""
        self._check_fitted()
        self.index_.n_jobs = self.n_jobs
        Q = None if X is None else inputs.check_any_rows(self, X, fitting=False, accept_sparse=True)
        index = self.index_.snapshot(Q, rule.k if rule.radius is None else 1) if rule else self.index_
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
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        where: ArrayLike | None = None,
    ) -> Any:
        """Find the nearest training rows of each query, ordered by (distance, row).

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            The queries. By default every training row, which is then not its own neighbour.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True
        where : array-like, optional
            A mask of the training rows, or their numbers. The answer is that of a fit to those rows alone, but in
            the numbers of all.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        index, Q = self._prepare_search(X)
        k = inputs.check_neighbor_count(self.n_neighbors if n_neighbors is None else n_neighbors)
        distances, indices = index.query(Q, k, where=where)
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

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        where: ArrayLike | None = None,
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
        where : array-like, optional
            As for `kneighbors`.

        Returns
        -------
        distances : ndarray of shape (n_queries,), of arrays
            Only with `return_distance`.
        indices : ndarray of shape (n_queries,), of arrays
        """
        distances, indices, offsets = self._search_radius(X, radius, where)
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

    def _search_radius(
        self, X: ArrayLike | None, radius: ArrayLike | None, where: ArrayLike | None = None
    ) -> tuple[Array, Array, Array]:
        index, Q = self._prepare_search(X)
        return index.query_radius(Q, radius=self.radius if radius is None else radius, where=where)


class NearestNeighbors(KNeighborsQueries, RadiusQueries, sklearn_neighbors.NearestNeighbors):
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
    device : str, default="cpu"
        "cuda" or "cuda:1" searches on an NVIDIA card, with the same answers; see `vicinal.Index`.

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
        device: str = "cpu",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(n_neighbors=n_neighbors, radius=radius, metric_params=metric_params, **options)
        self.device = device


class NeighborsPredictor(CheckedScore, NeighborsEstimator):
    """What classifiers and regressors share: the rule by which neighbours vote."""

    ties = "nearest"
    # Weights that are routed to other steps pass this one by, as they do scikit-learn's class, which takes none.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._rule().check_metric(self.metric)

    def _rule(self) -> Rule:
        if not isinstance(self, RadiusQueries):
            return inputs.check_rule(self.n_neighbors, self.weights, self.ties)
        if not isinstance(self.radius, Real) or not float(self.radius) >= 0:
            raise ValueError(f"radius must be a number of at least 0, not {self.radius!r}.")
        return inputs.check_rule(EVERY_PLACE, self.weights, self.ties)._replace(radius=float(self.radius))


def with_unlisted_weights(fit: Fit) -> Fit:
    """The same method, without `sample_weight` in its signature.

    scikit-learn reads that name as a promise that a weight of 2 acts as two rows, and its bagging then passes weights
    in place of a resample. Among k neighbours, the rows that were not drawn would keep their places.
    """
    *listed, _ = inspect.signature(fit).parameters.values()
    method: Any = functools.wraps(fit)(lambda *arguments, **options: fit(*arguments, **options))
    method.__signature__ = inspect.Signature(listed)
    return cast(Fit, method)


def warn_of_ignored_p(estimator: Any) -> None:
    if estimator.p is not None and "p" in (estimator.metric_params or {}):
        message = "Parameter p is found in metric_params. The corresponding parameter from __init__ is ignored."
        warnings.warn(message, SyntaxWarning, stacklevel=4)


def training_rows(X: Any) -> Any:
    """X itself, or its rows if it is a fitted neighbours estimator or one of scikit-learn's trees."""
    if isinstance(X, sklearn_neighbors.KDTree | sklearn_neighbors.BallTree):
        return np.asarray(X.data)
    return X._fit_X if hasattr(X, "get_params") else X
