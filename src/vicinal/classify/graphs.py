"""Graphs of neighbours as sparse matrices, which scikit-learn's estimators take under metric="precomputed"."""

from typing import Any

import numpy as np
from sklearn import neighbors as sklearn_neighbors

from vicinal.classify import inputs
from vicinal.classify.neighbors import (
    Graph,
    KNeighborsQueries,
    NearestNeighbors,
    NeighborsEstimator,
    RadiusQueries,
    training_rows,
)


class _GraphTransformer(NeighborsEstimator):
    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _check_parameters(self) -> None:
        super()._check_parameters()
        inputs.check_mode(self.mode)


class KNeighborsTransformer(KNeighborsQueries, _GraphTransformer, sklearn_neighbors.KNeighborsTransformer):
    """Turn rows into the CSR graph of their k nearest training rows, each line in order of (distance, row).

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default=5
        A graph of distances has one more, since each training row finds itself.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`, whose attributes it also has.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [1]]).toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: inputs.Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(mode=mode, n_neighbors=n_neighbors, metric_params=metric_params, **options)
        self.device = device


class RadiusNeighborsTransformer(RadiusQueries, _GraphTransformer, sklearn_neighbors.RadiusNeighborsTransformer):
    """Turn rows into the CSR graph of the training rows within a radius, its edge included, nearest first.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    radius : float, default=1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`, whose attributes it also has.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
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
        super().__init__(mode=mode, radius=radius, metric_params=metric_params, **options)
        self.device = device


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: inputs.Metric = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Graph:
    """The graph of each row's k nearest rows, as a CSR matrix of shape (n_samples, n_samples).

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or an estimator fitted with the same metric
    n_neighbors : int
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the graph holds ones or distances.
    metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row counts among its own neighbours. "auto" is true for "connectivity".
    """
    model = NearestNeighbors(
        n_neighbors=n_neighbors, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs, device=device
    )
    return model.kneighbors_graph(_fit_for_graph(model, X, mode, include_self), mode=mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: inputs.Metric = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Graph:
    """The graph of the rows within a radius of each row, its edge included. The rest is as for `kneighbors_graph`."""
    model = NearestNeighbors(
        radius=radius, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs, device=device
    )
    return model.radius_neighbors_graph(_fit_for_graph(model, X, mode, include_self), mode=mode)


def _fit_for_graph(model: NearestNeighbors, X: Any, mode: str, include_self: bool | str) -> Any:
    """Fit the model, and return the queries that make the graph."""
    inputs.check_mode(mode)
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    if hasattr(X, "get_params"):
        for name in ("metric", "p", "metric_params"):
            if not _are_equal(given := getattr(model, name), its := getattr(X, name)):
                raise ValueError(f"Got {given} for {name}, while the estimator has {its} for the same parameter.")
    rows = training_rows(X)
    model.fit(rows)
    return rows if (mode == "connectivity" if include_self == "auto" else include_self) else None


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)
    return bool(a == b)
